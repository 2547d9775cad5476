"""Times as keys and as values."""

import datetime as dt
import pickle
import zoneinfo

import numpy as np
import pandas as pd
import pendulum
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ndtable as nt
from support.table_checks import assert_same, raises

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9}
NANOSECONDS |= {"h": 3600 * 10**9, "D": 86400 * 10**9}
FRAME_UNITS = ["s", "ms", "us", "ns"]
NAT = -(2**63)
ZONE = dt.timezone(dt.timedelta(hours=5, minutes=45))


def zoned(times):
    column = pd.Series(times)
    return column.dt.tz_localize("UTC").dt.tz_convert(ZONE) if times.dtype.kind == "M" else column


def aware(time):
    is_instant = isinstance(time, dt.datetime)
    return time.replace(tzinfo=dt.UTC).astimezone(ZONE) if is_instant else time


# Each makes its form of an array, in one of some units.
FORMS = {
    "array": (np.asarray, NANOSECONDS),
    "array swapped": (lambda times: times.astype(times.dtype.newbyteorder()), NANOSECONDS),
    "array masked": (lambda times: np.ma.array(times, mask=np.isnat(times)), NANOSECONDS),
    "list of scalars": (list, NANOSECONDS),
    "list of arrays": (lambda times: [np.asarray(time) for time in times], NANOSECONDS),
    "datetime": (np.ndarray.tolist, ["D", "s", "us"]),
    "datetime with a zone": (lambda times: list(map(aware, times.tolist())), ["s", "us"]),
    "pandas": (pd.Series, FRAME_UNITS),
    "pandas index": (pd.Index, FRAME_UNITS),
    "pandas with a zone": (zoned, FRAME_UNITS),
    "pandas scalars": (lambda times: list(zoned(times)), FRAME_UNITS),
    "pandas objects": (lambda times: zoned(times).astype(object), FRAME_UNITS),
    "pandas categorical": (lambda times: zoned(times).astype("category"), FRAME_UNITS),
    "pyarrow": (pa.array, FRAME_UNITS),
    "pyarrow with a zone": (lambda times: pa.array(zoned(times)), FRAME_UNITS),
    "pyarrow scalars": (lambda times: list(pa.array(times)), FRAME_UNITS),
    "pyarrow dictionary": (lambda times: pa.array(times).dictionary_encode(), FRAME_UNITS),
    "polars": (pl.Series, ["ms", "us", "ns"]),
}
DATE_FORMS = {
    "date32": lambda days: pa.chunked_array([pa.array(days)[:1], pa.array(days)[1:]]),
    "date64": lambda days: pa.array(days).cast(pa.date64()),
    "polars": pl.Series,
    "pandas": lambda days: pd.Series(days.tolist(), dtype=object),
}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=30)
@given(kind=st.sampled_from("Mm"), unit=st.sampled_from(list(NANOSECONDS)), data=st.data())
def test_a_table_is_a_dict_of_instants(form, kind, unit, data):
    build, units = FORMS[form]
    index, model = nt.Index(f"{kind}8[{unit}]"), {}
    for _ in range(3):
        own = data.draw(st.sampled_from(list(units)))
        day = NANOSECONDS["D"] // NANOSECONDS[own]
        counts = data.draw(st.lists(st.sampled_from([0, 1, -1, 60, 1000, day, -day, 9 * day, NAT])))
        given_as = np.array(counts, np.int64).view(f"{kind}8[{own}]")
        times = [None if count == NAT else count * NANOSECONDS[own] for count in counts]
        assert index[build(given_as)].tolist() == [model.get(time, -1) for time in times]

        fits = np.array([time is None or time % NANOSECONDS[unit] == 0 for time in times], bool)
        if not fits.all():
            with pytest.raises(nt.InvalidArgumentError, match=f"position {fits.argmin()} does not"):
                index.add(build(given_as), null_id=-1)
        times = [time for time, fit in zip(times, fits, strict=True) if fit]
        ids = [-1 if time is None else model.setdefault(time, len(model)) for time in times]
        assert index.add(build(given_as[fits]), null_id=-1).tolist() == ids
    assert_same(index.export()[0], np.array(list(model), f"{kind}8[ns]").astype(index.key_dtype))


@pytest.mark.parametrize("form", DATE_FORMS)
@pytest.mark.parametrize("unit", ["D", "ns"])
def test_dates(form, unit):
    days, index = np.array([-1, NAT, 19782, -1], "M8[D]"), nt.Index(f"M8[{unit}]")
    assert index.add(DATE_FORMS[form](days), null_id=-1).tolist() == [0, -1, 1, 0]
    assert index[days].tolist() == [0, -1, 1, 0]


@pytest.mark.parametrize("form", [np.asarray, list])
@pytest.mark.parametrize("unit", ["Y", "M", "3M", "W", "15m", "7h"])
def test_numpy_s_other_units(form, unit):
    times = np.arange(-2500, 2500).astype(f"M8[{unit}]")
    index = nt.Index.from_keys(times.astype("M8[m]"))
    assert index[form(times)].tolist() == list(range(5000))


@pytest.mark.parametrize("form", [np.asarray, list])
def test_times_that_overflow_or_are_too_fine(form):
    index = nt.Index.from_keys(np.array([0, 1], "M8[ns]"))
    assert index[form(np.array([1000, 1001], "M8[ps]"))].tolist() == [1, -1]
    for unit in ("Y", "D", "s"):
        far = form(np.array([0, 2**62], f"M8[{unit}]"))  # which would wrap around to 0
        assert index[far].tolist() == [0, -1]
        with raises(nt.InvalidArgumentError, "Key at position 1 does not fit datetime64[ns]"):
            index.add(far)


def test_the_ends_of_python_s_times():
    assert nt.Index("m8[D]").add([dt.timedelta.min, dt.timedelta(999_999_999)]).tolist() == [0, 1]
    ends = [dt.datetime.max.replace(tzinfo=dt.UTC), dt.datetime.min.replace(tzinfo=ZONE)]
    index = nt.Index.from_keys(ends)
    assert index.keys_at([0, 1]).astype(str).tolist() == [
        "9999-12-31T23:59:59.999999",
        "0000-12-31T18:15:00.000000",
    ]


def test_the_repeated_hour_of_a_zone():
    if "Europe/Oslo" not in zoneinfo.available_timezones():
        pytest.skip("there is no database of zones")
    first = dt.datetime(2024, 10, 27, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo"))
    index = nt.Index.from_keys([first, first.replace(fold=1)])
    assert index[np.array(["2024-10-27T00:30", "2024-10-27T01:30"], "M8[m]")].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("dtype", "keys"),
    [
        ("M8[s]", [1]),
        ("M8[s]", [True]),
        ("M8[s]", np.array([1])),
        ("M8[s]", pa.array([1])),
        ("M8[s]", range(100)),
        ("M8[s]", ["2024-01-01"]),
        ("M8[s]", [dt.timedelta(1)]),
        ("M8[s]", np.array([1], "m8[s]")),
        ("M8[s]", [dt.time(1)]),
        ("m8[s]", [dt.date.min]),
        ("m8[s]", np.array([1], "m8[M]")),
        ("m8[s]", [np.timedelta64(1, "Y")]),
        ("int64", [dt.date.min]),
        ("int64", pa.array([1], pa.duration("s"))),
        ("str", [dt.date.min]),
    ],
)
def test_times_mix_with_nothing_else(dtype, keys):
    for call in (
        nt.Index(dtype).lookup,
        lambda values: nt.HashTable("int8", dtype).insert([1], values),
    ):
        with pytest.raises(nt.DTypeError):
            call(keys)


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [
        ([dt.date.min], "M8[D]"),
        ([dt.date.min, dt.datetime.max], "M8[us]"),
        ([dt.timedelta(1)], "m8[us]"),
        ([np.datetime64(1, "s"), np.datetime64(1, "h")], "M8[s]"),
        ([pd.Timestamp(1, unit="ns")], "M8[ns]"),
        (pa.array([1], pa.date32()), "M8[D]"),
    ],
)
def test_inferred_units(keys, dtype):
    assert nt.Index.from_keys(keys).key_dtype == dtype


class TestNotATime:
    KEYS = np.array([5, NAT], "M8[s]")

    def test_as_a_key_it_is_null(self):
        table = nt.HashTable("M8[s]", "int64")
        for write in (table.insert, table.accumulate, table.import_values):
            with raises(nt.InvalidArgumentError, "Key at position 1 is null"):
                write(self.KEYS, np.array([1, 2]))
        with raises(nt.InvalidArgumentError, "Key at position 0 is null"):
            nt.Index("M8[s]", key_shape=2).add(self.KEYS[None])
        assert len(table) == 0 and table.contains(self.KEYS).tolist() == [False, False]

    def test_embeddings_skip_it(self):
        table = nt.EmbeddingTable("M8[s]", 1)
        assert (table.lookup(self.KEYS, training=True) != 0).tolist() == [[True], [False]]
        table.update(self.KEYS, np.ones((2, 1), "float32"), nt.optim.SGD(1))
        assert len(table) == 1 and table.lookup(self.KEYS, pool="mean") == table[self.KEYS[0]]

    @pytest.mark.parametrize(
        "form", [np.asarray, list, pd.Series, lambda times: list(pd.Series(times))]
    )
    @pytest.mark.parametrize("kind", "Mm")
    def test_as_a_value_it_is_stored(self, form, kind):
        table, times = nt.HashTable("int8", f"{kind}8[ms]"), self.KEYS.view(f"{kind}8[s]")
        table.insert([1, 2], form(times))
        assert_same(pickle.loads(pickle.dumps(table))[[1, 2]], times.astype(table.value_dtype))

    def test_in_list_diff(self):
        assert nt.list_diff(np.array([5000, 5001], "M8[ms]"), self.KEYS)[1].tolist() == [1]
        with raises(nt.InvalidArgumentError, "x at position 1 is null"):
            nt.list_diff(self.KEYS, [])


@pytest.mark.parametrize(
    ("kind", "op"), [("M", "min"), ("M", "max"), ("m", "min"), ("m", "max"), ("m", "add")]
)
def test_accumulate_is_numpy_s(kind, op):
    values = np.array([[3, -4, 5], [1, NAT, 2]]).view(f"{kind}8[s]")
    table = nt.HashTable("int8", values.dtype)
    table.accumulate([[0] * 3, [1] * 3], values, op)
    fold = {"min": np.minimum, "max": np.maximum, "add": np.add}[op]
    assert_same(table[[0, 1]], fold.reduce(values, axis=1))


def test_instants_cannot_be_added():
    with pytest.raises(nt.DTypeError, match="op='min' or op='max'"):
        nt.HashTable("int8", "M8[s]").accumulate([1], np.zeros(1, "M8[s]"))


def test_a_file_of_times_is_version_2(tmp_path):
    days = np.array([1, 2], "M8[D]")
    nt.HashTable.from_arrays(days, days - days[0], default=np.timedelta64("NaT", "D")).save(
        tmp_path / "t"
    )
    assert b'"version":"2"' in (tmp_path / "t").read_bytes()
    for mmap in (False, True):
        assert nt.load(tmp_path / "t", mmap=mmap)[days + np.timedelta64(1, "D")].tolist() == [
            dt.timedelta(1),
            None,
        ]


def test_the_lookup_classes():
    days = np.array([0, 1, 2], "M8[D]")
    table = nt.lookup.DenseHashTable("M8[D]", "int64", -1, days[0], days[1])
    table.insert(days[2:], [7])
    table = pickle.loads(pickle.dumps(table))
    assert table[days[2:]].tolist() == [7]
    with pytest.raises(nt.InvalidArgumentError, match="deleted_key"):
        table.lookup(days[1])


@pytest.mark.parametrize("unit", ["D", "s", "ns"])
def test_ragged_times(unit):
    times = np.array([1, NAT, 3], f"M8[{unit}]")
    assert pa.array(nt.Ragged(times, [0, 2, 3])).flatten() == pa.array(times)


def test_the_nat_of_pandas_is_a_value_even_alone():
    table = nt.HashTable("int64", "datetime64[s]", default=pd.NaT)
    table.insert([1], pd.NaT)
    assert np.isnat(table[[1, 2]]).all()
    assert np.isnat(nt.HashTable("int64", "timedelta64[s]").lookup(1, pd.NaT))
    assert np.isnat(nt.HashTable.from_arrays([1, 2], [pd.Timestamp(5), pd.NaT])[2])


@pytest.mark.parametrize(
    ("given", "held"),
    [
        ("M8[M]", "M8[D]"),
        ("M8[Y]", "M8[D]"),
        ("M8[W]", "M8[D]"),
        ("M8[5s]", "M8[s]"),
        ("M8[120s]", "M8[m]"),
        ("m8[W]", "m8[D]"),
        ("m8[250ms]", "m8[ms]"),
        ("m8[1000ps]", "m8[ns]"),
    ],
)
def test_an_inferred_unit_is_the_nearest_that_holds_the_times(given, held):
    times = np.array([-3, 0, 7], given)
    expected = times.astype(held)
    assert_same(nt.Index.from_keys(times).export()[0], expected)
    assert_same(nt.Index.from_keys({"at": times}).export()[0]["at"], expected)
    assert_same(nt.HashTable.from_arrays(times, times)[times], expected)
    assert_same(nt.list_diff(times, times[:1])[0], expected[1:])
    assert_same(nt.Ragged(times, [0, 3]).values, expected)
    static = nt.lookup.StaticHashTable(nt.lookup.KeyValueTensorInitializer(times, [1, 2, 3]), 0)
    assert static[expected].tolist() == [1, 2, 3]


def test_times_that_no_unit_holds_are_not_inferred():
    for times in (np.array([0, 1], "M8[ps]"), np.array([0, 2**62], "M8[Y]")):
        with pytest.raises(nt.InvalidArgumentError, match="position 1 does not fit"):
            nt.Index.from_keys(times)
    with pytest.raises(nt.DTypeError, match="no fixed length"):
        nt.Index.from_keys(np.array([1], "m8[M]"))


@pytest.mark.parametrize(
    "duration",
    [pendulum.duration(months=1), pendulum.duration(years=1, days=2), pd.DateOffset(months=1)],
)
def test_a_duration_of_the_calendar_is_refused(duration):
    for call in (
        lambda: nt.Index("m8[D]").lookup(duration),
        lambda: nt.Index.from_keys([duration]),
        lambda: nt.Index({"term": "m8[s]"}).add((duration,)),
        lambda: nt.HashTable("int8", "m8[s]").insert([1], [duration]),
    ):
        with pytest.raises(nt.DTypeError, match="fixed"):
            call()


def test_pendulum_s_exact_durations():
    february = pendulum.datetime(2026, 3, 1) - pendulum.datetime(2026, 2, 1)
    assert february.months == 1
    index = nt.Index.from_keys([dt.timedelta(28)])
    assert index[[february, pendulum.duration(weeks=4)]].tolist() == [0, 0]
