"""Text through a `ShardedTable`. `make test-oldest` repeats this with the oldest NumPy.

NumPy stores a string of 16 bytes or more outside its array, and before 2.2 it loses such strings
in fancy indexing.
"""

import numpy as np
import pytest

from ndtable.distributed import ShardedTable

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.ray,
    # Ray leaves its log files and child processes to the garbage collector.
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
]

TEXT = np.dtypes.StringDType()
SIXTEEN = "sixteen bytes ok"
WORDS = [SIXTEEN, "", "fifteen bytes..", "é" * 8, "a\0" * 9, *("x" * n for n in range(17, 400, 19))]
IDS = list(range(len(WORDS)))
ABSENT = -1


@pytest.fixture(scope="module")
def words(ray):
    """A table from `IDS` to `WORDS`, which no test changes."""
    table = ShardedTable("int64", "str", num_shards=2, default="the table's own default")
    table.insert(IDS, WORDS)
    yield table
    table.close()


def contents(table):
    keys, values = table.export()
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def test_a_lookup_gives_long_text(words):
    assert words.lookup([0]).tolist() == [SIXTEEN]
    assert words.lookup(0) == SIXTEEN
    assert words.lookup([ABSENT, *IDS]).tolist() == ["the table's own default", *WORDS]
    assert words.lookup([IDS, IDS[::-1]]).tolist() == [WORDS, WORDS[::-1]]


@pytest.mark.parametrize("default", ["?", "a default of over sixteen bytes"])
def test_a_lookup_with_a_default_gives_long_text(words, default):
    assert words.lookup([0, ABSENT], default).tolist() == [SIXTEEN, default]
    values, found = words.lookup([ABSENT, *IDS], default, return_found=True)
    assert values.tolist() == [default, *WORDS]
    assert found.tolist() == [False] + [True] * len(WORDS)


def test_each_key_may_have_a_long_default_of_its_own(words):
    defaults = np.array(["a" * 20, "b" * 20, "c" * 300], TEXT)
    assert words.lookup([ABSENT, 0, ABSENT], defaults).tolist() == ["a" * 20, SIXTEEN, "c" * 300]


def test_a_lookup_with_null_keys_gives_long_text(words):
    assert words.lookup([None, *IDS]).tolist() == ["the table's own default", *WORDS]


def test_values_of_several_long_strings(keep):
    pairs = [[word, SIXTEEN] for word in WORDS]
    table = keep(ShardedTable("int64", "str", num_shards=2, value_shape=(2,)))
    table.insert(IDS, np.array(pairs, TEXT))
    assert table.lookup(IDS).tolist() == pairs
    assert table.lookup([ABSENT, *IDS], SIXTEEN).tolist() == [[SIXTEEN, SIXTEEN], *pairs]


def test_long_text_keys(keep):
    table = keep(ShardedTable("str", "int64", num_shards=2, default=ABSENT))
    keys = np.array(WORDS, TEXT)
    table.insert(keys, IDS)
    table.accumulate(keys[::-1], 1)
    assert table.lookup(keys).tolist() == table.lookup(WORDS).tolist() == [n + 1 for n in IDS]
    assert table.contains([SIXTEEN, SIXTEEN.upper()]).tolist() == [True, False]
    assert table.remove(keys[1:]) == len(WORDS) - 1
    assert contents(table) == {SIXTEEN: 1}


def test_export_gives_long_text(words):
    assert contents(words) == dict(enumerate(WORDS))


@pytest.mark.parametrize("count", [1, 3])
def test_long_text_survives_resharding(keep, tmp_path, count):
    table = keep(ShardedTable("str", "str", num_shards=2))
    table.insert(WORDS, WORDS[::-1])
    table.save(tmp_path)
    loaded = keep(ShardedTable.load(tmp_path, num_shards=count))
    assert contents(loaded) == dict(zip(WORDS, WORDS[::-1], strict=True))
    assert loaded.lookup(WORDS).tolist() == WORDS[::-1]
