"""`ShardedEmbeddingTable.publish`, with the shards in this process."""

import datetime

import numpy as np
import pytest

import ndtable as nt
from ndtable._util import atomic
from ndtable.distributed import ShardedEmbeddingTable, _publishing
from support.paths import TESTS
from support.quantized import as_dict, expected_rows, rounded

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.filterwarnings("error")]
DIM, SLICE_ROWS = 6, 16
NUMBERS = np.arange(300)
WORDS = [f"{'long ' * (number % 9)}{number}" for number in NUMBERS]


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(_publishing, "_SLICE_BYTES", SLICE_ROWS * DIM * 4)


def vectors_of(numbers):
    return ((np.asarray(numbers)[:, None] * np.arange(1, DIM + 1) % 1009 - 400) / 7).astype("f4")


def filled(key_dtype="int64", keys=NUMBERS, **options):
    table = ShardedEmbeddingTable(key_dtype, DIM, num_shards=3, **options)
    table.insert(keys, vectors_of(NUMBERS))
    return table


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    ("key_dtype", "key_shape", "keys"),
    [
        ("int64", (), NUMBERS),
        ("int16", (2,), np.stack([NUMBERS, -NUMBERS], 1)),
        ("str", (), WORDS),
        ("str", (2,), [[word, "x"] for word in WORDS]),
        ("bytes", (), [bytes(number) for number in range(300)]),
        ({"shop": "str", "sku": "int32"}, (), {"shop": WORDS, "sku": NUMBERS}),
        ({"day": "datetime64[D]", "n": "int64"}, (), {"day": NUMBERS.view("M8[D]"), "n": NUMBERS}),
    ],
)
def test_a_replica_maps_every_row_in_place(tmp_path, key_dtype, key_shape, keys, dtype):
    table = filled(key_dtype, keys, key_shape=key_shape)
    path = tmp_path / "full"
    assert table.publish(path, dtype=dtype) == 0
    replica = nt.Replica(path)
    assert len(replica) == 300
    assert np.array_equal(replica[keys], rounded(vectors_of(NUMBERS), dtype))
    assert list(tmp_path.iterdir()) == [path]
    if dtype == "float32":
        assert np.array_equal(nt.load(path)[keys], vectors_of(NUMBERS))


def test_long_slices_keep_keys_and_vectors_together(tmp_path, monkeypatch):
    monkeypatch.setattr(_publishing, "_SLICE_BYTES", 8 << 20)
    keys = np.random.default_rng(0).permutation(900_000) * 7919
    table = ShardedEmbeddingTable("int64", DIM, num_shards=2)
    table.insert(keys, vectors_of(keys))
    table.publish(tmp_path / "full")
    assert np.array_equal(nt.Replica(tmp_path / "full")[keys], vectors_of(keys))


def test_an_empty_table_and_the_zones_of_keys(tmp_path):
    table = ShardedEmbeddingTable("datetime64[s]", DIM, num_shards=3)
    zoned = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    table.insert([zoned], vectors_of([1]))
    table.remove([zoned])
    table.publish(tmp_path / "full", dtype="int8")
    replica = nt.Replica(tmp_path / "full")
    assert (len(replica), replica[zoned].tolist()) == (0, [0] * DIM)
    with pytest.raises(nt.DTypeError, match="naive"):
        replica[zoned.replace(tzinfo=None)]


def test_writes_between_slices_neither_repeat_nor_skip_a_key(tmp_path, monkeypatch):
    table, rng, removed, sizes = filled(), np.random.default_rng(0), set(), []
    row_slice = _publishing._core.row_slice

    def after_writes(*arguments):
        gone = rng.integers(400, size=6)
        table.remove(gone)  # which moves other rows
        removed.update(gone.tolist())
        back = [*gone[:3], *rng.integers(400, size=3)]
        table.insert(back, vectors_of(back))
        sizes.append(len(rows := row_slice(*arguments)))
        return rows

    monkeypatch.setattr(_publishing._core, "row_slice", after_writes)
    table.publish(tmp_path / "full")
    keys, vectors = nt.load(tmp_path / "full").export()  # which refuses a repeated key
    assert set(range(300)) - removed <= set(keys.tolist())
    assert set(range(300)) - set(keys.tolist())
    assert np.array_equal(vectors, vectors_of(keys))
    assert len(sizes) > 15
    assert max(sizes) < 1024 + SLICE_ROWS * (DIM * 4 + 8)


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_a_failure_leaves_the_old_file_and_no_other(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.setattr(atomic, "_open_unnamed", lambda *_: None)
    table = filled()
    table.publish(path := tmp_path / "full", dtype="float16")
    content = path.read_bytes()
    table.insert([299], [[1e5] * DIM])
    with pytest.raises(nt.InvalidArgumentError, match="key 299"):
        table.publish(path, dtype="float16")
    with pytest.raises(nt.DTypeError, match="'float16' or 'int8'"):
        table.publish(path, dtype="int16")
    with pytest.raises(FileNotFoundError) as caught:
        table.publish(absent := tmp_path / "absent" / "full")
    assert repr(str(absent)) in str(caught.value)
    table.close()
    with pytest.raises(nt.FailedPreconditionError, match="closed"):
        table.publish(path)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


def test_a_scratch_file_that_cannot_be_deleted_does_not_fail_the_publish(tmp_path, monkeypatch):
    def refuse(path):
        raise PermissionError(path)

    monkeypatch.setattr(atomic, "_open_unnamed", lambda *_: None)
    monkeypatch.setattr(atomic.os, "unlink", refuse)
    filled().publish(tmp_path / "full")
    assert np.array_equal(nt.Replica(tmp_path / "full").lookup(NUMBERS), vectors_of(NUMBERS))


def test_a_saved_table_stays_saved(tmp_path):
    table = filled()
    table.save(tmp_path / "checkpoint")
    state = table._get_state()
    table.publish(tmp_path / "full")
    assert np.array_equal(table._get_state(), state)


def test_the_stored_sample_is_served():
    replica = nt.Replica(TESTS / "stored" / "quantized_v3" / "sharded.safetensors")
    table = nt.EmbeddingTable("str", DIM)
    table.insert(WORDS[:20], vectors_of(NUMBERS[:20]))
    assert as_dict(*replica.export()) == expected_rows(table, "int8")
    assert replica.contains(WORDS[:21]).sum() == 20
