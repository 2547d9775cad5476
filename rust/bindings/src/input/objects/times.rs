//! The times of `datetime`, NumPy and pandas, as exact counts.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::OnceLock;

use ndtable_tensors::DType;
use ndtable_tensors::ops::time::{Conversion, NOT_A_TIME, TimeUnit, Zoned};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::Object;
use crate::runtime::imports::{imported, is_of_type};

/// The days from the year 1 to 1970, as `toordinal` counts them.
const EPOCH_ORDINAL: i128 = 719_163;

/// NumPy's units, by their numbers. One of those is not in use.
const UNITS: [&str; 14] =
    ["Y", "M", "W", "", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"];

/// `PyDatetimeScalarObject`, and the same for a `timedelta64`.
#[repr(C)]
struct NumpyScalar {
    _head: ffi::PyObject,
    count: i64,
    unit: c_int,
    multiple: c_int,
}

/// The methods are those of the base classes, so that a subclass's own arithmetic plays no part.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TimeTypes {
    date: Py<PyType>,
    datetime: Py<PyType>,
    timedelta: Py<PyType>,
    datetime64: Py<PyType>,
    timedelta64: Py<PyType>,
    ordinal: Py<PyAny>,
    offset: Py<PyAny>,
    subtract: Py<PyAny>,
    divide: Py<PyAny>,
    epoch: Py<PyAny>,
    utc_epoch: Py<PyAny>,
    microsecond: Py<PyAny>,
}

static TIME_TYPES: OnceLock<TimeTypes> = OnceLock::new();

pub fn set_up(py: Python) -> PyResult<()> {
    let names = PyDict::new(py);
    let code = c"from datetime import UTC, date, datetime, timedelta
from numpy import datetime64, timedelta64
ordinal, offset = date.toordinal, datetime.utcoffset
subtract, divide = datetime.__sub__, timedelta.__floordiv__
epoch, utc_epoch = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
microsecond = timedelta.resolution";
    py.run(code, Some(&names), None)?;
    let _ = TIME_TYPES.set(names.extract()?);
    Ok(())
}

fn known() -> &'static TimeTypes {
    TIME_TYPES.get().expect("the module has been set up")
}

/// Whether `object` is a time. pandas' `NaT` is none, as it may stand for any null.
pub fn is_time(object: &Object) -> bool {
    let (py, TimeTypes { date, timedelta, datetime64, timedelta64, .. }) = (object.py(), known());
    let is_missing = || {
        let missing = imported(py, "pandas").and_then(|pandas| pandas.getattr("NaT").ok());
        missing.is_some_and(|missing| missing.is(object))
    };
    [date, timedelta, datetime64, timedelta64]
        .iter()
        .any(|class| is_of_type(object, class.bind(py)))
        && !(is_subclassed(object) && is_missing())
}

fn is_subclassed(object: &Object) -> bool {
    let TimeTypes { date, datetime, timedelta, datetime64, timedelta64, .. } = known();
    let own = object.get_type_ptr().cast();
    [date, datetime, timedelta, datetime64, timedelta64].iter().all(|class| class.as_ptr() != own)
}

/// Whether a `timedelta` is one of the calendar, whose base class has only a guess of its length.
/// One that has a `start`, as pendulum's `Interval` does, has the exact length from there.
fn counts_months(duration: &Object) -> PyResult<bool> {
    let counts = |unit| duration.getattr_opt(unit)?.map_or(Ok(false), |count| count.is_truthy());
    Ok((counts("years")? || counts("months")?) && !duration.hasattr("start")?)
}

pub struct Time {
    is_instant: bool,
    /// `None` for `NaT`.
    count: Option<i128>,
    /// `None` for a duration of no fixed length, such as a month.
    tick: Option<TimeUnit>,
    pub zoned: Zoned,
}

impl Time {
    /// The value of an `object` that [`is_time`]. This can run any code.
    pub fn of(object: &Object) -> PyResult<Self> {
        let (py, known, is_subclassed) = (object.py(), known(), is_subclassed(object));
        let is_instant = is_of_type(object, known.date.bind(py));
        // pandas keeps nanoseconds, and years that the base classes cannot hold.
        let own = if is_subclassed { object.getattr_opt("asm8")? } else { None };
        if let Some(time) = Self::of_numpy(own.as_ref().unwrap_or(object)) {
            let zone = if is_instant { object.getattr_opt("tzinfo")? } else { None };
            return Ok(Self { zoned: zone.map(|zone| !zone.is_none()), ..time });
        }
        if is_instant && !is_of_type(object, known.datetime.bind(py)) {
            let ordinal: i128 = known.ordinal.call1(py, (object,))?.extract::<i64>(py)?.into();
            let count = Some(ordinal - EPOCH_ORDINAL);
            return Ok(Self { is_instant, count, tick: Some(TimeUnit::DAY), zoned: Some(false) });
        }
        let (duration, zoned) = if is_instant {
            let is_zoned = !known.offset.call1(py, (object,))?.is_none(py);
            let epoch = if is_zoned { &known.utc_epoch } else { &known.epoch };
            (known.subtract.call1(py, (object, epoch))?, Some(is_zoned))
        } else {
            (object.clone().unbind(), None)
        };
        let count = known.divide.call1(py, (duration, &known.microsecond))?.extract(py)?;
        let is_fixed = is_instant || !is_subclassed || !counts_months(object)?;
        Ok(Self {
            is_instant,
            count: Some(count),
            tick: is_fixed.then_some(TimeUnit::MICROSECOND),
            zoned,
        })
    }

    fn of_numpy(object: &Object) -> Option<Self> {
        let (py, TimeTypes { datetime64, timedelta64, .. }) = (object.py(), known());
        let is_instant = is_of_type(object, datetime64.bind(py));
        if !is_instant && !is_of_type(object, timedelta64.bind(py)) {
            return None;
        }
        // SAFETY: it is a live scalar of one of the two classes, whose layout NumPy's ABI fixes.
        let &NumpyScalar { count, unit, multiple, .. } = unsafe { &*object.as_ptr().cast() };
        let tick = UNITS
            .get(unit as usize)
            .and_then(|unit| TimeUnit::of(unit, multiple as u32, is_instant));
        let count = (count != NOT_A_TIME).then_some(count.into());
        Some(Self { is_instant, count, tick, zoned: None })
    }

    /// The dtype that it would have by itself.
    pub fn dtype(&self) -> DType {
        self.tick.filter(|_| self.count.is_some()).unwrap_or(TimeUnit::DAY).dtype(self.is_instant)
    }

    /// What to call it in a refusal, unless it is of the kind of `dtype`.
    pub fn mismatch(&self, dtype: DType) -> Option<&'static str> {
        match (self.is_instant == dtype.is_datetime(), self.count, self.tick) {
            (false, ..) => Some(self.dtype().name()),
            (true, Some(_), None) => Some("a duration of no fixed length"),
            _ => None,
        }
    }

    /// Its count in `dtype`, unless that cannot hold it exactly.
    pub fn count_in(&self, dtype: DType) -> Option<i64> {
        let Some(count) = self.count else { return Some(NOT_A_TIME) };
        Conversion::new(self.tick?, dtype).apply(count)
    }
}
