"""Number the words of some text files, count them, and give each a vector.

    python examples/word_counts.py [FILE ...]

With no files it reads the source of Python's standard library.
"""

import argparse
import re
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path

import numpy as np

import ndtable as nt

WORD = re.compile(r"[^\W\d_]+")
VECTOR_SIZE = 16
BATCH_SIZE = 100_000


def standard_library() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "dist-packages", "test"}
    return sorted(p for p in root.rglob("*.py") if left_out.isdisjoint(p.relative_to(root).parts))


def read_words(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}")
    if "\0" in text:
        sys.exit(f"Cannot read {path}: it is not UTF-8 text")
    return WORD.findall(text.lower())


def main() -> None:
    parser = argparse.ArgumentParser(description="Count words, and give each a vector.")
    parser.add_argument("files", nargs="*", type=Path, help="text (default: the standard library)")
    files = parser.parse_args().files or standard_library()
    words = [word for path in files for word in read_words(path)]
    if not words:
        sys.exit("Found no words to count")

    start = time.perf_counter()
    vocabulary = nt.Index("str")
    counts = nt.HashTable("int64", "int64")
    ids = vocabulary.add(words)
    counts.accumulate(ids, 1)
    ndtable_seconds = time.perf_counter() - start

    start = time.perf_counter()
    counter = Counter(words)
    counter_seconds = time.perf_counter() - start

    counted_ids, totals = counts.export()
    distinct = vocabulary.keys_at(counted_ids)
    if dict(zip(distinct.tolist(), totals.tolist(), strict=True)) != counter:
        sys.exit("The counts differ from those of collections.Counter")

    # Random rows stand in for trained embeddings. Row i belongs to the word with id i.
    rows = np.random.default_rng(0).random((len(distinct), VECTOR_SIZE), np.float32)
    vectors = nt.HashTable.from_arrays(distinct, rows)
    for first in range(0, len(words), BATCH_SIZE):
        batch = slice(first, first + BATCH_SIZE)
        if not np.array_equal(vectors.lookup(words[batch]), rows[ids[batch]]):
            sys.exit("A word came back with the wrong vector")

    source = files[0] if len(files) == 1 else f"{len(files):,} files"
    print(f"{len(words):,} words, {len(vocabulary):,} distinct, in {source}\n")
    for top in np.argsort(-totals, kind="stable")[:10]:
        print(f"{totals[top]:>10,}  {distinct[top]}")
    print("\nThe counts equal those of collections.Counter.")
    print(f"Every word got its own vector back from {vectors}.\n")
    print(f"ndtable, ids and counts: {ndtable_seconds * 1e3:8.1f} ms")
    print(f"Counter, counts alone:   {counter_seconds * 1e3:8.1f} ms")


if __name__ == "__main__":
    main()
