"""Replays what TensorFlow did, as recorded in `tensorflow_cases/`."""

import json
import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ndtable as nt
from ndtable import lookup

CASES = {
    path.stem: [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    for path in Path(__file__).parent.glob("*.jsonl")
}
ERRORS = {"FailedPreconditionError": nt.FailedPreconditionError, "TypeError": nt.DTypeError}
SHARED_MESSAGE = re.compile("Expected shape|Input key shape|Input shapes do not match")


def storage(dtype):
    special = {"string": object, "bfloat16": ml_dtypes.bfloat16}
    return np.dtype(special.get(dtype, dtype.removeprefix("q")))


def decode(field):
    """A recorded tensor as an array, and a dtype as ndtable names it. Arrays pass through."""
    if not isinstance(field, dict):
        return "bytes" if isinstance(field, str) and field == "string" else field
    dtype = storage(field["dtype"])
    if field["dtype"] == "string":
        flat = np.array([bytes.fromhex(item) for item in field["hex"]], object)
    elif "hex" in field:
        flat = np.frombuffer(bytes.fromhex(field["hex"]), dtype)
    else:
        flat = np.array(field["data"], dtype)
    return flat.reshape(field["shape"])


def bits(array):
    """The dtype, shape and exact contents."""
    array = np.array(array, object) if isinstance(array, bytes) else np.asarray(array)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def entries(keys, values):
    """The dtypes and trailing shapes of an export, and its rows in a fixed order."""
    rows = [(bits(keys[i : i + 1])[2], bits(values[i : i + 1])[2]) for i in range(len(keys))]
    return keys.dtype, keys.shape[1:], values.dtype, values.shape[1:], len(values), sorted(rows)


def is_error(want):
    return isinstance(want, dict) and "error" in want


def assert_refused(call, want):
    with pytest.raises(ERRORS.get(want["error"], nt.InvalidArgumentError)) as caught:
        call()
    if SHARED_MESSAGE.match(want["message"]):
        assert str(caught.value) == want["message"]


def check(call, want):
    if is_error(want):
        assert_refused(call, want)
    else:
        assert bits(call()) == bits(decode(want))


def i64(values):
    return np.array(values, np.int64)


def strings(*values):
    return np.array(values, object)


def pairs(keys, values):
    return {"keys": keys, "values": values}


def diff(out, idx):
    return {"out": out, "idx": np.int32(idx)}


def ramp(dtype, count):
    return np.frombuffer(bytes(range(1, count + 1)), dtype)


REFUSED = {"error": "InvalidArgumentError", "message": ""}
WRONG_DTYPE = {"error": "TypeError", "message": ""}
TREES = strings(b"oak", b"elm", b"fir")
NO_KERNEL = {
    "mutable": "int32_to_bool int32_to_int64 int32_to_string int64_to_bool string_to_string "
    "int64_to_float16 int64_to_uint8 uint64_to_int64",
    "dense": "int32_to_bool int32_to_int64 int32_to_string int64_to_string string_to_string",
    "static": "int32_to_bool int32_to_int64 int64_to_bool",
}

# Where ndtable answers otherwise, its answer. For a table that is a list with a result for each
# step; it is empty where TensorFlow refused to make the table, which must then work.
OURS = {
    "tables": {
        **{
            f"{kind}/unsupported_{pair}": []
            for kind, names in NO_KERNEL.items()
            for pair in names.split()
        },
        "mutable/unsupported_float32_to_int64": WRONG_DTYPE,
        "mutable/error_matrix_value": [],
        "dense/error_matrix_value": [],
        "dense/error_matrix_key": [],
        "dense/error_import_of_compact_rows": [REFUSED, 0],  # our message blames the keys first
        "dense/overwrite_past_tombstone": [
            *[None, None, None, 1, pairs(i64([[11]]), i64([[111]]))],
            *[None, i64([0]), 0],
        ],
        "dense/growth_after_overwrite_past_tombstone": [
            *[None, None, None, i64([111])],
            *[None, i64([111])],
        ],
        "dense/all_buckets_tombstones": [*[None] * 8, 0, i64([0]), None],
        "dense/failed_batch_half_applied": [REFUSED, i64([0, 0, 0]), REFUSED, i64([0, 0, 0])],
        "dense/rank_2_batch_refused": [None, i64([[0, 1], [2, 3]]), None, i64([[], []])],
        "dense/rank_3_vector_keys_refused": [i64([[0, 0], [0, 0]])],
        "dense/single_vector_key_refused": [None, i64(5)],
        "dense/per_key_default_ignored": [i64([7, 8, 9])],
        "dense/import_trusts_row_positions": [None, 1, i64([20])],
        "static/error_vector_default": [],
        "static/import_of_equal_size_ignored": [None, np.float32([0.5, 1.5, 2.5])],
        "static/no_entries": [],
        "static/nan_duplicates_conflict": [],
        "static/per_key_default_ignored": [np.float32([7, 8, 0.5])],
        "vocabulary/no_entries": [],
        "vocabulary/id_minus_one_is_a_miss": [i64([-1, -2, 0])],
        "vocabulary/ids_overlap_buckets": REFUSED,
    },
    "list_diff": {
        **{
            f"{zero}_in_y_{dtype}": diff(np.ones(1, storage(dtype)), [2])
            for zero in ("zero", "negative_zero")
            for dtype in ("float16", "bfloat16")
        },
        "subnormal_against_zero_float32": diff(np.float32([1e-45]), [0]),
        "subnormal_against_zero_float64": diff(np.float64([5e-324]), [0]),
        "error_int32_against_int64": diff(np.int32([]), []),
        "unsupported_bool": diff(np.array([False]), [1]),
        "unsupported_complex64": WRONG_DTYPE,
        "unsupported_complex128": WRONG_DTYPE,
    },
    "hash_bucket": {"error_integer_input": nt.hash_bucket(["1"], 10)},
    "decode_raw": {
        "bool_other_bytes": np.array([False, True, True, True, True]),
        "unsupported_uint32": ramp("uint32", 32),
        "unsupported_uint64": ramp("uint64", 32),
        "unsupported_fixed_length_float16": ramp("float16", 16),
        "unsupported_fixed_length_bool": np.ones(16, bool),
        "unsupported_fixed_length_complex64": ramp("complex64", 16),
        "unsupported_fixed_length_complex128": ramp("complex128", 16),
    },
    "tensor_proto": {
        "surplus_values_dropped": REFUSED,
        "values_in_wrong_field": REFUSED,
        "empty_shape_with_content": REFUSED,
        "complex_odd_component_count": REFUSED,
        **{
            f"int_val_out_of_range_{dtype}": REFUSED
            for dtype in ("int8", "uint8", "int16", "uint16", "qint8")
        },
        "half_val_out_of_range": REFUSED,
        "unknown_rank_is_scalar": REFUSED,
    },
    "vocab_file": {
        "error_blank_line_last": pairs(TREES[:2], i64([0, 1])),
        # These three hold a blank line, and use no line numbers.
        "random/26": pairs(
            strings(b"ya", b"tmjx", b"ww#", b"dy#", b"ruz", b"yhrsy's"),
            i64([11, 67, 61, 60, -22, 2]),
        ),
        "random/59": pairs(
            strings(b"my", b"p", b"mu", "mü".encode(), b"zbq"),
            np.float32([-5.1486125, -154.89877, -131.75, -59.138805, -91.89292]),
        ),
        "random/83": pairs(
            strings(b"yhj#", b"i", "gyzqtbü".encode(), b"d", b"zbpn", b"aj#"),
            strings(b"dcrqpq#", "urrhukü".encode(), b"fwf's", b"l#", b"dteu", b"syehv#"),
        ),
        "empty_file": pairs(strings(), i64([])),
        "bom": pairs(TREES[:2], i64([0, 1])),
        "number_float32_hex": REFUSED,
        "number_ends_at_nul": REFUSED,
        "offset_skips_int64_column": pairs(TREES, i64([110, 80, 130])),
        "offset_shifts_int32_column": pairs(TREES, np.int32([110, 80, 130])),
        "offset_shifts_line_number_keys": pairs(i64([0, 1, 2]), TREES),
        "offset_shifts_int32_keys": pairs(np.int32([10, -20, 30]), TREES),
    },
}


def each_case_of(family):
    ours = OURS.get(family, {})
    return pytest.mark.parametrize(
        ("case", "want"),
        [
            pytest.param(case, ours.get(case["name"], case.get("want")), id=case["name"])
            for case in CASES[family]
        ],
    )


def test_every_case_is_here_and_every_quirk_has_our_answer():
    assert sum(map(len, CASES.values())) == 1449
    for family, cases in CASES.items():
        quirks = {case["name"] for case in cases if "quirk" in case}
        assert quirks <= set(OURS.get(family, {})) <= {case["name"] for case in cases}


def make_table(case):
    args = {name: decode(value) for name, value in case["args"].items()}
    cls = getattr(lookup, case["table"])
    if not case["table"].startswith("Static"):
        return cls(**args)
    source = [args.pop(name, None) for name in ("keys", "values", "key_dtype", "value_dtype")]
    return cls(None if source[0] is None else lookup.KeyValueTensorInitializer(*source), **args)


def check_step(table, args, step, want):
    if step["op"] == "import" and isinstance(table, lookup.StaticHashTable):
        assert not hasattr(table, "import_values")
        return
    method = getattr(table, "import_values" if step["op"] == "import" else step["op"])
    inputs = [decode(step[name]) for name in ("keys", "values", "default") if name in step]
    if is_error(want):
        assert_refused(lambda: method(*inputs), want)
    elif step["op"] == "lookup":
        check(lambda: method(*inputs), want)
    elif step["op"] == "export":
        keys, values = decode(want["keys"]), decode(want["values"])
        if isinstance(table, lookup.DenseHashTable):
            reserved = [
                decode(args[name]).ravel().tolist() for name in ("empty_key", "deleted_key")
            ]
            live = np.array([key not in reserved for key in keys.tolist()], bool)
            keys, values = keys[live], values[live]
        assert entries(*method()) == entries(keys, values)
    else:
        assert method(*inputs) == want


def check_that_it_works(table, args):
    """For a table that TensorFlow would not make, so that no steps are recorded."""
    if "keys" in args:
        keys, values = decode(args["keys"]), decode(args["values"])
    else:
        is_string = args["key_dtype"] == "string"
        keys = np.full((1, *table.key_shape), b"k" if is_string else 5, storage(args["key_dtype"]))
        assert bits(table.lookup(keys)) == bits(decode(args["default_value"])[None])
        value = b"v" if args["value_dtype"] == "string" else int(args["value_dtype"] != "bool")
        values = np.full((1, *table.value_shape), value, storage(args["value_dtype"]))
        table.insert(keys, values)
    assert bits(table.lookup(keys)) == bits(values)
    distinct = set(map(tuple, keys.reshape(-1, math.prod(table.key_shape)).tolist()))
    assert table.size() == len(distinct) + args.get("num_oov_buckets", 0)


@each_case_of("tables")
def test_tables(case, want):
    if is_error(want):
        assert_refused(lambda: make_table(case), want)
    elif "want" in case:
        check_that_it_works(make_table(case), case["args"])
    else:
        table, steps = make_table(case), case["steps"]
        for step, result in zip(steps, want or [step["want"] for step in steps], strict=True):
            check_step(table, case["args"], step, result)


@each_case_of("vocab_file")
def test_vocab_file(case, want, tmp_path):
    path = tmp_path / "vocab.txt"
    path.write_bytes(bytes.fromhex(case["file_hex"]))
    args = {name: decode(value) for name, value in case["args"].items()}
    default = b"" if args["value_dtype"] == "bytes" else np.zeros((), args["value_dtype"])

    def export(**options):
        init = lookup.TextFileInitializer(path, **args, **options)
        return lookup.StaticHashTable(init, default).export()

    as_tensorflow = {"quoted": False, "ragged": True}
    if is_error(want):
        assert_refused(lambda: export(**as_tensorflow), want)
        return
    wanted = entries(decode(want["keys"]), decode(want["values"]))
    assert entries(*export(**as_tensorflow)) == wanted
    try:
        assert entries(*export()) == wanted
    except nt.InvalidArgumentError as error:
        assert re.search("quoted=|ragged=", str(error))


@each_case_of("list_diff")
def test_list_diff(case, want):
    def call():
        return nt.list_diff(decode(case["x"]), decode(case["y"]), case["out_idx"])

    if is_error(want):
        assert_refused(call, want)
    else:
        assert list(map(bits, call())) == [bits(decode(want[name])) for name in ("out", "idx")]


@each_case_of("string_join")
def test_string_join(case, want):
    inputs, separator = list(map(decode, case["inputs"])), decode(case["separator"]).item()
    check(lambda: nt.string_join(inputs, separator), want)


@each_case_of("hash_bucket")
def test_hash_bucket(case, want):
    check(lambda: nt.hash_bucket(decode(case["input"]), case["num_buckets"]), want)


@each_case_of("decode_raw")
def test_decode_raw(case, want):
    options = {name: case[name] for name in ("little_endian", "fixed_length")}
    check(lambda: nt.decode_raw(decode(case["input"]), case["out_type"], **options), want)


@each_case_of("tensor_proto")
def test_tensor_proto(case, want):
    proto = bytes.fromhex(case["proto"])
    check(lambda: nt.parse_tensor(proto), want)
    if case.get("canonical"):
        assert nt.serialize_tensor(decode(want)) == proto
