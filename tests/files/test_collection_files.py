"""Saving, copying and pickling an `EmbeddingCollection`."""

import copy
import io
import itertools
import pickle
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

import ndtable as nt
from ndtable.distributed import ShardedEmbeddingTable
from support.collection_samples import batch_of, collection, facts, train, trained
from support.concurrency import while_running
from support.memory import status_bytes
from support.paths import STORED
from support.systems import replaces_a_mapped_file
from support.table_files import (
    edit_header,
    edited,
    header_of,
    overwrite,
    tensors_of,
    without_totals,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "features.safetensors"


def through_a_file(features, path, load=nt.load, **options):
    features.save(path)
    return load(path, **options)


WAYS = {
    "load": through_a_file,
    "class": lambda features, path: through_a_file(features, path, nt.EmbeddingCollection.load),
    "mapped": lambda features, path: through_a_file(features, path, mmap=True, verify=False).copy(),
    "saved again": lambda features, path: through_a_file(
        through_a_file(features, path, mmap=True), path.with_name("again")
    ),
    "bytes": lambda features, _: nt.from_bytes(features.to_bytes()),
    "copy": lambda features, _: copy.copy(features),
    "deepcopy": lambda features, _: copy.deepcopy(features),
    "pickle": lambda features, _: pickle.loads(pickle.dumps(features)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_history_goes_on_as_if_it_had_never_been_stored(way, path):
    rng, stored, plain = np.random.default_rng(0), collection(), collection()
    for _ in range(8):
        old, stored, before = stored, WAYS[way](stored, path), facts(plain)
        assert facts(stored) == before
        numbers = rng.integers(60, size=rng.integers(1, 25))
        train(stored, numbers), train(plain, numbers)
        assert facts(old) == before and stored.to_bytes() == plain.to_bytes()


@settings(max_examples=40)
@given(st.dictionaries(st.text(max_size=5), st.integers(0, 11), min_size=1, max_size=14))
def test_any_names_and_any_sharing(layout):
    tables = [nt.EmbeddingTable("int64", 1 + number % 3) for number in range(12)]
    for number, table in enumerate(tables):
        table[number] = np.ones(table.dim)
    features = nt.EmbeddingCollection({name: tables[at] for name, at in layout.items()})
    loaded = nt.from_bytes(features.to_bytes()).tables
    assert [(name, *table.export()[0]) for name, table in loaded.items()] == list(layout.items())
    assert len(set(map(id, loaded.values()))) == len(set(layout.values()))


def test_the_file_holds_each_tables_own_under_a_prefix(path):
    features = trained()
    features.save(path)
    own, whole = features.tables["item"].to_bytes(), features.to_bytes()
    for read in (tensors_of, lambda file: header_of(file)["__metadata__"]):
        part = {key[9:]: value for key, value in read(whole).items() if key[:9] == "tables.1."}
        assert part == read(own)
    assert np.array_equal(load_file(path)["tables.1.values"], features.tables["item"].export()[1])
    assert header_of(whole)["__metadata__"]["version"] == "3"  # too new for release 0.1.0


def test_a_mapped_collection_is_read_only_and_its_tables_stand_alone(path):
    mapped = through_a_file(features := trained(), path, mmap=True)
    assert facts(mapped) == facts(features)
    with pytest.raises(nt.FailedPreconditionError, match="read-only"):
        train(mapped, [1])
    table, expected = mapped.tables["history"], features.tables["history"].to_bytes()
    del mapped
    table.save(path := path.with_name("alone"))
    assert table.copy().to_bytes() == nt.load(path).to_bytes() == expected


@replaces_a_mapped_file
def test_a_mapped_collection_and_then_its_table_are_saved_over_their_own_file(path):
    mapped = through_a_file(features := trained(), path, mmap=True)
    assert facts(through_a_file(mapped, path)) == facts(features)
    table = nt.load(path, mmap=True).tables["history"]
    table.save(path)
    assert table.to_bytes() == nt.load(path).to_bytes() == features.tables["history"].to_bytes()


def test_a_mapped_collection_goes_to_a_worker_as_its_path(path):
    mapped = through_a_file(trained(), path, mmap=True)
    sent = bytes(ForkingPickler.dumps((mapped, mapped.tables["item"])))
    features, items = pickle.loads(sent)
    assert b"__metadata__" not in sent and facts(features) == facts(mapped)
    assert items.read_only and items is features.tables["history"]


@replaces_a_mapped_file
def test_a_worker_refuses_a_collection_whose_file_was_replaced(path):
    mapped = through_a_file(trained(), path, mmap=True)
    sent = bytes(ForkingPickler.dumps((mapped, mapped.tables["item"])))
    collection().save(path)
    with pytest.raises(nt.DataLossError, match="replaced"):
        pickle.loads(sent)


@pytest.mark.parametrize(
    ("is_copy", "expected"),
    [(False, [False]), pytest.param(True, [False, True], marks=replaces_a_mapped_file)],
)
def test_a_worker_opens_the_file_once_for_all_the_tables(path, monkeypatch, is_copy, expected):
    mapped = through_a_file(trained(), path, mmap=True)
    if is_copy:
        mapped.save(path)
    verified, load = [], nt._core.load

    def noting(path, *, mmap, verify):
        verified.append(verify)
        return load(path, mmap=mmap, verify=verify)

    monkeypatch.setattr(nt._core, "load", noting)
    features = pickle.loads(ForkingPickler.dumps(mapped))
    assert verified == expected
    assert facts(pickle.loads(ForkingPickler.dumps(features))) == facts(mapped)
    assert verified == [*expected, False]


def through_torch(thing):
    import torch

    torch.save(thing, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


class Features(nt.EmbeddingCollection):
    pass


class Items(nt.EmbeddingTable):
    pass


COPIERS = [
    copy.deepcopy,
    lambda thing: pickle.loads(pickle.dumps(thing, 2)),
    lambda thing: pickle.loads(pickle.dumps(thing, 5)),
    pytest.param(through_torch, marks=pytest.mark.heavy),
]


@pytest.mark.parametrize("copier", COPIERS)
def test_collections_and_tables_that_are_copied_together_stay_shared(copier):
    items = Items("int64", 2)
    items[7] = [1, 2]
    first, second = Features({"item": items}), Features({"user": "str", "seen": items}, dim=1)
    items.owner, first.note = first, ["mine"]
    for order in itertools.permutations({"items": items, "first": first, "second": second}.items()):
        new = copier(dict(order))
        assert new["first"].tables["item"] is new["second"].tables["seen"] is new["items"]
        assert new["items"] is not items and new["items"].owner is new["first"]
        assert (type(new["items"]), type(new["first"])) == (Items, Features)
        assert new["first"].note == ["mine"] and new["first"].note is not first.note
        assert new["first"].lookup({"item": [7]}).tolist() == [[1, 2]]


def test_a_pickle_holds_each_table_once():
    features = trained()
    assert pickle.dumps([features, *features.tables.values()]).count(b"__metadata__") == 4


@pytest.mark.parametrize("change", ["update", "remove", "setting", "load"])
def test_a_write_in_the_middle_of_a_pickle(change):
    features = trained()
    user = features.tables["user"]

    class Writer:
        def __reduce__(self):
            match change:
                case "update":
                    train(features, range(20))
                case "remove":
                    user.remove(batch_of(range(5))["user"])
                case "setting":
                    user.max_rows = 100
                case "load":
                    user._copy_from(collection().tables["user"])
            return int, ()

    features.tables["item"].writer = Writer()
    assert facts(pickle.loads(pickle.dumps(features))) == facts(features)


def steps_while_training(way, path):
    features = collection()

    def store():
        seen, deadline = set(), time.monotonic() + 60
        while len(seen) < 20 and time.monotonic() < deadline:
            seen.add(tuple(table.step for table in WAYS[way](features, path).tables.values()))
        return list(seen)

    return while_running([lambda: train(features, range(20))], store)


@pytest.mark.parametrize("way", ["load", "bytes", "copy", "deepcopy", "pickle"])
def test_all_the_tables_are_of_one_moment(way, path, isolated):
    steps = isolated(steps_while_training, way, str(path))
    assert [len(set(each)) for each in steps] == [1] * 20


def test_a_sharded_table_is_named(in_process, path):
    tables = {"user": "str", "item": ShardedEmbeddingTable("int64", 2, num_shards=2)}
    features = nt.EmbeddingCollection(tables, dim=2)
    for way in WAYS.values():
        with pytest.raises(nt.FailedPreconditionError, match=r"'item'.*Sharded"):
            way(features, path)
    assert not path.exists()


def test_a_file_of_another_class_is_refused(path):
    trained().save(path)
    with pytest.raises(nt.DTypeError, match="is EmbeddingCollection, not EmbeddingTable"):
        nt.EmbeddingTable.load(path)
    with pytest.raises(nt.DTypeError, match="single table"):
        nt.EmbeddingTable("str", 2)._set_state(np.frombuffer(path.read_bytes(), "u1"))
    nt.EmbeddingTable("str", 2).save(path)
    with pytest.raises(nt.DTypeError, match="is EmbeddingTable, not EmbeddingCollection"):
        nt.EmbeddingCollection.load(path)


def test_every_damaged_or_cut_file_is_refused():
    features = nt.EmbeddingCollection({"a": "int8", "b": "str"}, dim=1, pool={"b": "sum"})
    features.update({"a": [1], "b": [["x"]]}, [[1, 1]], nt.optim.Adagrad(0.1))
    whole = features.to_bytes()
    for at, byte in enumerate(whole):
        for damaged in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            with pytest.raises(nt.DataLossError):
                nt.from_bytes(damaged)


def test_tables_that_change_places_are_refused():
    def swapped(entries):
        other = {"tables.0.": "tables.1.", "tables.1.": "tables.0."}
        return {other.get(key[:9], key[:9]) + key[9:]: value for key, value in entries.items()}

    def swap(header):
        new = swapped(header) | {"__metadata__": swapped(header["__metadata__"])}
        header.clear(), header.update(new)

    with pytest.raises(nt.DataLossError, match="checksum"):
        nt.from_bytes(edited(trained().to_bytes(), swap))


def test_damage_in_a_mapped_table_never_gets_a_fresh_checksum(path):
    trained().save(path)
    overwrite(path, "tables.1.values", 0, b"oops")
    for mmap in (False, True):
        with pytest.raises(nt.DataLossError, match=r"values does not match.*table 1"):
            nt.load(path, mmap=mmap)
    mapped = nt.load(path, mmap=True, verify=False)
    for way in WAYS.values():
        with pytest.raises(nt.DataLossError, match="checksum"):
            way(mapped, path.with_name("again"))


def test_one_table_with_no_index_to_map_warns(path):
    trained().save(path)
    edit_header(path, lambda header: header["__metadata__"].update({"tables.2.index_tag": "x"}))
    with pytest.warns(UserWarning, match="no index") as caught:
        assert facts(nt.EmbeddingCollection.load(path, mmap=True)) == facts(trained())
    assert [warning.filename for warning in caught] == [__file__]


def test_another_tools_metadata_makes_no_collection_of_a_table():
    file = nt.EmbeddingTable("str", 2).to_bytes()
    added = {"features": "[]", "arrays": "many", "tables.0.class": "Index"}
    file_with_more = edited(file, lambda header: header["__metadata__"].update(added))
    assert nt.from_bytes(file_with_more).to_bytes() == file


def peaks_in_copies(path):
    features = nt.EmbeddingCollection(dict.fromkeys("abcd", "int64"), dim=256)
    for table in features.tables.values():
        table.insert(np.arange(25_000), np.ones((25_000, 256), "float32"))
    peaks = []
    for call in (lambda: features.save(path), features.to_bytes, lambda: nt.load(path)):
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = status_bytes("VmRSS")
        call()
        peaks.append((status_bytes("VmHWM") - before) / Path(path).stat().st_size)
    return peaks


@pytest.mark.linux
def test_a_file_is_streamed(path, isolated):
    saving, *others = isolated(peaks_in_copies, str(path))
    assert saving < 0.1 and max(others) < 1.3


def test_the_pinned_samples_hold_what_training_gives_and_go_on_alike():
    path = STORED / "v3" / "collection.safetensors"
    pickled = pickle.loads(path.with_suffix(".pickle").read_bytes())
    for stored in (nt.load(path), nt.load(path, mmap=True).copy(), pickled):
        fresh = trained()
        assert facts(stored)[:3] == facts(fresh)[:3]
        for name, table in stored.tables.items():
            assert without_totals(table.to_bytes()) == without_totals(fresh.tables[name].to_bytes())
        for numbers in (range(10, 20), range(25)):
            ours, theirs = (one.lookup(batch_of(range(40))) for one in (stored, fresh))
            assert ours.any() and np.array_equal(ours, theirs)
            train(stored, numbers), train(fresh, numbers)
