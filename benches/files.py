"""Saving, loading and mapping 10M entries, against NumPy's files."""

import os
import tempfile
from pathlib import Path

import numpy as np

import ndtable as nt
from footprint import in_new_process, status_bytes
from timing import distinct_integers, in_turns, keys_and_queries, report


def private_bytes_of_mapping(path: Path) -> int:
    before = status_bytes("RssAnon")
    table = nt.load(path, mmap=True)
    assert table.contains(distinct_integers(1000)).all()
    return status_bytes("RssAnon") - before


def main(folder: Path) -> None:
    keys, queries = keys_and_queries(distinct_integers, 10_000_000, 4_000_000)
    table, path = nt.HashTable.from_arrays(keys, ~keys), folder / "table.safetensors"
    table.save(path)
    as_many_bytes = np.fromfile(path, np.uint8)
    np.save(folder / "keys.npy", keys)
    np.save(folder / "values.npy", ~keys)

    def numpy_save() -> None:
        with (folder / "bytes.npy").open("wb") as file:
            np.save(file, as_many_bytes)
            file.flush()
            os.fsync(file.fileno())

    def numpy_load() -> nt.HashTable:
        return nt.HashTable.from_arrays(
            np.load(folder / "keys.npy"), np.load(folder / "values.npy")
        )

    times = in_turns({"ours": lambda: table.save(path), "numpy": numpy_save})
    report("save, over np.save with fsync", times["ours"] / times["numpy"], 2)
    times = in_turns(
        {
            "load": lambda: nt.load(path),
            "numpy": numpy_load,
            "map": lambda: nt.load(path, mmap=True),
            "unverified": lambda: nt.load(path, mmap=True, verify=False),
        }
    )
    report("load, over np.load and from_arrays", times["load"] / times["numpy"], 1.5)
    report("Mapping, over load", times["map"] / times["load"], 0.25)
    report("Mapping with verify=False, over load", times["unverified"] / times["load"], 0.02)
    report(
        "Private memory of a mapping",
        in_new_process(private_bytes_of_mapping, path) / 1e6,
        8,
        " MB",
    )

    mapped = nt.load(path, mmap=True)
    assert np.array_equal(mapped[queries], table[queries])
    assert np.array_equal(nt.load(path)[queries], table[queries])
    times = in_turns({"mapped": lambda: mapped[queries], "memory": lambda: table[queries]})
    report("Warm mapped lookups, over those in memory", times["mapped"] / times["memory"], 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
