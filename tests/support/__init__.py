"""What the tests of several concepts share."""
