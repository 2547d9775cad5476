"""Record keys as tuples, and every form in which a caller may give them."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from hypothesis import strategies as st

from support.table_checks import TEXT

SHORT_AND_LONG = ["", "a", "ab", "a\0b", "é" * 9, "x" * 254, "x" * 255, "𝄞" * 70]
DAYS = [dt.date(1, 1, 1), dt.date(1969, 12, 31), dt.date(1970, 1, 1), dt.date(2024, 2, 29)]
ELEMENTS = {
    "str": SHORT_AND_LONG,
    "bytes": [b"", b"\x01", b"\xff", b"\x01\x01", b"\xff" * 300],
    "int8": [-128, -1, 0, 127],
    "uint16": [0, 255, 256, 2**16 - 1],
    "int32": [-(2**31), -129, 0, 128],
    "int64": [-(2**63), -1, 0, 1, 2**53 + 1, 2**63 - 1],
    "uint64": [0, 1, 2**63, 2**64 - 1],
    "datetime64[D]": DAYS,
    "datetime64[us]": [dt.datetime(1900, 1, 1), dt.datetime(2024, 1, 1, 0, 0, 0, 1)],
    "timedelta64[ms]": [dt.timedelta(0), dt.timedelta(days=-3, milliseconds=1)],
}
NAMES = ["store", "store.bytes", "dzień"]

key_dtypes = st.lists(st.sampled_from(list(ELEMENTS)), min_size=1, max_size=3).map(
    lambda dtypes: dict(zip(NAMES, dtypes, strict=False))
)


def batches(key_dtype, *, nulls):
    fields = [st.sampled_from(ELEMENTS[dtype] + [None] * nulls) for dtype in key_dtype.values()]
    return st.lists(st.tuples(*fields), max_size=12)


def as_tuples(keys):
    """The keys that a table gave back."""
    return list(zip(*(column.tolist() for column in keys.values()), strict=True))


def lists(fields, rows):
    """The columns in another order than the table's, with one more."""
    columns = {name: [row[rank] for row in rows] for rank, name in enumerate(fields)}
    return {"other": [0.5] * len(rows)} | dict(reversed(columns.items()))


def arrow(fields, rows):
    def kind(dtype):
        return {"str": pa.string(), "bytes": pa.binary()}.get(dtype) or pa.from_numpy_dtype(dtype)

    table = pa.table(
        {name: pa.array(lists(fields, rows)[name], kind(fields[name])) for name in [*fields][::-1]}
    )
    return table.append_column("other", pa.nulls(len(rows), pa.decimal128(9)))


def structs(fields, rows):
    """A row with a null field becomes a null struct, over fields that are not null."""
    filled = [ELEMENTS[dtype][0] for dtype in fields.values()]
    table = arrow(fields, [filled] * 3 + [filled if None in row else row for row in rows])
    mask = pa.array([False] * 3 + [None in row for row in rows])
    columns = [column.combine_chunks() for column in table.columns]
    return pa.StructArray.from_arrays(columns, table.column_names, mask=mask)[3:]


def encoded(fields, rows):
    table = arrow(fields, rows).drop_columns("other")
    return pa.table({name: table[name].dictionary_encode() for name in fields})


def frame(fields, rows):
    columns = lists(fields, rows)
    return pd.DataFrame({name: pd.Series(columns[name], dtype=object) for name in columns})


def structured(fields, rows):
    layout = [(name, "O" if dtype in ("str", "bytes") else dtype) for name, dtype in fields.items()]
    array = np.ma.zeros(len(rows), [("other", "f4"), *layout[::-1]])
    for rank, name in enumerate(fields):
        for position, row in enumerate(rows):
            array[name][position] = np.ma.masked if row[rank] is None else row[rank]
    return array if any(None in row for row in rows) else array.data


def arrays(fields, rows):
    columns = {name: structured(fields, rows)[name] for name in fields}
    is_text = {name: fields[name] == "str" and not np.ma.isMA(columns[name]) for name in fields}
    return {
        name: column.astype(TEXT) if is_text[name] else column for name, column in columns.items()
    }


def multi_index(fields, rows, order):
    """From codes, as pandas would take strings that differ after a NUL for one."""
    columns, levels, codes = lists(fields, rows), [], []
    for name in order:
        elements = ELEMENTS[fields[name]]
        is_numbers = "int" in fields[name]
        levels.append(pd.Index(elements, fields[name] if is_numbers else object))
        codes.append([-1 if item is None else elements.index(item) for item in columns[name]])
    return pd.MultiIndex(levels, codes, names=order, verify_integrity=False)


class Stream:
    """Any other library's table, which can be read only once."""

    def __init__(self, table):
        self.capsule = table.__arrow_c_stream__()

    def __arrow_c_stream__(self, requested_schema=None):
        return self.capsule


def chunked(table):
    return pa.concat_tables([table[:1], table[:0], table[1:]])


FORMS = {
    "list of tuples": lambda fields, rows: rows,
    "tuple of tuples": lambda fields, rows: tuple(rows),
    "list with None": lambda fields, rows: [None if None in row else row for row in rows],
    "list of dicts": lambda fields, rows: arrow(fields, rows).to_pylist(),
    "list of scalars": lambda fields, rows: list(structs(fields, rows)),
    "Series of tuples": lambda fields, rows: pd.Series(rows, dtype=object),
    "tuple of columns": lambda fields, rows: tuple(lists(fields, rows)[name] for name in fields),
    "dict of lists": lists,
    "dict of arrays": arrays,
    "structured array": structured,
    "pandas": frame,
    "pandas on Arrow": lambda *case: arrow(*case).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas structs": lambda *case: pd.Series(pd.arrays.ArrowExtensionArray(structs(*case))),
    "named MultiIndex": lambda fields, rows: multi_index(fields, rows, [*fields][::-1]),
    "unnamed MultiIndex": lambda fields, rows: multi_index(fields, rows, [*fields]).set_names(
        [None] * len(fields)
    ),
    "polars": lambda *case: pl.from_arrow(arrow(*case)),
    "polars structs": lambda *case: pl.Series(structs(*case)),
    "Arrow table": lambda *case: chunked(arrow(*case)),
    "Arrow batch": lambda *case: (
        pa.RecordBatch.from_pylist([], arrow(*case).schema)
        if not case[1]
        else arrow(*case).to_batches()[0]
    ),
    "Arrow dictionaries": encoded,
    "Arrow structs": structs,
    "Arrow chunked structs": lambda *case: pa.chunked_array(
        [structs(*case)[:1], structs(*case)[1:]]
    ),
    "another library's stream": lambda *case: Stream(chunked(arrow(*case))),
}
