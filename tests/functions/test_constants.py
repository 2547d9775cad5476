import copy
import dataclasses
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ndtable as nt

FIXED_SIZE = [
    *[f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)],
    *["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"],
    *["qint8", "quint8", "qint16", "quint16", "qint32"],
]
TRIPLE = nt.TypeShape("float32", [3])
ROW = nt.TypeShape("int32", [2], batch_input=True)
WORDS = nt.TypeShape("str", [2])


@pytest.fixture
def pool():
    return nt.ConstantPool([TRIPLE, ROW, WORDS])


@pytest.mark.parametrize("name", FIXED_SIZE)
@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
def test_every_fixed_size_type(name, shape):
    dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name.removeprefix("q"))
    value = np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    pool = nt.ConstantPool([nt.TypeShape(name, shape)])
    assert pool.make_constant_serialized(0, value.tobytes()) == 0
    assert pool.make_constant(0, value) == 1
    for both in (pool.gather([1, 0]), pool.stack(0), pickle.loads(pickle.dumps(pool)).stack(0)):
        assert (both.dtype, both.shape, both.tobytes()) == (dtype, (2, *shape), value.tobytes() * 2)


def test_any_non_zero_byte_is_a_proper_true():
    pool = nt.ConstantPool([nt.TypeShape("bool", [3])])
    assert pool.gather(pool.make_constant_serialized(0, b"\0\2\xff")).tobytes() == b"\0\1\1"


def test_type_shapes_are_frozen_values():
    assert {TRIPLE: 1}[nt.TypeShape(np.float32, (3,))] == 1
    assert {WORDS: 1}[pickle.loads(pickle.dumps(WORDS))] == 1
    others = [nt.TypeShape("float32", [3], "tag"), nt.TypeShape("float32", [3], batch_input=True)]
    assert len({TRIPLE, *others, WORDS, nt.TypeShape("bytes", [2])}) == 5
    with pytest.raises(dataclasses.FrozenInstanceError):
        TRIPLE.tag = "x"


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: nt.TypeShape(object, []), nt.DTypeError),
        (lambda: nt.TypeShape("datetime64[s]", []), nt.DTypeError),
        (lambda: nt.TypeShape("resource", []), nt.DTypeError),
        (lambda: nt.TypeShape("int8", [], 7), nt.DTypeError),
        (lambda: nt.TypeShape("int8", [-1]), nt.InvalidArgumentError),
        (lambda: nt.ConstantPool([TRIPLE, TRIPLE]), nt.InvalidArgumentError),
        (lambda: nt.ConstantPool(TRIPLE), nt.DTypeError),
        (lambda: nt.ConstantPool(["int8"]), nt.DTypeError),
        (lambda: nt.ConstantPool([nt.TypeShape("int8", [2**40, 2**40])]), nt.Error),
    ],
)
def test_bad_type_shapes(make, error):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize(
    ("ts", "size", "message"),
    [
        (7, 10, "Invalid TypeShape ID: 7"),
        (-1, 12, "Invalid TypeShape ID: -1"),
        (TRIPLE, 10, "Invalid serialized tensor passed in; has 10 bytes, expected: 12"),
        (ROW, 10, "Invalid serialized tensor passed in; has 10 bytes, expected: 8"),
        (ROW, 8, "Cannot create a constant for a TypeShape 1 which is in batch mode."),
    ],
)
def test_the_checks_on_serialized_constants_in_order(pool, ts, size, message):
    with pytest.raises(nt.InvalidArgumentError) as caught:
        pool.make_constant_serialized(ts, bytes(size))
    assert str(caught.value) == message
    assert pool.make_constant(TRIPLE, [1, 2, 3]) == 0


@pytest.mark.parametrize(
    ("method", "args", "error"),
    [
        ("make_constant_serialized", (WORDS, b""), nt.DTypeError),
        ("make_constant_serialized", (TRIPLE, "x" * 12), nt.DTypeError),
        ("make_constant", (TRIPLE, 1.0), nt.InvalidArgumentError),
        ("make_constant", (TRIPLE, [[1, 2, 3]]), nt.InvalidArgumentError),
        ("make_constant", (TRIPLE, [1, 2, 1e60]), nt.InvalidArgumentError),
        ("make_constant", (TRIPLE, ["1", "2", "3"]), nt.DTypeError),
        ("make_constant", (WORDS, ["a", None]), nt.InvalidArgumentError),
        ("make_constant", (WORDS, [b"a", b"\xff"]), nt.InvalidArgumentError),
        ("make_constant", (nt.TypeShape("int8", []), 1), nt.InvalidArgumentError),
        ("batch_input", (TRIPLE, 0), nt.InvalidArgumentError),
        ("batch_input", (ROW, -1), nt.InvalidArgumentError),
        ("stack", (3,), nt.InvalidArgumentError),
    ],
)
def test_a_refused_call_uses_no_id(pool, method, args, error):
    with pytest.raises(error):
        getattr(pool, method)(*args)
    assert len(pool) == 0
    assert pool.make_constant(WORDS, ["a", "b"]) == 0
    assert pool.stack(WORDS).tolist() == [["a", "b"]]


@given(st.lists(st.tuples(st.sampled_from([TRIPLE, ROW, WORDS]), st.integers(0, 3))))
def test_ids_count_over_the_whole_pool(calls):
    pool, batch = nt.ConstantPool([TRIPLE, ROW, WORDS]), np.arange(8).reshape(4, 2)
    made = {TRIPLE: {}, ROW: {}, WORDS: {}}
    for id_, (ts, n) in enumerate(calls):
        value = {TRIPLE: [n, 0.5, id_], ROW: [2 * n, 2 * n + 1], WORDS: ["é\0" * 9 * n, ""]}[ts]
        assert (pool.batch_input(ts, n) if ts is ROW else pool.make_constant(ts, value)) == id_
        made[ts][id_] = value
    for same in (pool, pickle.loads(pickle.dumps(pool, 5)), copy.deepcopy(pool)):
        assert (len(same), same.type_shapes) == (len(calls), (TRIPLE, ROW, WORDS))
        for ts, values in made.items():
            assert same.gather(list(values)[::-1], batch).tolist() == list(values.values())[::-1]
            assert same.stack(ts).tolist() == ([] if ts is ROW else list(values.values()))
        assert same.batch_input(ROW, 0) == len(calls)
        pool.clear()
        if same is pool:
            assert (len(pool), pool.stack(TRIPLE).shape) == (0, (0, 3))
            assert pool.make_constant(0, [1, 2, 3]) == 0


def test_gather_keeps_the_shape_of_its_ids_and_shares_no_memory(pool):
    value = np.float32([1, 2, 3])
    first = pool.make_constant(TRIPLE, value)
    value[:] = pool.gather(first)[:] = pool.stack(TRIPLE)[:] = 0
    assert pool.gather([[first], [first]]).tolist() == [[[1, 2, 3]], [[1, 2, 3]]]


@pytest.mark.parametrize(
    ("ids", "batch"),
    [
        ([0, 1], [[1, 2]] * 3),
        ([2], None),
        ([0, -1], None),
        ([0, 2**70], None),
        ([0, None], None),
        ([0.0], None),
        ([1], None),
        ([1], [[1, 2]] * 2),
        ([1], [[1, 2, 3]] * 3),
        ([1], [[1.5, 2]] * 3),
        ([1], 5),
        ([1], []),
    ],
)
def test_bad_gathers(pool, ids, batch):
    pool.make_constant(TRIPLE, [1, 2, 3])
    pool.batch_input(ROW, 2)
    with pytest.raises(nt.InvalidArgumentError):
        pool.gather(ids, batch)
