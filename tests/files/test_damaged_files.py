import contextlib
import pickle

import numpy as np
import pytest
import safetensors.numpy

import ndtable as nt
from ndtable._tables.base import save_with_note
from support.stored_samples import facts, tables
from support.table_files import data_start, edit_header

SAMPLES = ["integers", "embeddings", "string_vectors", "index_integers", "index_strings", "dense"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.safetensors"


def saved(name, path):
    table = tables()[name]
    table.save(path)
    return table, path.read_bytes()


def flips(path, masks, start=0):
    """Changes the file in place, so that one byte is wrong at each step."""
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for position in range(start, len(content)):
            for mask in (*masks, 0):
                file.seek(position)
                file.write(bytes([content[position] ^ mask]))
                if mask:
                    yield position


def assert_refused(path, cause):
    for mmap in (False, True):
        with pytest.raises(nt.DataLossError, match=cause) as caught:
            nt.load(path, mmap=mmap)
        assert str(path) in str(caught.value)


@pytest.mark.filterwarnings("ignore:.*has no index that this ndtable can map")
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("mmap", [False, True])
def test_a_verified_load_of_a_flipped_byte_is_refused_or_exact(name, mmap, path):
    table, content = saved(name, path)
    for position in flips(path, [1, 255]):
        with contextlib.suppress(nt.DataLossError):
            assert facts(nt.load(path, mmap=mmap, verify=True)) == facts(table)
            assert position < data_start(content)


@pytest.mark.parametrize("name", ["embeddings", "index_integers"])
def test_a_file_cut_at_any_length(name, path):
    _, content = saved(name, path)
    with path.open("r+b", buffering=0) as file:
        for length in reversed(range(len(content))):
            file.truncate(length)
            assert_refused(path, "cut short")


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "dense"])
def test_unverified_damage_may_answer_wrongly_but_never_spreads(name, path):
    table, content = saved(name, path)
    keys, values = table.export()
    for _ in flips(path, [1, 255], data_start(content)):
        for mmap in (False, True):
            try:
                damaged = nt.load(path, mmap=mmap, verify=False)
                assert damaged.contains(keys).shape == (len(keys),)
                assert damaged.lookup(keys).shape == values.shape
                assert len({len(column.tolist()) for column in damaged.export()}) == 1
            except nt.DataLossError:
                pass
        with contextlib.suppress(nt.DataLossError):
            assert facts(nt.load(path, mmap=True, verify=False).copy()) == facts(table)


def test_damage_that_goes_unchecked_never_gets_a_fresh_checksum(path):
    nt.HashTable.from_arrays([1], [0x1122334455]).save(path)
    path.write_bytes(path.read_bytes().replace(b"\x55\x44\x33\x22", b"\x56\x44\x33\x22"))
    mapped = nt.load(path, mmap=True, verify=False)
    assert mapped[1] == nt.load(path, verify=False)[1] == 0x1122334456
    for call in (
        lambda: nt.load(path),
        mapped.copy,
        lambda: pickle.dumps(mapped),
        lambda: mapped.save(path.with_name("other")),
    ):
        with pytest.raises(nt.DataLossError, match="values does not match its checksum"):
            call()
    assert list(path.parent.iterdir()) == [path]


def test_duplicate_keys_are_refused_even_unverified(path):
    index = nt.Index("str")
    index.add(["#first", "#other"])
    for table in (index, nt.HashTable.from_arrays(["#first", "#other"], [1, 2])):
        table.save(path)
        path.write_bytes(path.read_bytes().replace(b"#other", b"#first"))
        with pytest.raises(nt.DataLossError, match="duplicate"):
            nt.load(path, verify=False)


@pytest.mark.parametrize(
    "content",
    [
        b"oak\nelm\nfir\n",
        b"\xff" * 100,
        pickle.dumps(list(range(100))),
        safetensors.numpy.save({"keys": np.arange(3)}),
        safetensors.numpy.save({"keys": np.arange(3)}, {"format": "pt"}),
    ],
    ids=["text", "ones", "pickle", "safetensors", "checkpoint"],
)
def test_a_foreign_file(content, path):
    path.write_bytes(content)
    assert_refused(path, "not an ndtable file")


def test_bytes_after_the_end(path):
    path.write_bytes(saved("integers", path)[1] + b"\0")
    assert_refused(path, "damaged")


@pytest.mark.parametrize(
    ("entry", "change"),
    [
        ("__metadata__", {"key_dtype": "uint64"}),
        ("__metadata__", {"class": "Index"}),
        ("__metadata__", {"value_shape": "[1]"}),
        ("__metadata__", {"entries": str(2**62), "rows": str(2**62)}),
        ("__metadata__", {"lookup": '{"class": "StaticHashTable"}'}),
        ("values", {"dtype": "F64"}),
        ("values", {"shape": [2**62, 2**62]}),
        ("values", {"data_offsets": [0, 2**64 - 1]}),
        ("values", {"data_offsets": [8, 0]}),
    ],
)
def test_a_header_whose_meaning_has_changed(entry, change, path):
    saved("integers", path)
    edit_header(path, lambda header: header[entry].update(change))
    assert_refused(path, "damaged")


def test_tensors_that_have_swapped_places(path):
    def swap(header):
        header["keys"], header["values"] = header["values"], header["keys"]

    saved("integers", path)
    edit_header(path, swap)
    with pytest.raises(nt.DataLossError, match="checksum"):
        nt.load(path)


@pytest.mark.parametrize(
    "note",
    [
        "",
        "[]",
        '{"class": "StaticVocabularyTable", "num_oov_buckets": 0, "lookup_key_dtype": null}',
        '{"class": "DenseHashTable", "reserved_keys": [1]}',
    ],
)
def test_a_lookup_note_that_makes_no_sense(note, path):
    save_with_note(tables()["integers"], path, note)
    assert_refused(path, "lookup note")


def test_a_vocabulary_note_beside_a_table_that_is_no_vocabulary(path):
    note = tables()["vocabulary"]._note()
    save_with_note(tables()["embeddings"], path, note)
    assert_refused(path, "lookup note")


def test_a_damaged_pickle():
    table = tables()["embeddings"]
    data = pickle.dumps(table).replace("żółw".encode(), "żółx".encode())
    with pytest.raises(nt.DataLossError):
        pickle.loads(data)
