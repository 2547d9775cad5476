"""Random arrays of keys, of every dtype and layout, for the functions on arrays."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

INTEGERS = [f"{sign}int{size}" for sign in ("", "u") for size in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
TIMES = ["M8[ns]", "M8[D]", "m8[s]"]
ODD_TIMES = ["M8[M]", "m8[Y]", "M8[5s]", "m8[ps]"]
STRINGS = ["U", "S", "T", "O"]
KEY_DTYPES = [*INTEGERS, *FLOATS, "bool", *TIMES, *STRINGS]
NUMBERS = [*INTEGERS, *FLOATS, "bool", ml_dtypes.bfloat16]

WORDS = ["", "a", "b", "ab", "é", "\U0001f600", "\uffff", "a b", "\x7f"]
WORDS += [("x" * length + end) for length in (6, 7, 8, 13, 14, 40) for end in ("", "a", "b")]

# Around the sizes at which one kernel gives way to another, or a second thread joins.
SIZES = [1, 2, 15, 16, 17, 32, 33, 64, 65, 511, 512, 513, 2048, 2049, 4095, 4096, 8192, 8193]
SIZES += [32767, 32769, 65537, 131073, 2**18, 2**18 + 1]


def pool_of(dtype):
    """A few values of `dtype`, with its extremes."""
    if dtype in STRINGS:
        return np.array([word.encode() for word in WORDS] if dtype == "S" else WORDS, dtype)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "mM":
        return np.array([0, 1, 2, -1, 1000, -(2**63)]).view(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [
            0,
            1,
            2,
            3,
            -1,
            100,
            255,
            2**24 + 1,
            2**53,
            2**53 + 1,
            low,
            low + 1,
            high - 1,
            high,
        ]
        return np.array([edge for edge in edges if low <= edge <= high], dtype)
    edges = [0.0, -0.0, 1, 2, -1, 0.1, 255, 2**24, 2**53, 2**63, 2**64, -(2**63), 5e-324, 1e-45]
    with np.errstate(over="ignore"):
        return np.array([*edges, np.inf, -np.inf, np.nan, -np.nan], float).astype(dtype)


def laid_out(array, layout):
    if layout == "fortran":
        return array.copy("F")
    if layout == "reversed" and array.ndim:
        return array[::-1].copy()[::-1]
    if layout == "strided":
        return np.stack([array, array], axis=-1)[..., 0]
    if layout == "swapped" and array.dtype.kind not in "OTV":
        return array.astype(array.dtype.newbyteorder())
    if layout == "unaligned" and array.dtype.kind not in "OT" and array.size:
        return np.frombuffer(b"?" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
    return array


LAYOUTS = ["plain", "fortran", "reversed", "strided", "swapped", "unaligned"]
SHAPES = st.lists(st.integers(0, 6), max_size=3).map(tuple) | st.tuples(st.integers(0, 90))
VECTORS = st.tuples(st.integers(0, 40))


@st.composite
def arrays(draw, dtypes=KEY_DTYPES, shapes=SHAPES):
    pool, shape = pool_of(draw(st.sampled_from(dtypes))), draw(shapes)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    pool = rng.permutation(pool)[: draw(st.integers(1, len(pool)))]
    array = pool[rng.integers(len(pool), size=int(np.prod(shape)))].reshape(shape)
    return laid_out(array, draw(st.sampled_from(LAYOUTS)))


def _wide(rng, size):
    return rng.integers(-(2**63), 2**63, size)


def _with_outliers(rng, size):
    keys = rng.integers(2**20, size=size)
    keys[rng.integers(size, size=2)] = -(2**63), 2**63 - 1
    return keys


def _misleading(rng, size):
    """Nearly any sample sees one key, and the rest all differ."""
    return np.where(rng.random(size) < 0.9, 7, _wide(rng, size))


def _colliding(rng, size):
    """Their products with the usual multiplier agree in the high bits."""
    return rng.permutation(size).astype(np.uint64) * np.uint64(pow(0x9E3779B97F4A7C15, -1, 2**64))


def _floats(rng, size):
    keys = rng.standard_normal(size)
    keys[rng.integers(size, size=8)] = [0.0, -0.0, -0.0, 0.0, np.nan, -np.nan, np.inf, -np.inf]
    return keys


KINDS = {
    "distinct": _wide,
    "distinct int32": lambda rng, size: _wide(rng, size).astype(np.int32),
    "few": lambda rng, size: _wide(rng, 50)[rng.integers(50, size=size)],
    "half": lambda rng, size: _wide(rng, size)[rng.integers(size, size=size)],
    "dense": lambda rng, size: rng.integers(-40, 40, size),
    "as wide as long": lambda rng, size: rng.integers(size, size=size),
    "a little wider": lambda rng, size: rng.integers(size + size // 8, size=size),
    "twice as wide": lambda rng, size: rng.integers(2 * size + 1, size=size),
    "bytes": lambda rng, size: rng.integers(256, size=size, dtype=np.uint8),
    "runs": lambda rng, size: np.repeat(rng.integers(99, size=size // 9 + 1), 9)[:size],
    "sparse runs": lambda rng, size: np.repeat(_wide(rng, size // 9 + 1), 9)[:size],
    "outliers": _with_outliers,
    "misleading": _misleading,
    "colliding": _colliding,
    "floats": _floats,
    "float32": lambda rng, size: _floats(rng, size).astype(np.float32),
    "few floats": lambda rng, size: _floats(rng, size).round(),
}


def assert_same(got, expected):
    """Equal in type, dtype, shape and value. The two zeros differ, and NaN equals NaN."""
    assert type(got) is type(expected)
    if isinstance(expected, tuple):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
        return
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.names or got.dtype.kind in "OT":
        assert repr(got.tolist()) == repr(expected.tolist())
        return
    np.testing.assert_array_equal(got, expected)
    if got.dtype.kind == "f":
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(expected[expected == 0]))
