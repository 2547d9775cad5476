"""What a later release wrote is called too new, and never damaged."""

import json
import pickle
import shutil
from datetime import datetime

import numpy as np
import pytest

import ndtable as nt
from ndtable._tables.base import save_with_note
from ndtable.distributed import ShardedTable
from support import stored_samples
from support.paths import STORED
from support.table_files import edit_header, edited, seal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def assert_too_new(call, *arguments):
    with pytest.raises(nt.DataLossError, match=r"is too new: .*upgrade ndtable") as caught:
        call(*arguments)
    assert "damaged" not in str(caught.value)


def unpickle(cls, state):
    cls.__new__(cls).__setstate__(state)


def changing(key, old, new):
    def edit(header):
        assert old in header["__metadata__"][key]
        header["__metadata__"][key] = header["__metadata__"][key].replace(old, new)
        seal(header)

    return edit


def another_layout(header):
    header["__metadata__"].update(version="4", columns=["key", "value"])
    header["values"] = {"blocks": [[0, 8]]}


def embeddings():
    table = nt.EmbeddingTable({"store": "str", "sku": "int64"}, 2)
    table.update([("oak", 1)], np.ones((1, 2)), nt.optim.Adam(0.1))
    return table


def integers():
    return nt.HashTable.from_arrays([1], [2])


def test_a_header_that_is_sealed_again_opens():
    for table in (integers(), embeddings()):
        file = table.to_bytes()
        assert nt.from_bytes(edited(file, changing("format", "nd", "nd"))).to_bytes() == file


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (integers, changing("version", "1", "4")),
        (integers, another_layout),
        (integers, changing("class", "HashTable", "Multimap")),
        (integers, changing("value_dtype", "int64", "decimal64")),
        (integers, changing("key_dtype", "int64", "complex64")),
        (embeddings, changing("key_fields", "int64", "decimal64")),
        (embeddings, changing("training", "adam", "lion")),
    ],
    ids=["version", "layout", "class", "values", "keys", "field", "optimizer"],
)
def test_files_and_pickles(make, edit, path):
    table = make()
    table.save(path)
    edit_header(path, edit)
    for call in (nt.load, type(table).load, lambda path: nt.load(path, mmap=True)):
        assert_too_new(call, path)
    file = edited(table.to_bytes(), edit)
    assert_too_new(nt.from_bytes, file)
    assert_too_new(unpickle, type(table), (file, {}))


def test_damage_that_looks_like_something_new_is_called_damage(path):
    integers().save(path)
    edit_header(path, lambda header: header["__metadata__"].update({"class": "HashTablf"}))
    with pytest.raises(nt.DataLossError, match="damaged"):
        nt.load(path)


@pytest.mark.parametrize(
    "edit",
    [
        another_layout,
        changing("value_dtype", "float32", "float8"),
        changing("delta", "place", "at"),
    ],
    ids=["layout", "dtype", "note"],
)
def test_a_delta(edit, path):
    table = nt.EmbeddingTable("str", 2)
    table.publish(full := path.with_name("full"))
    table.publish(path)
    edit_header(path, edit)
    assert_too_new(nt.Replica(full).apply, path)


def test_a_full_file(path):
    nt.EmbeddingTable("str", 2).publish(path)
    edit_header(path, changing("value_dtype", "float32", "float8"))
    assert_too_new(nt.Replica, path)


def test_a_lookup_class(path):
    save_with_note(integers(), path, '{"class": "SortedTable"}')
    assert_too_new(nt.load, path)


@pytest.mark.parametrize(
    "thing",
    [
        integers(),
        nt.Index("str"),
        nt.lookup.MutableHashTable("int64", "int64", 0),
        nt.TypeShape("int8", [2]),
        stored_samples.pool(),
        stored_samples.packed(),
        nt.Ragged([datetime(2026, 1, 1)], [0, 1]),
    ],
    ids=lambda thing: type(thing).__name__,
)
def test_a_pickle_with_another_form_of_state(thing):
    state = pickle.loads(pickle.dumps(thing)).__getstate__()
    for newer in ((*state, "more"), {"version": 2, "state": state}):
        assert_too_new(unpickle, type(thing), newer)


@pytest.mark.parametrize("part", ["manifest", "shard"])
def test_a_checkpoint(part, tmp_path):
    folder = shutil.copytree(STORED / "checkpoint_v1", tmp_path / "checkpoint")
    if part == "manifest":
        newer = {"format": "ndtable.ShardedTable", "version": 2}
        (folder / "ndtable-checkpoint.json").write_text(json.dumps(newer))
    else:
        edit_header(max(folder.rglob("*.safetensors")), another_layout)
    assert_too_new(ShardedTable.load, folder)
