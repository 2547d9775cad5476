"""Number the words of some text files, count them, and give each a vector.

    python examples/word_counts.py [--encoding NAME] [FILE ...]

With no files it reads the source of Python's standard library.
"""

import argparse
import re
import sys
import sysconfig
import time
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

import ndtable as nt

LETTER = r"[^\W\d_]"
JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
VECTOR_SIZE = 16
BATCH_SIZE = 100_000


def standard_library() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    left_out = {"site-packages", "dist-packages", "test", "tests"}
    return sorted(p for p in root.rglob("*.py") if left_out.isdisjoint(p.relative_to(root).parts))


def read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding=encoding)
        if "\0" not in text:
            return text
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}")
    except LookupError as error:
        sys.exit(f"Cannot read {path}: {error}")
    except UnicodeError:
        pass
    sys.exit(
        f"Cannot read {path}: it is not {encoding} text. "
        "Name its encoding, such as --encoding=latin-1 or --encoding=utf-16."
    )


def words_of(text: str) -> list[str]:
    text = unicodedata.normalize("NFC", text.replace("\N{SOFT HYPHEN}", "").lower())
    # Accents and vowel signs belong to the letter before them, but `re` has no class for them.
    marks = "".join(sorted(c for c in set(text) if unicodedata.category(c).startswith("M")))
    return re.findall(f"{LETTER}+(?:[{marks}{JOINERS}]+{LETTER}*)*", text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Count words, and give each a vector.")
    parser.add_argument("files", nargs="*", type=Path, help="text (default: the standard library)")
    parser.add_argument("--encoding", default="UTF-8", help="of the files (default: UTF-8)")
    options = parser.parse_args()
    sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe takes few alphabets
    files = options.files or standard_library()
    words = [word for path in files for word in words_of(read_text(path, options.encoding))]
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
