"""Stands in for Ray where it is not installed, so that the light tests can import the shards."""
