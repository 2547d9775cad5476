"""Where the operating systems differ."""

import ctypes
import os

import numpy as np
import pytest

IS_WINE = os.name == "nt" and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")

replaces_a_mapped_file = pytest.mark.skipif(
    IS_WINE, reason="wine lacks the POSIX rename with which Windows replaces an open file"
)
needs_long_double = pytest.mark.skipif(
    np.dtype(np.longdouble).itemsize == 8, reason="it is float64 on Windows and Apple silicon"
)


def sync_plainly(monkeypatch):
    """Makes every sync go through `os.fsync`, which it does not on macOS."""
    if os.name == "posix":
        monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
