"""Publishing a collection and its arrays as one version."""

import itertools
import os
import pickle
import signal
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.collection_samples import (
    arrays_of,
    batch_of,
    collection,
    published_history,
    train,
    trained,
)
from support.concurrency import while_running
from support.paths import STORED
from support.systems import needs_long_double
from support.table_files import header_of, overwrite

PROBE = batch_of(range(80))


@pytest.fixture
def paths(tmp_path):
    return (tmp_path / f"v{number}.safetensors" for number in itertools.count())


def published(source, paths, **options):
    source.publish(path := next(paths), **options)
    return path


def exactly(arrays):
    return [(name, array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()]


def rows(keys, vectors):
    keys = zip(*keys.values(), strict=True) if isinstance(keys, dict) else keys.tolist()
    return sorted(zip(keys, vectors.tolist(), strict=True))


def answers(source):
    """What a table, a collection or a replica of either gives."""
    if hasattr(source, "dim"):
        return len(source), rows(*source.export()), source[range(80)].tobytes()
    if isinstance(source, nt.Replica):
        exported = source.export()
    else:
        exported = {name: table.export() for name, table in source.tables.items()}
    weights = {"tags.0 é\n": [[0.3] * len(bag) for bag in PROBE["tags.0 é\n"]]}
    vectors = [source.lookup(PROBE, weights=given).tobytes() for given in (None, weights)]
    exported = [(name, rows(*pair)) for name, pair in exported.items()]
    return list(source.slices.items()), source.output_dim, exported, vectors


@pytest.mark.parametrize("seed", range(6))
def test_replicas_follow_any_history_of_a_table_and_two_collections_over_it(
    seed, paths, monkeypatch, set_threads
):
    rng, first = np.random.default_rng(seed), collection()
    items = first.tables["item"]
    others = {"tags.0 é\n": "bytes", "item": items}
    second = nt.EmbeddingCollection(others, dim=2, pool={"tags.0 é\n": "sum"})
    sources, replicas, places, arrays = [items, first, second], {}, [-1] * 3, [{}] * 3
    deltas = 0
    for step in range(120):
        set_threads(int(rng.integers(1, 4)))
        numbers, at = rng.integers(80, size=rng.integers(1, 20)), int(rng.integers(3))
        match rng.choice(
            ["update", "remove", "publish", "full", "fail", "clear", "restore"],
            p=[0.35, 0.1, 0.4, 0.03, 0.08, 0.02, 0.02],
        ):
            case "update":
                train(sources[1 + at % 2], numbers)
            case "remove":
                items.remove(numbers)
            case "clear":
                first.tables["user"].clear()
                places[1] = -1
            case "restore":
                items._copy_from(items.copy())
                places = [-1] * 3
            case "fail":
                given = [None, arrays_of(step)][rng.integers(2)]
                with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
                    patch.setattr(nt._util.atomic, "_sync", lambda _: os.stat("/absent/file"))
                    sources[at].publish(next(paths), arrays=given)
                arrays[at] = given or arrays[at]
            case kind:
                given = [None, None, arrays_of(step), {}][rng.integers(4)]
                arrays[at] = arrays[at] if given is None else given
                places[at] = 0 if kind == "full" else places[at] + 1
                path = published(sources[at], paths, full=kind == "full", arrays=given)
                if at not in replicas:
                    replicas[at] = nt.Replica(path)
                replicas[at].apply(path)
                assert replicas[at].version == places[at]
                assert answers(replicas[at]) == answers(sources[at])
                assert exactly(replicas[at].arrays) == exactly(arrays[at])
                deltas += places[at] > 0
    assert deltas > 15


def test_large_and_small_deltas_in_turn(paths):
    """They go into a copy of a table's overlay, or into the overlay itself."""
    rng = np.random.default_rng(0)
    features = nt.EmbeddingCollection({"a": "int64", "b": "int64"}, dim=2)
    replica, batch = nt.Replica(published(features, paths)), np.arange(60_000).repeat(2)
    for number, sizes in enumerate([(30_000, 9000), (20_000, 5), (3, 0), (0, 9000), (9, 9000)] * 2):
        for table, size in zip(features.tables.values(), sizes, strict=True):
            table.insert(rng.integers(60_000, size=size), rng.random((size, 2)))
            table.remove(rng.integers(60_000, size=size // 3))
        replica.apply(published(features, paths, full=number == 4))
        assert np.array_equal(*(one.lookup(batch.reshape(-1, 2)) for one in (replica, features)))
        assert len(replica) == sum(map(len, features.tables.values()))


@pytest.mark.parametrize("count", [0, 1, 2, 4, 5])
def test_requests_of_a_few_rows(count, paths):
    """They are answered a key at a time."""
    rng, numbers = np.random.default_rng(0), range(-6, 6)
    keys = {
        "int8": [*numbers, 300, None],
        "uint64": [2**64 - 7 + number for number in numbers] + [-1, None],
        "str": ["word" * (6 + number) for number in numbers] + ["", None],
        "pair": [[str(number), "x" * 30] for number in numbers] + [["", ""], ["0", None]],
        "record": [(number, str(number)) for number in numbers] + [(9, ""), (0, None)],
    }
    tables = {
        "pair": nt.EmbeddingTable("str", 9, key_shape=2),
        "record": nt.EmbeddingTable({"a": "int64", "b": "str"}, 1),
    }
    features = nt.EmbeddingCollection({name: tables.get(name, name) for name in keys}, dim=3)
    replica = nt.Replica(published(features, paths))
    for number in range(6):
        for name, table in features.tables.items():
            table.insert(
                [keys[name][at] for at in rng.integers(12, size=4)], rng.random((4, table.dim))
            )
            table.remove([keys[name][rng.integers(12)]])
        replica.apply(published(features, paths, full=number == 2))
        for rows_asked in rng.integers(14, size=(30, count)):
            batch = {name: [own[at] for at in rows_asked] for name, own in keys.items()}
            coded = batch | {"str": pa.array(batch["str"], "string").dictionary_encode()}
            for request in (batch, coded):
                assert np.array_equal(replica.lookup(request), features.lookup(batch))
    with pytest.raises(nt.InvalidArgumentError, match="'int8' has no column"):
        replica.lookup({})


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_a_list_of_one_integer_is_read_as_a_longer_one_is(dtype, paths):
    table, limits = nt.EmbeddingTable(dtype, 1), np.iinfo(dtype)
    table.insert([limits.min, 1, limits.max], [[1], [2], [3]])
    replica = nt.Replica(published(nt.EmbeddingCollection({"a": table}), paths))
    keys = [limits.min - 1, limits.min, 1, limits.max, limits.max + 1, 2**64 + 1]
    assert [replica.lookup({"a": [key]}).item() for key in keys] == [0, 1, 2, 3, 0, 0]
    with pytest.raises(nt.DTypeError, match="'a'"):
        replica.lookup({"a": [True]})


def test_the_time_zones_of_a_delta_are_checked(paths):
    features = nt.EmbeddingCollection({"at": "datetime64[s]"}, dim=1)
    replica, noon = nt.Replica(published(features, paths)), pd.Timestamp("2026-01-01 12:00")
    features.tables["at"][noon] = [1]
    replica.apply(published(features, paths))
    for count in (1, 9):
        assert replica.lookup({"at": [noon] * count}).all()
        with pytest.raises(nt.DTypeError, match=r"'at'.*zone"):
            replica.lookup({"at": [noon.tz_localize("UTC")] * count})


def polars_frame(columns):
    return pytest.importorskip("polars").DataFrame(columns)  # free-threaded Python has no polars


@pytest.mark.parametrize("form", [polars_frame, pd.DataFrame, pa.table])
def test_a_replica_reads_the_batches_that_its_collection_reads(form, paths):
    replica = nt.Replica(published(features := trained(), paths))
    vectors, arrays = replica.lookup(form(PROBE), return_arrays=True)
    assert np.array_equal(vectors, features.lookup(PROBE)) and arrays == {}


@pytest.mark.parametrize(
    "batch",
    [{"user": ["a"]}, PROBE | {"item": [1]}, PROBE | {"item": np.ones(80)}, None],
    ids=["missing", "short", "dtype", "no batch"],
)
def test_a_replica_refuses_the_batches_that_its_collection_refuses(batch, paths):
    messages = []
    for source in (features := trained(), nt.Replica(published(features, paths))):
        with pytest.raises(nt.Error) as caught:
            source.lookup(batch)
        messages.append(repr(caught.value))
    assert messages[0] == messages[1]


def test_what_only_one_kind_of_replica_has(paths):
    features = trained()
    whole, single = (
        nt.Replica(published(one, paths)) for one in (features, features.tables["item"])
    )
    assert repr(whole) == f"<Replica of 5 features, {len(whole)} entries, version 0>"
    assert not any(hasattr(whole, name) for name in ("dim", "key_dtype", "key_shape"))
    assert not any(hasattr(single, name) for name in ("slices", "output_dim"))
    for call in (lambda: whole.contains([1]), lambda: 1 in whole):
        with pytest.raises(nt.FailedPreconditionError, match="collection"):
            call()
    with pytest.raises(nt.InvalidArgumentError, match="pool"):
        whole.lookup(PROBE, pool="sum")


def test_a_full_file_loads_as_hash_tables(paths):
    features = trained()
    path = published(features, paths, arrays=arrays_of(0))
    tables = nt.load(path)
    assert list(tables) == list(features.tables) and tables["item"] is tables["history"]
    assert rows(*tables["user"].export()) == rows(*features.tables["user"].export())
    with pytest.raises(nt.DTypeError, match="published"):
        nt.EmbeddingCollection.load(path)
    with pytest.raises(nt.DataLossError, match="Replica"):
        nt.load(published(features, paths))
    assert type(nt.load(published(features.tables["user"], paths, arrays={"a": 1}))) is nt.HashTable


def test_a_saved_collection_is_a_full_file(paths):
    trained().save(path := next(paths))
    assert answers(nt.Replica(path)) == answers(trained())


def test_a_copy_begins_its_own_chain_with_no_arrays(paths):
    for source in (trained(), nt.EmbeddingTable("int64", 2)):
        published(source, paths, arrays=arrays_of(0))
        for other in (source.copy(), pickle.loads(pickle.dumps(source))):
            assert nt.Replica(published(other, paths)).arrays == {}
        assert source.publish(next(paths)) == 1


def test_a_collection_that_has_gone_costs_its_table_nothing(paths):
    table, twin = nt.EmbeddingTable("int64", 1), nt.EmbeddingTable("int64", 1)
    published(nt.EmbeddingCollection({"item": table}), paths)
    for each in (table, twin):
        each.insert(range(5000), np.ones((5000, 1)))
    assert table.nbytes == twin.nbytes


def test_a_sharded_table_is_named(in_process, paths):
    features = nt.EmbeddingCollection({"item": ShardedEmbeddingTable("int64", 2, num_shards=2)})
    with pytest.raises(nt.FailedPreconditionError, match=r"'item'.*Sharded"):
        features.publish(next(paths))


def small(features=None, **options):
    features = features or {"a": "int64", "b": "int64"}
    return nt.EmbeddingCollection(features, **{"dim": 1} | options)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small({"a": "int64"}),
        lambda: small({"a": "int64", "b": "int64", "c": "int64"}),
        lambda: small({"b": "int64", "a": "int64"}),
        lambda: small({"a": "int64", "c": "int64"}),
        lambda: small({"a": "int64", "b": "str"}),
        lambda: small(dict.fromkeys("ab", nt.EmbeddingTable("int64", 1))),
        lambda: small(dim=2),
        lambda: small(pool={"b": "sum"}),
        lambda: nt.EmbeddingTable("int64", 1),
    ],
)
def test_another_models_files_are_refused(make, paths):
    for own, other in itertools.permutations([small(), make()]):
        replica = nt.Replica(published(own, paths, full=True, arrays={"w": 1}))
        with pytest.raises(nt.DTypeError, match="The replica holds"):
            replica.apply(published(other, paths, full=True, arrays={"w": 2}))
        with pytest.raises(nt.FailedPreconditionError, match="another chain"):
            replica.apply(published(other, paths, arrays={"w": 3}))
        replica.apply(published(own, paths))
        assert replica.arrays == {"w": 1}


def test_damaged_cut_repeated_and_early_deltas_change_nothing(paths, tmp_path):
    features, files = small(), []
    for number in range(4):
        for table in features.tables.values():
            table[number] = [1]
        files.append(published(features, paths, arrays={"w": number}))
    replica, whole, path = nt.Replica(files[0]), files[2].read_bytes(), tmp_path / "damaged"
    replica.apply(files[1])
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(nt.DataLossError):
                replica.apply(path, verify=False)
    for refused, cause in (files[1], "repeated"), (files[3], "early"):
        with pytest.raises(nt.FailedPreconditionError, match=cause):
            replica.apply(refused)
    for tensor in ("arrays.w", "tables.1.values"):
        path.write_bytes(files[0].read_bytes())
        overwrite(path, tensor, 0, b"\x07")
        with pytest.raises(nt.DataLossError, match="checksum"):
            replica.apply(path)
    assert (replica.version, len(replica), replica.arrays) == (1, 4, {"w": 1})
    replica.apply(files[2])


def test_arrays_keep_their_dtypes_and_shapes_and_are_read_only(paths):
    dtypes = ["bool", "uint8", "int64", "float16", "float64", "complex64", "complex128", "M8[s]"]
    arrays = {dtype: np.arange(12).astype(dtype).reshape(3, 4).T[::2] for dtype in dtypes}
    arrays |= {"__metadata__": np.array(np.nan), "keys": np.ones((2, 0)), "é\n": np.array([1, 2])}
    table = nt.EmbeddingTable("int64", 1)
    replica = nt.Replica(published(table, paths, arrays=arrays | {"é\n": [1, 2]}))
    for options in ({}, {"pool": "sum"}):
        vectors, served = replica.lookup([[7]], return_arrays=True, **options)
        assert served is replica.arrays and not vectors.any()
    assert exactly(served) == exactly(arrays)
    assert not any(array.flags.writeable for array in served.values())
    with pytest.raises(ValueError, match="WRITEABLE"):
        served["int64"].flags.writeable = True
    with pytest.raises(TypeError):
        served["keys"] = None
    replica.apply(published(table, paths, arrays={}))
    del replica
    assert exactly(served) == exactly(arrays)


def test_the_last_arrays_are_kept_as_they_were_given(paths):
    table, weight = nt.EmbeddingTable("int64", 1), np.ones(3)
    replica = nt.Replica(published(table, paths, arrays={"w": weight}))
    served, weight[:] = replica.arrays, 2
    replica.apply(delta := published(table, paths))
    assert replica.arrays is served and "arrays.w" not in header_of(delta.read_bytes())
    assert nt.Replica(published(table, paths, full=True)).arrays["w"].tolist() == [1, 1, 1]


@pytest.mark.heavy
def test_the_weights_of_a_torch_model(paths):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 3).bfloat16(), torch.nn.BatchNorm1d(3))
    weights = model.state_dict(keep_vars=True)
    served = nt.Replica(published(small(), paths, arrays=weights)).arrays
    assert list(served) == list(weights) and served["0.weight"].dtype.name == "bfloat16"
    assert all(served[name].tolist() == weight.tolist() for name, weight in weights.items())


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.ones(2)], "must map names"),
        ({1: np.ones(2)}, "must be a str"),
        ({"\ud800": np.ones(2)}, "surrogate"),
        ({"w": ["text"]}, "'w' must hold numbers"),
        ({"w": [1, None]}, "'w'.* null"),
        ({"w": object()}, "'w'"),
        ({"w": [[1], [1, 2]]}, "'w'.* ragged"),
        ({"w": pd.DataFrame({"a": [1]})}, "'w'.* DataFrame"),
        pytest.param({"w": np.ones(2, np.clongdouble)}, "'w'", marks=needs_long_double),
    ],
)
def test_bad_arrays_change_nothing(arrays, message, paths):
    published(features := small(), paths, arrays={"w": 1})
    with pytest.raises(nt.Error, match=message):
        features.publish(path := next(paths), arrays=arrays)
    assert not path.exists()
    assert nt.Replica(published(features, paths, full=True)).arrays == {"w": 1}


@pytest.mark.parametrize("name", ["collection", "table"])
def test_the_pinned_files(name):
    paths = sorted((STORED / "v3" / "published").glob(f"{name}-*"))
    replica = nt.Replica(paths[0])
    for place, (path, (features, _)) in enumerate(zip(paths, published_history(), strict=True)):
        replica.apply(path)
        assert exactly(replica.arrays) == exactly(arrays_of(min(place, 1)))
        if name == "collection":
            assert answers(replica) == answers(features)
        else:
            assert rows(*replica.export()) == rows(*features.tables["user"].export())
    assert replica.version == 2


KEYS = np.arange(6000)
MATRIX = KEYS.repeat(3).reshape(-1, 3)


def numbered_model():
    return nt.EmbeddingCollection(dict.fromkeys("abc", "int64"), dim=4)


def count_of(number):
    return len(KEYS) if number % 2 else 30


def publish_version(features, number, path):
    """Every row and array holds `number`. Large and small deltas alternate."""
    count = count_of(number)
    for table in features.tables.values():
        table.insert(KEYS[:count], np.full((count, 4), number, "float32"))
    arrays = {"w": np.full(500, number), "b": number}
    features.publish(path, full=number % 7 == 0, arrays=arrays)


def version_in(replica, count):
    vectors, arrays = replica.lookup(MATRIX[:count], return_arrays=True)
    number = int(arrays["b"])
    assert (arrays["w"] == number).all() and (vectors[: count_of(number)] == number).all()
    assert (vectors[count_of(number) :] == number - 1).all()
    return number


def read_during_a_long_chain(folder):
    features, seen = numbered_model(), set()
    publish_version(features, 1, f"{folder}/1")
    replica = nt.Replica(f"{folder}/1")

    def follow():
        deadline = time.monotonic() + 120
        for number in range(2, 101):
            publish_version(features, number, path := f"{folder}/{number}")
            replica.apply(path)
            while number % 5 == 0 and number not in seen and time.monotonic() < deadline:
                time.sleep(0.001)

    readers = [lambda count=count: seen.add(version_in(replica, count)) for count in (1, len(KEYS))]
    while_running(readers, follow)
    return sorted(seen)


def test_no_request_sees_two_versions(isolated, tmp_path):
    assert set(range(5, 101, 5)) <= set(isolated(read_during_a_long_chain, str(tmp_path)))


def kill_publishers(folder):
    """The number of versions that each publisher has left. All of them must be whole."""
    rng, counts = np.random.default_rng(0), []
    for trial in range(20):
        (own := Path(folder, str(trial))).mkdir()
        if not (child := os.fork()):
            try:
                if trial % 2:  # as on a file system without unnamed files
                    nt._util.atomic._open_unnamed = lambda *_: None
                features = numbered_model()
                for number in range(1, 2000):
                    publish_version(features, number, own / f"{number:04}")
            finally:
                os._exit(1)
        deadline = time.monotonic() + 60
        while not (own / f"{1 + trial % 8:04}").exists() and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(rng.random() * 0.03)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        paths = sorted(path for path in own.iterdir() if not path.match(".ndtable-*.tmp"))
        replica = nt.Replica(paths[0])
        for number, path in enumerate(paths, 1):
            replica.apply(path)
            assert version_in(replica, len(KEYS)) == number
        counts.append(len(paths))
    return counts


@pytest.mark.posix
def test_a_killed_publisher_leaves_only_whole_versions(isolated, tmp_path):
    assert len(set(isolated(kill_publishers, str(tmp_path)))) > 3
