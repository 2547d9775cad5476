"""Where the operating systems differ."""

import ctypes
import os

import pytest

IS_WINE = os.name == "nt" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")

replaces_a_mapped_file = pytest.mark.skipif(
    IS_WINE, reason="wine lacks the POSIX rename with which Windows replaces an open file"
)


def sync_plainly(monkeypatch):
    """Makes every sync go through `os.fsync`, which it does not on macOS."""
    if os.name == "posix":
        monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
