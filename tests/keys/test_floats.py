"""Float and bool keys: equal values are one key, NaN is null, and only Python floats round."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support.table_checks import FLOATS, INTEGERS, SIZES_AT_THRESHOLDS, array, raises
from support.table_files import edit_header, header_of, overwrite, seal, tensors_of

NAN, INF = math.nan, math.inf
SGD = nt.optim.SGD(1)
SPECIAL = [0.0, -0.0, NAN, -NAN, INF, -INF, 1.0, -1.0, 0.1, 0.5, 2049.0, 65504.0, 2.0**24 + 1]
SPECIAL += [2.0**-24, 2.0**-133, 2.0**-149, 5e-324, 2.0**63, 2.0**64, 1e300, -(2.0**63)]
LARGE = [0, 1, -1, 127, 255, 257, 2049, 2**24 + 1, 2**31 - 1, 2**53, 2**53 + 1, -(2**63)]
LARGE += [2**63 - 1, 2**63, 2**64 - 1, 2**64 - 2**11]


def rounded(numbers, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(numbers, "float64").astype(array([], dtype).dtype)


def plain(floats):
    return floats.astype("float64").tolist()


def holds(dtype, number):
    return plain(rounded([number], dtype))[0] == number  # Python compares exactly


def has_negative_zero(floats):
    wide = floats.astype("float64")
    return bool((np.signbit(wide) & (wide == 0)).any())


@settings(max_examples=150)
@given(
    st.sampled_from(FLOATS),
    st.sampled_from(["scalar", "vector", "record", "record with text"]),
    st.lists(
        st.tuples(
            st.sampled_from(["add", "lookup", "remove"]),
            st.sampled_from(FLOATS),
            st.lists(st.sampled_from(SPECIAL), max_size=8),
        ),
        max_size=8,
    ),
)
def test_histories_agree_with_a_dict(dtype, form, steps):
    def keys(floats):
        if form == "vector":
            return np.stack([np.ones_like(floats), floats], axis=1)
        other = [True if form == "record" else "a"] * len(floats)
        return floats if form == "scalar" else {"other": other, "x": floats}

    record = {"other": "bool" if form == "record" else "str", "x": dtype}
    index = nt.Index(record if "record" in form else dtype, key_shape=(2,) * (form == "vector"))
    model = {}
    for call, given_dtype, numbers in steps:
        floats = rounded(numbers, given_dtype)
        values = plain(floats)
        if call == "remove":
            assert index.remove(keys(floats)) == len(model.keys() & values)
            model = {key: id for key, id in model.items() if key not in values}
        elif call == "add" and not all(holds(dtype, x) or x != x for x in values):
            with pytest.raises(nt.InvalidArgumentError, match=f"does not fit {dtype}"):
                index.add(keys(floats), null_id=-1)
        elif call == "add":
            for x in values:
                if x == x and x not in model:
                    model[x] = min(set(range(len(model) + 1)) - set(model.values()))
            assert index.add(keys(floats), null_id=-1).tolist() == [
                model.get(x, -1) for x in values
            ]
        assert index[keys(floats)].tolist() == [model.get(x, -1) for x in values]
    stored, ids = pickle.loads(pickle.dumps(index)).export()
    stored = stored["x"] if "record" in form else stored[:, 1] if form == "vector" else stored
    assert dict(zip(plain(stored), ids.tolist(), strict=True)) == model
    assert stored.dtype == array([], dtype).dtype and not has_negative_zero(stored)


@pytest.mark.parametrize("dtype", FLOATS)
def test_integers_compare_by_exact_value(dtype):
    index = nt.Index(dtype)
    index.add(rounded(LARGE, dtype))
    for integers in INTEGERS:
        numbers = [n for n in LARGE if np.iinfo(integers).min <= n <= np.iinfo(integers).max]
        expected = [holds(dtype, n) for n in numbers]
        typed = np.array(numbers, integers)
        for keys in (typed, numbers, list(typed), pa.array(typed), typed.astype(object)):
            assert index.contains(keys).tolist() == expected
        assert [index.contains(one[None])[0] for one in typed] == expected  # on the fast path
    huge = [2**70, 2**70 + 1, -(2**64), -(2**64) - 1, 2**53 + 1, 3]
    index.add([float(n) for n in huge if holds(dtype, n)])
    for keys in (huge, pl.Series(huge, dtype=pl.Int128)):
        assert index.contains(keys).tolist() == [holds(dtype, n) for n in huge]
    assert 10**400 not in index
    with raises(nt.InvalidArgumentError, f"Key at position 1 does not fit {dtype}"):
        index.add([0.5, 2**53 + 1])


def test_a_long_range_is_exact():
    index = nt.Index.from_keys(np.float16([2048, 2050]))
    assert np.flatnonzero(index.contains(range(3000))).tolist() == [2048, 2050]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("count", [1, 300])
def test_only_a_python_float_is_rounded(dtype, count):
    index = nt.Index(dtype)
    index.add([0.1, INF])
    assert index.export()[0][0] == rounded(0.1, dtype) and 0.1 in index
    assert index.contains([0.1] * count).all()
    assert index.contains(np.array([0.1] * count, object)).all()
    assert index.contains(list(rounded([0.1] * count, dtype))).all()
    wide = np.array([0.1] * count)
    arrow = pa.array(wide)
    for keys in (wide, list(wide), wide[0], arrow, list(arrow), arrow[0], pd.Series(wide)):
        assert not index.contains(keys).any()
    for keys in ([wide, wide.tolist()], [arrow, wide.tolist()], [pa.scalar(wide), wide.tolist()]):
        assert index.contains(keys).tolist() == [[False] * count, [True] * count]
    assert 1e300 not in index  # it is not infinity
    with pytest.raises(nt.InvalidArgumentError, match="does not fit"):
        index.add([1e300])


def test_python_floats_round_once():
    just_over_a_tie = 1 + 2.0**-11 + 2.0**-40
    index = nt.Index("float16")
    index.add([just_over_a_tie])
    assert index.export()[0] == np.float16(just_over_a_tie) > 1


def test_long_doubles_compare_by_exact_value():
    index, numbers = nt.Index.from_keys([1.0]), 1 + np.array([0, np.finfo("g").eps], "g")
    for keys in (numbers, list(numbers)):
        assert index[keys].tolist() == [0, -1]


def test_bags_round_as_other_keys_do():
    table = nt.EmbeddingTable("float32", 1)
    table.insert([0.1, 0.0], [[2], [4]])
    rows = [[0.1, -0.0, NAN], [0.1]]
    for bags in (rows, pa.array(rows, pa.list_(pa.float32()))):
        assert table.lookup(bags, pool="mean").tolist() == [[3], [2]]
    wide = [np.array(row) for row in rows]
    for bags in (wide, nt.Ragged(wide), pa.array(rows), list(map(pa.array, rows))):
        assert table.lookup(bags, pool="sum").tolist() == [[4], [0]]


def test_a_ragged_has_a_dtype_however_it_was_made():
    table, records = nt.EmbeddingTable("float32", 1), nt.EmbeddingTable({"x": "float32"}, 1)
    table.insert([0.1, 2**24, 0.5], [[1], [2], [4]])
    records.insert({"x": table.keys()}, table.values())
    for row in ([0.1, 0.5], [np.float64(0.1), 0.5], [2**24 + 1, 0.5]):
        bags = nt.Ragged([row])
        for same in (bags, pickle.loads(pickle.dumps(bags)), bags.map(lambda values: values)):
            assert table.lookup(same, pool="sum").tolist() == [[4]]
            assert records.lookup({"x": same}, pool="sum").tolist() == [[4]]
    assert table.lookup(nt.Ragged([np.float32([0.1, 0.5])]), pool="sum").tolist() == [[5]]


def test_an_empty_column_of_float64_keeps_a_dtype_that_it_was_given():
    column = pa.array([], pa.float64())
    nullable = pd.Series([], dtype="Float64")
    for keys in (column, pl.Series(column), nullable, pd.Index(nullable), nullable.array):
        assert nt.Index.from_keys(keys).key_dtype == np.float64
    frame = pa.table({"x": column})
    for keys in (frame, pl.DataFrame(frame), frame.to_reader()):
        assert nt.Index.from_keys(keys).key_dtype == {"x": np.float64}
    for keys in ([], np.array([]), pd.DataFrame({"x": []})["x"]):
        assert nt.Index.from_keys(keys).key_dtype == np.int64


def unaligned(numbers):
    return np.frombuffer(b"\0" + numbers.tobytes(), numbers.dtype, offset=1)


FORMS = {
    "array": lambda x: x,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "strided": lambda x: np.repeat(x, 2)[::2],
    "unaligned": unaligned,
    "masked": lambda x: np.ma.MaskedArray(np.nan_to_num(x, nan=1.5), np.isnan(x)),
    "list": np.ndarray.tolist,
    "objects": lambda x: x.astype(object),
    "pandas": pd.Series,
    "pandas nullable": lambda x: pd.Series(x, dtype="Float64"),
    "pandas categories": lambda x: pd.Series(x, dtype="category"),
    "arrow": pa.array,
    "arrow nulls": lambda x: pa.array(x, from_pandas=True),
    "arrow chunks": lambda x: pa.chunked_array([x[:1], x[1:]]),
    "arrow dictionary": lambda x: pa.array(x).dictionary_encode(),
    "polars": pl.Series,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("repeats", [1, 5000])
def test_every_form_of_input(form, dtype, repeats):
    keys = FORMS[form](np.tile(np.array([-0.0, 1.5, NAN, 0.0], dtype), repeats))
    for own in ("float16", "float32", "float64"):
        index = nt.Index(own)
        with raises(nt.InvalidArgumentError, "Key at position 2 is null"):
            index.add(keys)
        assert len(index) == 0
        assert index.add(keys, null_id=-1).tolist() == [0, 1, -1, 0] * repeats
        assert index[keys].tolist() == [0, 1, -1, 0] * repeats
        assert not has_negative_zero(index.export()[0])
        assert index.remove(keys) == 2


@pytest.mark.parametrize("size", [*SIZES_AT_THRESHOLDS, 600_000])
def test_one_negative_zero_at_the_end(size):
    keys = np.arange(size, dtype="float64")
    keys[-1] = -0.0
    table = nt.HashTable("float64", "int64")
    table.accumulate(keys, 1)
    assert len(table) == size - 1 and table[keys][[0, -1]].tolist() == [2, 2]
    assert keys[-1].tobytes() == np.float64(-0.0).tobytes()  # the input is left alone


def test_bools_of_any_byte():
    odd = np.array([2, 0, 255, 1], "uint8").view(bool)
    forms = [odd, [True, False, True, True], pa.array(odd != 0), pl.Series(odd != 0), list(odd)]
    for keys in forms:
        index = nt.Index("bool")
        assert index.add(keys).tolist() == [0, 1, 0, 0]
        assert index.export()[0].tobytes() == b"\1\0"
        for other in ("int8", "str"):
            records = nt.Index({"on": "bool", "other": other})
            assert records.add((keys, np.zeros(4, other))).tolist() == [0, 1, 0, 0]
    assert nt.Index("bool", key_shape=2).add(odd[[0, 2, 3, 0]].reshape(2, 2)).tolist() == [0, 0]
    for keys in ([True, None], pd.Series([True, NAN]), pd.Series([True, None], dtype="boolean")):
        assert index[keys].tolist() == [0, -1]


def test_kinds_that_do_not_compare():
    for dtype, keys in [
        ("int64", [1.0]),
        ("int64", [True]),
        ("float64", [True]),
        ("float32", [True]),
        ("float64", [1j]),
        ("float64", ["1"]),
        ("bool", [1]),
        ("bool", [1.0]),
    ]:
        for given_keys in (keys, np.array(keys)):
            with pytest.raises(nt.DTypeError, match=f"must be type {dtype}"):
                nt.Index(dtype).lookup(given_keys)


def test_inferred_dtypes():
    for dtype in [*FLOATS, "bool"]:
        for keys in (array([[0], [1]], dtype), array([], dtype).reshape(0, 1)):
            assert nt.Index.from_keys(keys, key_ndim=1).key_dtype == keys.dtype
            assert nt.HashTable.from_arrays(keys, keys).key_dtype == keys.dtype
    assert nt.Index.from_keys([1, 0.5]).key_dtype == np.float64
    assert nt.Index.from_keys([]).key_dtype == np.int64
    frame = pd.DataFrame({"x": np.float32([-0.0]), "on": True})
    assert nt.Index.from_keys(frame).key_dtype == {"x": np.float32, "on": np.bool_}
    for ids in (None, [5, 3]):
        with raises(nt.InvalidArgumentError, "The keys at positions 0 and 1 are equal"):
            nt.Index.from_keys([0.0, -0.0], ids)
        with raises(nt.InvalidArgumentError, "Key at position 1 is null"):
            nt.Index.from_keys([0.5, NAN], ids)


def test_a_multi_index_is_exact():
    levels = pd.MultiIndex.from_arrays([[0.5, 0.1, NAN], [-0.0, 1, 1]])
    index = nt.Index("float32", key_shape=2)
    index.add([[0.5, 0], [0.1, 1]])
    assert index[levels].tolist() == [0, -1, -1]


def test_defaults_for_keys_may_be_nan():
    assert np.isnan(nt.Index("float32").keys_at([0], default=NAN)).all()
    assert np.isnan(nt.Index({"x": "float32"}).keys_at([0], default=NAN)["x"]).all()


def test_the_tensorflow_classes_refuse_them():
    for dtype in ("float32", "bool"):
        with pytest.raises(nt.DTypeError, match="integers, strings or times"):
            nt.lookup.MutableHashTable(dtype, "int64", 0)
        with pytest.raises(nt.DTypeError, match="integers, strings or times"):
            nt.lookup.StaticHashTable(
                nt.lookup.KeyValueTensorInitializer(array([1], dtype), [1]), 0
            )


def test_initial_vectors_go_by_value():
    keys = [0.0, 1.5, -INF]
    expected = nt.EmbeddingTable("float64", 4).lookup(keys, training=True)
    assert len(np.unique(expected, axis=0)) == 3
    for dtype in FLOATS:
        given_keys = rounded([-0.0, 1.5, -INF, NAN], dtype)
        for table, asked in (
            (nt.EmbeddingTable(dtype, 4), given_keys),
            (nt.EmbeddingTable({"x": dtype}, 4), {"x": given_keys}),
        ):
            assert table.lookup(asked, training=True).tolist() == [*expected.tolist(), [0] * 4]


@pytest.mark.parametrize("dtype", FLOATS)
def test_training_and_serving_do_not_see_the_sign_of_zero(dtype, tmp_path):
    def trained(zero):
        features = nt.EmbeddingCollection(
            {"x": dtype, "on": "bool", "both": {"x": dtype, "on": "bool"}},
            2,
            min_count=2,
            max_rows=4,
            evict="least_frequent",
        )
        for step in range(12):
            x = rounded([zero * (-1) ** step, 0.0, NAN, step % 7], dtype)
            batch = {"x": x, "on": np.arange(4) > step % 3}
            features.update(batch, np.ones((4, 6)), nt.optim.Adagrad(0.1))
            features.publish(path := tmp_path / f"{zero}-{step}")
            if step == 0:
                replica = nt.Replica(path)
            else:
                replica.apply(path)
            assert replica.lookup(batch).tolist() == features.lookup(batch).tolist()
        assert features.tables["x"][-0.0].all() and not features.tables["x"][NAN].any()
        return features.to_bytes()

    signed = trained(-0.0)
    assert signed == trained(0)


KEYS = {
    "float64": np.float64([1, 0]),
    "bfloat16": rounded([1, 0], "bfloat16"),
    "bool": np.array([True, False]),
}
BAD = [("float64", -0.0), ("float64", NAN), ("bfloat16", -0.0), ("bfloat16", NAN), ("bool", 2)]


def forge(path, tensor, element):
    """Writes over the first element of `tensor`, and mends the checksums."""
    overwrite(path, tensor, 0, element)
    data = np.frombuffer(tensors_of(path.read_bytes())[tensor], "u1")
    hashed = header_of(nt.HashTable.from_arrays([0], data[None]).to_bytes())

    def mend(header):
        header["__metadata__"][f"checksum.{tensor}"] = hashed["__metadata__"]["checksum.values"]
        seal(header)

    edit_header(path, mend)


@pytest.mark.parametrize(("dtype", "bad"), BAD)
def test_files_with_keys_that_no_table_holds(dtype, bad, tmp_path):
    path, keys = tmp_path / "table", KEYS[dtype]
    element = bytes([bad]) if dtype == "bool" else rounded([bad], dtype).tobytes()
    fault = pytest.raises(nt.DataLossError, match=r"null|not canonical")
    nt.HashTable.from_arrays(keys, [1, 2]).save(path)
    forge(path, "keys", element)
    for options in ({}, {"verify": False}, {"mmap": True}):
        with fault:
            nt.load(path, **options)
    with fault:
        nt.load(path, mmap=True, verify=False).copy()

    nt.Index.from_keys({"x": keys, "name": ["a", "a"]}).save(path := tmp_path / "records")
    forge(path, "keys.0.x", element)
    with fault:
        nt.load(path)

    table = nt.EmbeddingTable(dtype, 1)
    table.publish(tmp_path / "full")
    table.update(keys, [[1], [1]], SGD)
    table.publish(path := tmp_path / "delta")
    forge(path, "keys", element)
    replica = nt.Replica(tmp_path / "full")
    with fault:
        replica.apply(path)
    assert len(replica) == 0


@pytest.mark.parametrize("dtype", ["float32", "bool", {"a": "str", "b": "float16"}])
def test_their_files_are_too_new_for_the_first_release(dtype, tmp_path):
    table = nt.EmbeddingTable(dtype, 1)
    files = [nt.Index(dtype).to_bytes(), nt.HashTable(dtype, "int8").to_bytes(), table.to_bytes()]
    for name in ("full", "delta"):
        table.publish(tmp_path / name)
        files.append((tmp_path / name).read_bytes())
    assert {header_of(file)["__metadata__"]["version"] for file in files} == {"3"}
    assert header_of(nt.HashTable("int8", "float32").to_bytes())["__metadata__"]["version"] == "1"


def test_a_message_shows_the_key(tmp_path):
    table = nt.EmbeddingTable({"x": "float16", "on": "bool"}, 1)
    table.insert((1.5, True), [1e6])
    with pytest.raises(nt.InvalidArgumentError, match=r"the key \(1\.5, True\)"):
        table.publish(tmp_path / "full", dtype="float16")
