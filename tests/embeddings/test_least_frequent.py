"""Eviction by frequency. Random histories check its order against exact counts."""

import json
import pickle

import numpy as np
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.embeddings import whole_state
from support.sharded_training import KINDS
from support.table_files import edited, header_of, overwrite, seal

HOT = np.arange(100)


def make(max_rows=400, kind=nt.EmbeddingTable, **options):
    return kind("int64", 1, max_rows=max_rows, **{"evict": "least_frequent"} | options)


def train(table, batches):
    for keys in batches:
        table.update(keys, np.ones((len(keys), 1)), nt.optim.SGD(1))
    return table


def noise(count, start=1000):
    """Batches of 50 keys that come once."""
    return start + np.arange(50 * count).reshape(count, 50)


def miss_rate(table, batches):
    before = table.stats()
    after = train(table, batches).stats()
    unknown, updated = (after[name] - before[name] for name in ("unknown_keys", "updated_keys"))
    return unknown / updated


def test_it_misses_less_of_a_noisy_zipf_stream_and_follows_a_change():
    rng, tables = np.random.default_rng(0), [make(1000), make(1000, evict="least_recent")]
    for start in (0, 10**6):
        ranks = (10**5) ** rng.random((1600, 50)) + start
        batches = np.c_[ranks.astype(int), rng.integers(2**40, 2**62, ranks.shape)]
        ours, theirs = (miss_rate(train(one, batches[:800]), batches[800:]) for one in tables)
        assert 1 - ours > 1.4 * (1 - theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_a_key_keeps_its_count_while_it_waits_and_after_its_row_has_gone(kind):
    dtype, shape, keys_of = KINDS[kind]
    table = nt.EmbeddingTable(
        dtype, 1, key_shape=shape, min_count=4, max_rows=3, evict="least_frequent"
    )

    def write(*numbers):
        keys = keys_of(np.array(numbers), np.zeros(len(numbers), bool))
        table.update(keys, np.ones((len(numbers), 1)), nt.optim.SGD(1))
        return keys

    for _ in range(4):
        first = write(6)
    table.min_count = 1
    assert table.remove(first) == 1
    write(6)
    for _ in range(4):
        others = write(7, 8)
    write(9)
    assert table.contains(first).all() and table.contains(others).sum() == 1


def test_counts_fade():
    table = train(make(), [HOT] * 300)
    assert train(table, noise(100)).contains(HOT).all()
    assert not train(table, noise(2000, start=10**6)).contains(HOT).any()


def test_no_write_evicts_its_own_rows_and_an_insert_is_not_counted():
    table = train(make(100), [HOT] * 9)
    for _ in range(20):
        table.insert(range(500, 560), np.zeros((60, 1)))
    assert table.contains(range(500, 560)).all()
    hot = table.contains(HOT)
    assert train(table, noise(1)).contains(noise(1)).all()
    assert (table.contains(HOT) == hot).all() and hot.sum() == 34


def test_memory_follows_the_rows_up_to_max_rows():
    def extra(max_rows, *batches):
        tables = make(max_rows), make(max_rows, evict="least_recent")
        ours, theirs = (train(table, batches).nbytes for table in tables)
        return ours - theirs

    for max_rows in (None, 2**63 - 1):
        assert extra(max_rows) == 0 and 0 < extra(max_rows, HOT) < 5000
        assert 16 <= extra(max_rows, np.arange(5000)) / 5000 <= 32
    assert 16 <= extra(5000, *np.arange(100_000).reshape(50, -1)) / 5000 <= 32


def test_a_limit_that_comes_late_keeps_the_most_frequent_and_frees_the_counts():
    table = train(make(None), [HOT] * 9 + list(noise(400)))
    table.max_rows = 120
    assert train(table, [[0]]).contains(HOT).all() and len(table) <= 120
    assert header_of(table.to_bytes())["sketch"]["shape"] == [64, 64]
    assert train(table, noise(40).reshape(-1, 10)[:20]).contains(HOT).all()


@pytest.mark.parametrize("forget", ["clear", "evict"])
def test_clear_and_the_other_policy_drop_the_counts(forget):
    table = train(make(), [HOT] * 9)
    copy = table.copy()
    if forget == "clear":
        table.clear()
    else:
        table.evict = "least_recent"
        assert header_of(table.to_bytes())["__metadata__"]["version"] == "2"
        table.evict = "least_frequent"
    assert train(table, [HOT, *noise(20)]).contains(HOT).sum() == 0
    assert train(copy, [HOT, *noise(20)]).contains(HOT).all()


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    batches = (3000 ** np.random.default_rng(0).random((400, 90))).astype(int)
    table, path = make(600, min_count=2), tmp_path / "table"
    for number, part in enumerate(np.split(batches, 40)):
        train(table, part).save(path)
        table = nt.load(path, mmap=number % 2)
        table = pickle.loads(pickle.dumps(table)) if number % 3 else table.copy()
    assert table.stats()["evicted"] > 0
    assert whole_state(table) == whole_state(train(make(600, min_count=2), batches))


@pytest.mark.parametrize("count", [1, 3, 7])
def test_a_checkpoint_keeps_the_counts_of_rows_in_any_number_of_shards(count, tmp_path, in_process):
    table = train(make(2000, ShardedEmbeddingTable, num_shards=3), [HOT] * 9 + list(noise(60)))
    table.save(tmp_path)
    loaded = ShardedEmbeddingTable.load(tmp_path, num_shards=count)
    for one in (table, loaded):
        assert train(one, noise(100, start=10**6)).contains(HOT).all()
    assert loaded.evict == "least_frequent"
    if count == 3:
        assert loaded.export()[0].tolist() == table.export()[0].tolist()


def with_training(file, **changes):
    def edit(header):
        metadata = header["__metadata__"]
        metadata["training"] = json.dumps(json.loads(metadata["training"]) | changes)
        seal(header)

    return edited(file, edit)


@pytest.mark.parametrize("blocks", [0, 1, 63, 128, 2**31, 2**63])
def test_a_sketch_of_the_wrong_size_is_damage(blocks):
    file = with_training(train(make(), [HOT]).to_bytes(), sketch={"blocks": blocks, "counted": 0})
    with pytest.raises(nt.DataLossError, match="damaged"):
        nt.from_bytes(file)


def test_damaged_counters_are_found_and_no_counters_break_a_table(tmp_path):
    train(make(), [HOT]).save(path := tmp_path / "table")
    overwrite(path, "sketch", 0, b"\xff" * 4096)
    with pytest.raises(nt.DataLossError, match="sketch does not match"):
        nt.load(path)
    file = nt.load(path, verify=False).to_bytes()
    table = nt.from_bytes(with_training(file, sketch={"blocks": 64, "counted": 2**64 - 1}))
    assert 375 <= len(train(table, noise(20))) <= 400


@pytest.mark.parametrize("name", ["init", "evict"])
def test_an_unknown_choice_in_a_file_is_too_new(name):
    with pytest.raises(nt.DataLossError, match="too new"):
        nt.from_bytes(with_training(make().to_bytes(), **{name: "other"}))


@pytest.mark.parametrize("evict", ["lfu", None, 1])
def test_another_policy_is_refused(evict):
    with pytest.raises(nt.InvalidArgumentError, match="'least_recent' or 'least_frequent'"):
        make(evict=evict)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_a_module_keeps_its_own_policy_and_loads_the_counts(kind):
    import ndtable.torch as ntt

    saved, same = (make(kind=getattr(ntt, kind)) for _ in range(2))
    other = make(kind=getattr(ntt, kind), evict="least_recent")
    train(saved.table, [HOT] * 9)
    for module in (same, other):
        module.load_state_dict(saved.state_dict())
    assert whole_state(same.table) == whole_state(saved.table)
    assert other.table.evict == "least_recent"
