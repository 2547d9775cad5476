"""Files and pickles that earlier releases wrote must always open."""

import pickle

import pytest

import ndtable as nt
from ndtable.distributed import ShardedTable
from support import float_samples, stored_samples, version_3_samples
from support.paths import STORED
from support.stored_samples import facts
from support.table_files import without_totals

V1 = STORED / "v1"
TABLES = stored_samples.tables()


def unpickled(name):
    return pickle.loads((V1 / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize("mmap", [False, True])
def test_files(name, mmap):
    table = nt.load(V1 / f"{name}.safetensors", mmap=mmap, verify=True)
    assert facts(table) == facts(TABLES[name])


@pytest.mark.parametrize("name", TABLES)
def test_pickles(name):
    assert facts(unpickled(name)) == facts(TABLES[name])


def test_an_index_fills_its_holes():
    for index in (nt.load(V1 / "index_integers.safetensors"), unpickled("index_integers")):
        assert index.add([-1, 18, -2, -3]).tolist() == [1, 2, 11, 12]


def test_the_pool():
    pool = unpickled("pool")
    assert (len(pool), pool.type_shapes) == (3, stored_samples.pool().type_shapes)
    assert pool.gather(0) == "word"
    assert pool.gather(1, [[1, 2, 3], [4, 5, 6]]).tolist() == [4, 5, 6]
    assert pool.gather(2).tolist() == [1.5, 2.5]


def test_packed_strings():
    assert unpickled("packed").tolist() == [["a_x", "é_x"], ["_x", "\0_x"]]


def test_initializers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vocab.txt").write_text("oak,0\nelm,1\nfir,2\n")
    arrays, file = unpickled("initializers")
    assert nt.lookup.StaticHashTable(arrays, [0])[[9, 8]].tolist() == [[1.5], [0]]
    assert nt.lookup.StaticHashTable(file, -1)[["elm", "fir"]].tolist() == [6, -1]


def test_classes_functions_and_methods():
    stored, current = unpickled("callables"), stored_samples.callables()
    assert "hash_bucket" in stored
    assert stored == {name: current[name] for name in stored}


def test_an_unknown_index_tag_only_makes_mapping_slow(tmp_path):
    path, expected = V1 / "unknown_tag.safetensors", facts(TABLES["embeddings"])
    assert facts(nt.load(path)) == expected
    with pytest.warns(UserWarning, match="Saving the table again") as caught:
        table = nt.load(path, mmap=True)
    assert caught[0].filename == __file__
    assert (table.read_only, facts(table)) == (True, expected)
    table.save(tmp_path / "again")
    assert facts(nt.load(tmp_path / "again", mmap=True)) == expected  # a warning would be an error


@pytest.mark.parametrize("name", stored_samples.RULES)
def test_embedding_tables_hold_what_training_gives_and_go_on_alike(name):
    """So the initial vectors and the arithmetic are pinned too."""
    path, rule = STORED / "v2" / f"{name}.safetensors", stored_samples.RULES[name]
    pickled = pickle.loads(path.with_suffix(".pickle").read_bytes())
    for stored in (nt.load(path), nt.load(path, mmap=True, verify=True).copy(), pickled):
        fresh = stored_samples.embedding_tables()[name]
        for steps in ([], [3, 2, 4]):
            ours, theirs = (stored_samples.train(table, steps, rule) for table in (fresh, stored))
            assert ours.step == theirs.step and len(ours) > 0
            for got, expected in zip(theirs.export(), ours.export(), strict=True):
                assert got.tolist() == expected.tolist()


def test_optimizers_and_ragged_rows():
    rules, words, numbers = pickle.loads((STORED / "v2" / "settings.pickle").read_bytes())
    assert rules == stored_samples.RULES
    assert words.tolist() == [["a", None], [], [stored_samples.LONG]]
    assert numbers.tolist() == [[1, None], [2]]


@pytest.mark.parametrize("dtype", ["int64", "str"])
def test_published_files(dtype):
    paths = sorted((STORED / "v2" / "published").glob(f"{dtype}-*"))
    replica, seen = nt.Replica(paths[0], verify=True), []
    for path, table in zip(paths, stored_samples.published_history(dtype), strict=True):
        if seen:
            replica.apply(path)
        seen += table.export()[0].tolist()
        assert len(replica) == len(table) and replica[seen].tolist() == table[seen].tolist()
    assert replica.version == 2 and not replica.contains(seen).all()


@pytest.mark.parametrize("name", stored_samples.records_and_times())
def test_records_and_times(name):
    path, fresh = STORED / "v2" / f"{name}.safetensors", stored_samples.records_and_times()[name]
    pickled = pickle.loads(path.with_suffix(".pickle").read_bytes())
    for stored in (nt.load(path), nt.load(path, mmap=True, verify=True), pickled):
        assert facts(stored) == facts(fresh)
        assert without_totals(stored.to_bytes()) == without_totals(fresh.to_bytes())


def test_normal_vectors_decay_counts_and_totals():
    folder, samples = STORED / "training_v3", version_3_samples
    pickled, rules = pickle.loads((folder / "before.pickle").read_bytes())
    before, after = folder / "before.safetensors", nt.load(folder / "after.safetensors")
    assert rules == samples.RULES and all(after.stats().values())
    for table in (samples.table(), pickled, nt.load(before), nt.load(before, mmap=True).copy()):
        assert table.to_bytes() == nt.load(before).to_bytes()
        assert samples.train(table, samples.AFTER).to_bytes() == after.to_bytes()


@pytest.mark.parametrize("name", float_samples.tables())
def test_float_and_bool_keys(name):
    path, fresh = STORED / "floats_v3" / f"{name}.safetensors", float_samples.tables()[name]
    for stored in (nt.load(path), nt.load(path, mmap=True)):
        assert fresh.equals(stored) and stored.to_bytes() == fresh.to_bytes()


@pytest.mark.parametrize("count", [None, 2])
def test_float_keys_are_found_in_the_shards_that_stored_them(count, in_process):
    table = ShardedTable.load(STORED / "floats_v3" / "checkpoint", num_shards=count)
    keys = float_samples.SHARDED_KEYS
    assert len(table) == len(keys) and table[keys].tolist() == list(range(len(keys)))
    assert table[[0.0, 0.5]].tolist() == [0, -1]
