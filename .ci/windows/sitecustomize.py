"""Stands in for the parts of Python that abort under wine 8."""

import _winapi
import os
import sys


def getppid() -> int:
    """Python's own calls PssCaptureSnapshot."""
    import ctypes

    information = (ctypes.c_size_t * 6)()  # a PROCESS_BASIC_INFORMATION, which ends with the parent
    query, this_process = ctypes.OleDLL("ntdll").NtQueryInformationProcess, ctypes.c_void_p(-1)
    query(this_process, 0, information, ctypes.sizeof(information), None)
    return information[-1]


os.getppid = getppid
del _winapi.CopyFile2  # `shutil` does without it
sys.modules["_wmi"] = None  # the module `platform` does without it
