import copy
import pickle

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt
from ndtable import lookup
from ndtable._tables.base import save_with_note
from ndtable.lookup import KeyValueTensorInitializer as Pairs

NAN = float("nan")


def filled(table):
    table.insert([1, 2], [0, 1])
    return table


MAKERS = {
    "mutable": lambda: filled(lookup.MutableHashTable("int64", "int64", 2)),
    "dense": lambda: filled(lookup.DenseHashTable("int64", "int64", 2, -1, -2)),
    "static": lambda: lookup.StaticHashTable(Pairs([1, 2], [0, 1]), 2),
    "vocabulary": lambda: lookup.StaticVocabularyTable(Pairs([1, 2], [0, 1]), 1),
}


@pytest.fixture(params=MAKERS)
def table(request):
    return MAKERS[request.param]()


def test_the_interface(table):
    assert isinstance(table, lookup.LookupInterface)
    assert (table.key_dtype, table.value_dtype) == ("int64", "int64")
    assert table.key_shape == table.value_shape == ()
    assert table.size(name="n") == 2 + isinstance(table, lookup.StaticVocabularyTable)
    assert table.lookup([[2, 9]], name="n").tolist() == table[[[2, 9]]].tolist() == [[1, 2]]
    assert repr(table[9]) == "np.int64(2)"
    assert table[[]].shape == (0,)
    assert repr(table).startswith(f"<{type(table).__name__} int64 -> int64")
    with pytest.raises(TypeError):
        list(table)


def test_the_interface_is_abstract():
    with pytest.raises(TypeError, match="abstract"):
        lookup.LookupInterface()


def test_experimental_names():
    assert lookup.experimental.MutableHashTable is lookup.MutableHashTable
    assert lookup.experimental.DenseHashTable is lookup.DenseHashTable


@pytest.mark.parametrize("keys", [np.int32([1]), np.int32(1), pa.array([1], pa.int32())])
def test_an_array_must_have_the_exact_dtype(table, keys):
    with pytest.raises(nt.DTypeError, match=r"^Key must be type int64 but got int32$"):
        table.lookup(keys)


def test_nulls_and_huge_integers_miss(table):
    assert table.lookup([None, 2**70, 2]).tolist() == [2, 2, 1]
    assert table.lookup(pa.array([1, None]).dictionary_encode()).tolist() == [0, 2]
    assert table.lookup(pa.array([None])).tolist() == [2]


def test_lists_are_converted():
    table = lookup.MutableHashTable("int8", "float16", 0.5, "n", False, True)
    table.insert([1], [2])
    assert (table[[1, 2]].dtype, table[[1, 2]].tolist()) == ("float16", [2, 0.5])
    with pytest.raises(nt.DTypeError, match=r"^Value must be type float16 but got float64$"):
        table.insert([1], np.ones(1))
    with pytest.raises(nt.DTypeError, match=r"^Default value must be type float16 but got int64$"):
        table.lookup([1], np.int64(1))
    with pytest.raises(nt.InvalidArgumentError, match="does not fit"):
        table.insert([300], [1])


@pytest.mark.parametrize("dtype", ["str", "bytes"])
def test_text_and_bytes_are_one_type(dtype):
    for table in (
        lookup.MutableHashTable(dtype, dtype, np.array("?")),
        lookup.DenseHashTable(dtype, dtype, b"?", np.array(b"<e>"), "<d>"),
    ):
        table.insert(np.array(["é"]), np.array([b"v"]))
        found = table.lookup(np.array(["é".encode(), b"\xff"])).tolist()
        assert found == (["v", "?"] if dtype == "str" else [b"v", b"?"])
    static = lookup.StaticHashTable(Pairs(np.array(["é"]), np.array([b"v"]), dtype, dtype), "?")
    assert static.lookup(["é", "e"]).tolist() == found


def test_a_default_is_one_value_or_one_a_key_but_no_scalar():
    table = lookup.MutableHashTable("int64", "int64", [0, 0])
    assert table.lookup([1, 2, 3], [4, 5]).tolist() == [[4, 5]] * 3
    assert table.lookup([1], dynamic_default_values=[[4, 5]]).tolist() == [[4, 5]]
    with pytest.raises(nt.InvalidArgumentError, match=r"\[2\] or \[3,2\] for default value, got"):
        table.lookup([1, 2, 3], 4)


@pytest.mark.parametrize("key_shape", [(), (1,), (2,), (2, 2)])
@pytest.mark.parametrize("value_shape", [(), (0,), (3,), (2, 2)])
@pytest.mark.parametrize("dtype", ["int32", "str"])
def test_a_dense_table_takes_back_its_export(key_shape, value_shape, dtype):
    empty, deleted, *keys = [np.full(key_shape, n).astype(dtype) for n in range(5)]
    args = dtype, "int64", np.zeros(value_shape, int), empty, deleted
    table, other = lookup.DenseHashTable(*args), lookup.DenseHashTable(*args)
    values = np.stack([np.full(value_shape, n) for n in (7, 8, 9)])
    table.insert_or_assign(np.stack(keys), values)
    table.erase(keys[0])
    exported = table.export()
    assert [matrix.shape for matrix in exported] == [(2, empty.size), (2, values[0].size)]
    other.import_values(*exported)
    values[0] = 0
    assert np.array_equal(other.lookup(np.stack(keys)), values)
    other.import_values([], [])
    assert other.size() == 0


def test_dense_import_is_checked_differently_from_insert():
    table = lookup.DenseHashTable("int64", "int64", 0, [0, 0], [0, 1])
    with pytest.raises(nt.InvalidArgumentError, match=r"Expected shape \[1\] for value, got \[1,1"):
        table.insert([[1, 2]], [[3]])
    with pytest.raises(nt.InvalidArgumentError, match=r"Expected shape \[1,1\] for value, got \[1"):
        table.import_values([[1, 2]], [3])
    table.import_values([[0, 0], [1, 2], [0, 1], [1, 2], [0, 0]], [[1], [3], [1], [3], [2]])
    with pytest.raises(nt.FailedPreconditionError, match="3 at row 1 and 4 at row 2"):
        table.import_values([[0, 0], [5, 6], [5, 6]], [[0], [3], [4]])
    assert [matrix.tolist() for matrix in table.export()] == [[[1, 2]], [[3]]]


@pytest.mark.parametrize(
    ("dtype", "reserved", "usable"),
    [
        ("uint64", [2**64 - 1, 2**64 - 2], 0),
        ("str", ["", "\0"], "\0\0"),
        ("bytes", [[b"\xff", b""], [b"", b"\xff"]], [b"", b""]),
    ],
)
def test_reserved_keys_stay_reserved(dtype, reserved, usable, tmp_path):
    table = lookup.DenseHashTable(dtype, "int64", 0, *reserved)
    table.save(tmp_path / "t")
    for same in (table, nt.load(tmp_path / "t"), pickle.loads(pickle.dumps(table))):
        for name, key in zip(("empty_key", "deleted_key"), reserved, strict=True):
            with pytest.raises(nt.InvalidArgumentError, match=f"{name} .* position 1"):
                same.insert([usable, key], [1, 2])
        assert same.size() == 0
        same.insert([usable], [1])
        assert same[usable] == 1


@pytest.mark.parametrize("reserved", [(None, 1), (300, 1), ([], []), (1.5, 2)])
def test_bad_reserved_keys(reserved):
    with pytest.raises(nt.InvalidArgumentError):
        lookup.DenseHashTable("int8", "int64", 0, *reserved)


@given(st.lists(st.tuples(st.sampled_from(["", "a", "a\0"]), st.sampled_from(["v\0x", "v\0y"]))))
def test_a_static_table_is_a_dict_with_no_conflicts(items):
    init = Pairs([key for key, _ in items], [value for _, value in items], "str", "str")
    if len(set(items)) > len(dict(items)):
        with pytest.raises(nt.FailedPreconditionError, match="has two values"):
            lookup.StaticHashTable(init, "")
    else:
        keys, values = lookup.StaticHashTable(init, "").export()
        assert list(zip(keys.tolist(), values.tolist(), strict=True)) == list(dict(items).items())


@pytest.mark.parametrize("dtype", ["float16", ml_dtypes.bfloat16, "float64", "complex64"])
def test_static_values_agree_if_equal_or_of_the_same_bits(dtype):
    values = np.array([[-0.0, NAN], [0.0, NAN]]).astype(dtype)
    table = lookup.StaticHashTable(Pairs([1, 1], values), values[1])
    assert table[1].tobytes() == values[0].tobytes()
    assert table.default_value.tobytes() == values[1].tobytes()
    with pytest.raises(nt.FailedPreconditionError):
        lookup.StaticHashTable(Pairs([1, 1], values[0]), values[0, 0])


def test_an_initializer_keeps_what_it_was_given():
    keys, values = np.array([1, 2]), np.array([10, 20])
    init = Pairs(keys, values)
    keys[0] = values[1] = 7
    assert lookup.StaticHashTable(init, 0)[[1, 2]].tolist() == [10, 20]


def test_an_initializer_of_dictionary_columns():
    keys, values = (pa.array(list(column)).dictionary_encode() for column in ("aba", "xyx"))
    assert lookup.StaticHashTable(Pairs(keys, values), "")[["b", "a"]].tolist() == ["y", "x"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: lookup.StaticHashTable({1: 2}, 0),
        lambda: lookup.StaticHashTable(None, 0),
        lambda: lookup.StaticHashTable(Pairs([1.5], [1]), 0),
        lambda: lookup.StaticHashTable(Pairs([1, None], [1, 2]), 0),
        lambda: lookup.StaticHashTable(Pairs([1, 2], [1, None]), 0),
        lambda: lookup.StaticHashTable(Pairs([300], [1], "int8"), 0),
        lambda: lookup.StaticHashTable(Pairs([b"\xff"], [1], "str"), 0),
        lambda: lookup.StaticHashTable(Pairs([1], [1]), None),
        lambda: lookup.StaticVocabularyTable(Pairs(["a"], [0]), 1, "int64"),
        lambda: lookup.StaticVocabularyTable(Pairs(["a"], [0]), 2**63 - 1),
        lambda: lookup.StaticVocabularyTable(None, 1, "float32"),
    ],
)
def test_bad_arguments(make):
    with pytest.raises(nt.InvalidArgumentError):
        make()


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.just(7)), st.integers(1, 2**62))
def test_integers_are_hashed_as_decimal_text(keys, buckets):
    table = lookup.StaticVocabularyTable(Pairs([7], [0]), buckets)
    expected = [0 if key == 7 else 1 + nt.hash_bucket(str(key), buckets) for key in keys]
    assert table.lookup(keys).tolist() == expected


def test_a_text_vocabulary_hashes_any_bytes():
    table = lookup.StaticVocabularyTable(Pairs(["a"], [0]), 1000)
    keys = [b"\xff", "é".encode(), b""]
    assert table.lookup(keys).tolist() == (1 + nt.hash_bucket(keys, 1000)).tolist()


@pytest.mark.parametrize("keys", [["a", "b", "c"], [7, 8, 9]])
@pytest.mark.parametrize(("last", "buckets"), [(3, 1), (9, 7)])
def test_buckets_that_fall_on_a_real_id_are_refused(keys, last, buckets):
    with pytest.raises(nt.InvalidArgumentError, match=f"real id {last}.*hash_bucket"):
        lookup.StaticVocabularyTable(Pairs(keys, [1, 2, last]), buckets)
    beyond = lookup.StaticVocabularyTable(Pairs(keys, [1, 2, last + 1]), buckets)
    assert beyond.lookup(keys).tolist() == [1, 2, last + 1]


def test_a_stored_vocabulary_opens_though_its_buckets_fall_on_a_real_id(tmp_path):
    note = '{"class": "StaticVocabularyTable", "num_oov_buckets": 1, "lookup_key_dtype": "str"}'
    save_with_note(nt.HashTable.from_arrays(["a"], [1], default=-1), tmp_path / "t", note)
    assert nt.load(tmp_path / "t").lookup(["a", "z"]).tolist() == [1, 1]


def test_a_vocabulary_keeps_its_settings(tmp_path):
    table = lookup.StaticVocabularyTable(None, 100, "int32")
    table.save(tmp_path / "t")
    keys = np.int32([5, -5])
    for same in (nt.load(tmp_path / "t", mmap=True), copy.deepcopy(table)):
        assert (same.size(), same.key_dtype) == (100, "int32")
        assert same.lookup(keys).tolist() == nt.hash_bucket(["5", "-5"], 100).tolist()


class Named(lookup.MutableHashTable):
    def __init__(self, label):
        super().__init__("int64", "int64", 0)
        self.label = label


def test_a_subclass_keeps_its_attributes():
    table = filled(Named(["x"]))
    for same in (pickle.loads(pickle.dumps(table)), copy.deepcopy(table)):
        assert (type(same), same.label, same[2]) == (Named, ["x"], 1)


@pytest.mark.heavy
def test_tensorflow_tensors_dtypes_and_exports():
    import tensorflow as tf

    args = tf.string, tf.int64, tf.constant(-1, tf.int64), "<e>", "<d>"
    theirs, ours = tf.lookup.experimental.DenseHashTable(*args, 8), lookup.DenseHashTable(*args, 8)
    theirs.insert(tf.constant(["a", "b", "c"]), tf.constant([1, 2, 3], tf.int64))
    theirs.remove(tf.constant(["b"]))
    ours.import_values(*theirs.export())
    query = tf.constant(["a", "b", "c"])
    assert ours.lookup(query).tolist() == theirs.lookup(query).numpy().tolist() == [1, -1, 3]


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))]
)
@pytest.mark.parametrize("build", [list, pa.array])
def test_an_initializer_of_strings_can_be_copied(duplicate, build):
    init = lookup.KeyValueTensorInitializer(build(["oak", "é" * 30]), build([b"\xff", b"z\0"]))
    table = lookup.StaticHashTable(duplicate(init), b"")
    assert table.lookup(["é" * 30, "oak", "ash"]).tolist() == [b"z\0", b"\xff", b""]
