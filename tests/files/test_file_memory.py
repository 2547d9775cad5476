"""The memory that pickles take, and that mapped files count on."""

import copy
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ndtable as nt
from support.memory import MIB, status_bytes

pytestmark = pytest.mark.linux


def large(kind):
    keys = np.arange(100_000)
    if kind == "Index":
        return nt.Index.from_keys(nt.string_join([keys.astype(str), "x" * 1000], packed=True))
    table = nt.EmbeddingTable("int64", 256)
    table.insert(keys, np.ones((len(keys), 256), "float32"))
    return table


def peaks_in_copies(kind, path):
    """The most memory that each call takes, with its result, over the size of the table."""
    table = large(kind)
    content, array = table.to_bytes(), table._core.to_array()

    def dump(protocol):
        with open(path, "wb") as file:
            pickle.dump(table, file, protocol)

    def load():
        with open(path, "rb") as file:
            return pickle.load(file)

    calls = {
        "to_bytes": table.to_bytes,
        "to_array": table._core.to_array,
        "dump 4": lambda: dump(4),
        "dump 5": lambda: dump(5),
        "copy": lambda: copy.copy(table),
        "from_bytes": lambda: nt.from_bytes(content),
        "from a view": lambda: nt.from_bytes(array.data),
        "pickle.load": load,
    }
    if kind == "EmbeddingTable":
        calls["take_over"] = lambda: nt.EmbeddingTable("int64", 256)._set_state(array)
    peaks = {}
    for name, call in calls.items():
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = status_bytes("VmRSS")
        call()
        peaks[name] = (status_bytes("VmHWM") - before) / len(content)
    return peaks


@pytest.mark.parametrize("kind", ["EmbeddingTable", "Index"])
def test_a_large_table_is_copied_once(kind, isolated, tmp_path):
    peaks = isolated(peaks_in_copies, kind, str(tmp_path / "pickle"))
    peaks["pickle.load"] -= 1  # the table that it makes from its one copy
    assert max(peaks.values()) < 1.3, peaks


@pytest.mark.parametrize("size", [2 * MIB - 64, 2 * MIB, 5 * MIB + 1])
def test_the_bytes_of_a_table_of_any_size(size):
    value = np.random.default_rng(0).integers(256, size=(1, size), dtype="uint8")
    table = nt.HashTable.from_arrays([0], value)
    assert table.to_bytes() == table._core.to_array().tobytes()


READS_AHEAD = """
import sys
from pathlib import Path
import ndtable as nt

path = sys.argv[1]
tables = nt.load(path, mmap=True), nt.Replica(path)
for table in tables:
    table[range(10_000)]
for mapping in Path("/proc/self/smaps").read_text().split(path)[1:]:
    print("rr" not in mapping.split("VmFlags:")[1].splitlines()[0].split())
"""

# Only the new process sees this imitation of a container's files, and nothing is really limited.
IN_A_CONTAINER = """
mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory || exit 77
echo $0 | tee /sys/fs/cgroup/memory.max > /sys/fs/cgroup/memory/memory.limit_in_bytes
exec "$@"
"""


@pytest.mark.native
@pytest.mark.parametrize(("limit", "reads_ahead"), [(16 * MIB, "False"), (64 * MIB, "True")])
def test_reading_ahead_goes_by_the_limit_of_a_container(limit, reads_ahead, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("This user may not make namespaces")
    path = tmp_path / "table"
    nt.HashTable.from_arrays(range(10_000), np.ones((10_000, 256), "float32")).save(path)
    command = ["sh", "-c", IN_A_CONTAINER, str(limit), sys.executable, "-c", READS_AHEAD, path]
    result = subprocess.run([*unshare, *command], capture_output=True, text=True, timeout=300)
    if result.returncode == 77:
        pytest.skip(f"This user may not mount: {result.stderr}")
    assert result.stdout.split() == [reads_ahead] * 2, result.stderr
