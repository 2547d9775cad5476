"""The guard that every test passes before it starts Ray."""

import os
import socket

import pytest


def require_loopback():
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") != "0":
        pytest.fail("Ray contacts outside addresses as it starts. Use tests/loopback-only.")
