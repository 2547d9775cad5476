"""Publishing and serving float16 and int8 rows."""

import itertools
import re

import numpy as np
import pytest

import ndtable as nt
from ndtable import _core
from support import quantized
from support.paths import TESTS
from support.quantized import LARGEST, as_dict, expected_rows, int8_row, rounded
from support.table_files import edit_header, header_of, overwrite, seal, tensors_of

each_dtype = pytest.mark.parametrize("dtype", ["float16", "int8"])


@pytest.fixture
def paths(tmp_path):
    return (tmp_path / f"{number}.safetensors" for number in itertools.count())


def table_of(vectors):
    table = nt.EmbeddingTable("int64", np.shape(vectors)[1])
    table.insert(np.arange(len(vectors)), vectors)
    return table


def served(model, path, dtype):
    assert model.publish(path, dtype=dtype) == 0
    return nt.Replica(path)


def follow(model, replica, path, dtype):
    place = model.publish(path, dtype=dtype)
    replica.apply(path)
    return place


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype == np.float32
    np.testing.assert_array_equal(actual.view("u4"), expected.view("u4"))


def pooled(vectors, weights):
    total = np.zeros_like(vectors[:, 0])
    for position in range(vectors.shape[1]):
        total += weights[:, position, None] * vectors[:, position]
    return total


@each_dtype
@pytest.mark.parametrize("dim", [1, 3, 8, 16, 29, 32, 64, 128, 131])
def test_lookups_in_the_file_and_in_deltas_equal_the_model_on_every_cpu(paths, dtype, dim):
    rng = np.random.default_rng(dim)
    table = table_of(rng.normal(size=(200, dim)))
    replica = served(table, next(paths), dtype)
    for place in range(1, 4):
        bags, weights = rng.integers(260, size=(150, 5)), rng.normal(size=(150, 5)).astype("f4")
        vectors = rounded(table[np.arange(260)], dtype)[bags]
        sums = pooled(vectors, np.ones_like(weights))
        try:
            for rank in range(3):
                _core.limit_vector_width(rank)
                assert_same_bits(replica[bags], vectors)
                assert_same_bits(replica.lookup(bags, pool="sum"), sums)
                assert_same_bits(replica.lookup(bags, pool="mean"), sums / np.float32(5))
                weighted = replica.lookup(bags, pool="sum", weights=weights)
                assert_same_bits(weighted, pooled(vectors, weights))
                assert as_dict(*replica.export()) == expected_rows(table, dtype)
        finally:
            _core.limit_vector_width(2)
        assert (replica.dim, len(replica)) == (dim, len(table))
        table.insert(rng.integers(250, size=140), rng.normal(size=(140, dim)))
        table.remove(rng.integers(250, size=20))
        assert follow(table, replica, next(paths), dtype) == place


@each_dtype
def test_large_batches_and_deltas_and_empty_ones(paths, dtype):
    table = nt.EmbeddingTable("int64", 8)
    replica = served(table, next(paths), dtype)
    assert replica[[1]].tolist() == [[0] * 8]
    assert replica.export()[1].shape == replica[np.zeros(0, "i8")].shape == (0, 8)
    assert replica.lookup([[], []], pool="mean").tolist() == [[0] * 8] * 2
    vectors, keys = np.random.default_rng(0).normal(size=(50, 8)), np.arange(40_000)
    table.insert(keys, vectors[keys % 50])
    assert [follow(table, replica, next(paths), dtype) for _ in range(2)] == [1, 2]
    expected = rounded(vectors, dtype)
    assert_same_bits(replica[keys], expected[keys % 50])
    assert_same_bits(replica.lookup([[7, None]])[0], np.stack([expected[7], np.zeros(8, "f4")]))
    keys, vectors = replica.export()
    assert_same_bits(vectors, expected[keys % 50])


@each_dtype
@pytest.mark.parametrize("pool", [None, {"tags": "mean"}])
@pytest.mark.parametrize("rows", [1, 70])
def test_a_collection_serves_what_one_of_rounded_vectors_gives(paths, dtype, pool, rows):
    rng, specs = np.random.default_rng(0), {"user": "int64", "tags": "str"}
    model, plain = (
        nt.EmbeddingCollection({**specs, "tags": nt.EmbeddingTable("str", 5)}, 16, pool=pool)
        for _ in range(2)
    )
    replica = served(model, next(paths), dtype)
    for full in False, True, False:
        for name, table in model.tables.items():
            keys, vectors = rng.permutation(30)[:20], rng.normal(size=(20, table.dim))
            table.insert(keys.astype(specs[name]), vectors)
            plain.tables[name].insert(keys.astype(specs[name]), rounded(vectors, dtype))
        model.publish(path := next(paths), full=full, dtype=dtype, arrays={"bias": [0.1]})
        replica.apply(path)
        tags = rng.integers(33, size=(rows, 3) if pool else rows).astype(str)
        batch = {"user": rng.integers(33, size=rows), "tags": tags}
        assert_same_bits(replica.lookup(batch), plain.lookup(batch))
        assert replica.arrays["bias"].tolist() == [0.1]


def test_every_float16_comes_back_and_ties_round_to_even(paths):
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.nextafter(np.float32(65520), 0))
    vectors = np.concatenate([halves, -halves, ties, -ties]).reshape(-1, 64)
    replica = served(table_of(vectors), next(paths), "float16")
    assert_same_bits(replica[np.arange(len(vectors))], rounded(vectors, "float16"))


def test_int8_is_finite_and_within_half_a_step_over_the_whole_range_of_float32(paths):
    edges = [0, 1e-45, 4e-43, 1e-38, 1, 1 + 2**-23, 1e31, LARGEST / 2, 3e38, LARGEST]
    edges = np.array(edges + [-edge for edge in edges[1:]], "f4").astype("f8")
    near = np.random.default_rng(0).uniform(-1, 1, 300) * LARGEST
    ends = [*itertools.product(edges, edges), *itertools.product(near, [-LARGEST, LARGEST])]
    vectors = np.array([np.linspace(*pair, 19).clip(-LARGEST, LARGEST) for pair in ends], "f4")
    replica, keys = served(table_of(vectors), next(paths), "int8"), np.arange(len(ends))
    found = replica[keys]
    assert np.isfinite(found).all()
    assert_same_bits(found, rounded(vectors, "int8"))
    assert np.array_equal(replica.lookup(keys[:, None], pool="sum"), found)
    exact = vectors.astype("f8")
    spread = np.ptp(exact, axis=1)
    slack = np.abs(exact).max(1) * 2**-21 + 2e-45
    assert (np.abs(found - exact).max(1) <= spread / 510 + slack).all()
    assert np.array_equal(found[spread == 0], vectors[spread == 0])


def test_the_file_holds_what_the_specification_says(paths):
    vectors = np.array([[0.5, -1, 3], [LARGEST, 0, -LARGEST]], "f4")
    table_of(vectors).publish(path := next(paths), dtype="int8")
    metadata = header_of(path.read_bytes())["__metadata__"]
    assert (metadata["version"], metadata["quantized"]) == ("3", "int8")
    assert (metadata["value_dtype"], metadata["value_shape"]) == ("uint8", "[11]")
    rows = b"".join(part.tobytes() for vector in vectors for part in int8_row(vector))
    assert tensors_of(path.read_bytes())["values"] == rows


@pytest.mark.parametrize(
    ("key_dtype", "key_shape", "keys", "shown"),
    [
        ("int8", (), [-7], "-7"),
        ("uint64", (), [2**64 - 1], str(2**64 - 1)),
        ("str", (), ["oak"], "'oak'"),
        ("str", (2,), [["oak", "elm"]], "('oak', 'elm')"),
        ("int32", (9,), [list(range(9))], "(0, 1, 2, 3, 4, 5, 6, 7, ...)"),
        ({"shop": "str", "sku": "int16"}, (), {"shop": ["a"], "sku": [-2]}, "('a', -2)"),
        ("datetime64[s]", (), np.array([5], "M8[s]"), "5 as datetime64[s]"),
    ],
)
def test_a_vector_that_float16_cannot_hold_is_named(tmp_path, key_dtype, key_shape, keys, shown):
    table = nt.EmbeddingTable(key_dtype, 2, key_shape=key_shape)
    table.insert(keys, [[1, -65520]])
    with pytest.raises(nt.InvalidArgumentError, match=f"float16 .* key {re.escape(shown)}, which"):
        table.publish(tmp_path / "file", dtype="float16")
    assert not list(tmp_path.iterdir())


def test_a_refused_vector_leaves_the_chain_as_it_was(paths):
    model = nt.EmbeddingCollection({"user": "int64", "item": "int64"}, 2)
    replica = served(model, first := next(paths), "float16")
    content = first.read_bytes()
    model.tables["user"].insert([1], [[1, 2]])
    model.tables["item"].insert([2], [[1e5, 0]])
    for path in first, (second := next(paths)):
        with pytest.raises(nt.InvalidArgumentError, match="key 2 in the feature 'item'"):
            model.publish(path, dtype="float16")
    assert first.read_bytes() == content
    assert not second.exists()
    model.tables["item"].insert([2], [[3, 4]])
    assert follow(model, replica, second, "float16") == 1
    assert replica.lookup({"user": [1], "item": [2]}).tolist() == [[1, 2, 3, 4]]


@each_dtype
def test_a_row_that_is_not_finite_is_refused(paths, dtype):
    table_of([[1, 2]]).save(path := next(paths))
    overwrite(path, "values", 0, np.float32("nan").tobytes())
    with pytest.raises(nt.InvalidArgumentError, match="key 0, which is not finite"):
        nt.load(path, verify=False).publish(next(paths), dtype=dtype)


def test_a_change_of_dtype_gives_a_full_file_that_the_replica_takes(paths):
    table = table_of([[0.1, 0.2, 0.7]])
    replica = served(table, next(paths), "float32")
    for dtype in "int8", "float16", "float32":
        assert follow(table, replica, next(paths), dtype) == 0
        table.insert([len(table)], [[0.3, 0.4, 0.9]])
        assert follow(table, replica, next(paths), np.dtype(dtype)) == 1
        assert as_dict(*replica.export()) == expected_rows(table, dtype)
    table.insert([0], [[1e5, 0, 0]])
    with pytest.raises(nt.InvalidArgumentError):
        table.publish(next(paths), dtype="float16")
    assert follow(table, replica, next(paths), "float32") == 2


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "int4", None, 8])
def test_other_dtypes_are_refused(paths, dtype):
    with pytest.raises(nt.DTypeError, match="'float32', 'float16' or 'int8'"):
        table_of([[1]]).publish(next(paths), dtype=dtype)


@each_dtype
def test_load_points_to_a_replica(paths, dtype):
    for model in table_of([[1, 2]]), nt.EmbeddingCollection({"user": "int64"}, 2):
        model.publish(path := next(paths), dtype=dtype)
        for load, mmap in itertools.product([nt.load, nt.HashTable.load], [False, True]):
            with pytest.raises(nt.DTypeError, match=f"published as {dtype}.*Replica"):
                load(path, mmap=mmap)


@each_dtype
def test_a_damaged_file_is_refused_and_leaves_the_replica(paths, dtype):
    table = table_of([[1, 2, 4]])
    replica = served(table, full := next(paths), dtype)
    before = replica[0].tolist()
    table.insert([0], [[5, 6, 8]])
    table.publish(delta := next(paths), dtype=dtype)

    def change(sealed=True, **changes):
        def edit(header):
            metadata = header["__metadata__"] | changes
            header["__metadata__"] = {key: text for key, text in metadata.items() if text}
            if sealed:
                seal(header)

        return lambda path: edit_header(path, edit)

    other = "int8" if dtype == "float16" else "float16"
    damages = [
        (lambda path: overwrite(path, "values", -1, b"\x55"), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "cut short"),
        (change(sealed=False, quantized=None), "checksum"),
        (change(quantized=other), "damaged: its values are not rows"),
        (change(value_shape="[0]"), "damaged: its (tensor )?values"),
        (change(quantized="int4"), "too new"),
    ]
    for source, (damage, cause) in itertools.product([full, delta], damages):
        (path := next(paths)).write_bytes(source.read_bytes())
        damage(path)
        with pytest.raises(nt.DataLossError, match=cause):
            replica.apply(path)
        assert replica[0].tolist() == before
    replica.apply(delta)
    assert as_dict(*replica.export()) == expected_rows(table, dtype)


@pytest.mark.parametrize("reserved", [0, 15_000])
def test_file_sizes(paths, reserved):
    table, sizes = table_of(np.ones((4000, 64))), {}
    table.reserve(reserved)
    for dtype in "float32", "float16", "int8":
        table.publish(path := next(paths), dtype=dtype)
        sizes[dtype] = path.stat().st_size
    assert sizes["float16"] <= 0.55 * sizes["float32"]
    assert sizes["int8"] <= 0.35 * sizes["float32"]


@pytest.mark.parametrize("name", quantized.NAMES)
def test_the_stored_samples_are_served(name):
    folder = TESTS / "stored" / "quantized_v3"
    replica = nt.Replica(folder / f"{name}-0.safetensors")
    for number, (_, dtype, tables) in enumerate(quantized.versions(name)):
        if number:
            replica.apply(folder / f"{name}-{number}.safetensors")
        for feature, table in tables.items():
            found = replica.export()[feature] if feature else replica.export()
            assert as_dict(*found) == expected_rows(table, dtype)
