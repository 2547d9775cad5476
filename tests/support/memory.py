"""Measuring and limiting the memory of this process, on Linux."""

import contextlib
import mmap
from pathlib import Path

MIB, GIB = 2**20, 2**30


def status_bytes(field):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def mapped_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE


@contextlib.contextmanager
def address_space(spare):
    """Lets the process map only `spare` more bytes."""
    import resource  # which Windows lacks

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes() + spare, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
