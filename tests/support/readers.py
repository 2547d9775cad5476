"""Every call that reads a tensor, for tests of what each must do with one input."""

import ndtable as nt
from ndtable import lookup


def readers(dtype):
    """By name, calls that take a column of `dtype`."""
    table, index = nt.HashTable("int64", dtype), nt.Index(dtype)
    pool = nt.ConstantPool([nt.TypeShape(dtype, [], batch_input=True), nt.TypeShape(dtype, [1])])
    row, zero = pool.batch_input(0, 0), table.default
    calls = {
        "lookup": index.lookup,
        "add": index.add,
        "remove": index.remove,
        "item of a list": lambda column: index.lookup([column]),
        "values": lambda column: table.insert([1], column),
        "default": lambda column: table.lookup([1], column),
        "from_arrays": lambda column: nt.HashTable.from_arrays(column, [1]),
        "list_diff x": lambda column: nt.list_diff(column, []),
        "list_diff y": lambda column: nt.list_diff([zero], column),
        "serialize_tensor": nt.serialize_tensor,
        "constant": lambda column: pool.make_constant(1, column),
        "batch": lambda column: pool.gather([row], column),
        "initializer": lambda column: lookup.KeyValueTensorInitializer(column, [1]),
        "lookup class": lookup.MutableHashTable(dtype, "int64", 0).lookup,
    }
    if dtype == "int64":
        return calls | {"ids": index.keys_at}
    return calls | {
        "string_join": lambda column: nt.string_join([column], null=""),
        "hash_bucket": lambda column: nt.hash_bucket(column, 2),
        "decode_raw": lambda column: nt.decode_raw(column, "uint8"),
    }


def outcomes(column, dtype):
    """What each of the readers raises, as its class and its text."""
    found = {}
    for name, call in readers(dtype).items():
        try:
            call(column)
            found[name] = "no error"
        except Exception as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


def assert_all_start(found, start):
    assert {name: text for name, text in found.items() if not text.startswith(start)} == {}
