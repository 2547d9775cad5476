//! Times, which are int64 counts of a unit, and exact changes of that unit.

pub use crate::data::canonical::NOT_A_TIME;
use crate::{Buffer, DType, Result, cut, threads};

/// Whether datetimes have a time zone. It is `None` if unknown, as for NumPy's.
pub type Zoned = Option<bool>;

const ATTOSECONDS_IN_A_NANOSECOND: i128 = 1_000_000_000;
const SECOND: i128 = 1_000_000_000 * ATTOSECONDS_IN_A_NANOSECOND;
const DAY: i128 = 86_400 * SECOND;

/// What a time counts, in any of NumPy's units.
#[derive(Clone, Copy)]
pub enum TimeUnit {
    /// Of the calendar, from January 1970.
    Months(i128),
    Attoseconds(i128),
}

impl TimeUnit {
    pub const DAY: Self = Self::Attoseconds(DAY);
    pub const MICROSECOND: Self = Self::Attoseconds(SECOND / 1_000_000);

    /// A `multiple` of a `unit`, unless that gives an instant no date, or a duration no length.
    pub fn of(unit: &str, multiple: u32, is_instant: bool) -> Option<Self> {
        let multiple = i128::from(multiple.max(1));
        let length = match unit {
            "Y" => return is_instant.then_some(Self::Months(12 * multiple)),
            "M" => return is_instant.then_some(Self::Months(multiple)),
            "W" => 7 * DAY,
            "D" => DAY,
            "h" => 3_600 * SECOND,
            "m" => 60 * SECOND,
            _ => {
                let units = ["as", "fs", "ps", "ns", "us", "ms", "s"];
                1_000i128.pow(units.iter().position(|&name| name == unit)? as u32)
            }
        };
        Some(Self::Attoseconds(length * multiple))
    }

    /// The dtype with the longest unit that loses nothing of such times, or else the shortest.
    pub fn dtype(self, is_instant: bool) -> DType {
        DType::all()
            .filter(|dtype| dtype.is_time() && dtype.is_datetime() == is_instant)
            .find(|&dtype| self.length() % length_of(dtype) == 0)
            .unwrap_or(if is_instant { DType::DatetimeNs } else { DType::TimedeltaNs })
    }

    fn length(self) -> i128 {
        if let Self::Attoseconds(length) = self { length } else { DAY }
    }
}

fn length_of(dtype: DType) -> i128 {
    dtype.nanoseconds().expect("the dtype is a time's") * ATTOSECONDS_IN_A_NANOSECOND
}

/// From counts of a tick to counts of a dtype's unit.
#[derive(Clone, Copy)]
pub struct Conversion {
    from: TimeUnit,
    multiplier: i128,
    divisor: i128,
}

impl Conversion {
    pub fn new(from: TimeUnit, to: DType) -> Self {
        let (mut common, mut rest) = (from.length(), length_of(to));
        while rest != 0 {
            (common, rest) = (rest, common % rest);
        }
        Self { from, multiplier: from.length() / common, divisor: length_of(to) / common }
    }

    /// The same time, unless the new unit cannot hold it exactly.
    #[inline]
    pub fn apply(self, count: i128) -> Option<i64> {
        let count = match self.from {
            TimeUnit::Months(months) => days_before(count * months),
            TimeUnit::Attoseconds(_) => count,
        };
        let whole = if self.divisor == 1 { count } else { count / self.divisor };
        let converted = i64::try_from(whole.checked_mul(self.multiplier)?).ok()?;
        (whole * self.divisor == count && converted != NOT_A_TIME).then_some(converted)
    }

    /// All of `times`, and a flag for each that does not fit. `NaT` stays as it is.
    pub fn apply_to_all(self, times: &[i64]) -> Result<(Buffer<i64>, Buffer<u8>)> {
        let len = times.len();
        let (mut converted, mut misfits) = (Buffer::zeroed(len)?, Buffer::zeroed(len)?);
        let step = threads::task_len(len, size_of::<i64>());
        let tasks = cut::parts(len, step, &mut converted, 1).zip(misfits.chunks_mut(step));
        threads::for_each(tasks, |((span, converted), misfits)| {
            for ((out, misfit), &time) in converted.iter_mut().zip(misfits).zip(&times[span]) {
                match if time == NOT_A_TIME { Some(time) } else { self.apply(time.into()) } {
                    Some(time) => *out = time,
                    None => *misfit = 1,
                }
            }
        });
        Ok((converted, misfits))
    }
}

/// The days from January 1970 to the first of that `month` after it, in the Gregorian calendar.
fn days_before(month: i128) -> i128 {
    // In years that begin in March, a leap day comes last.
    let since_year_0 = |month: i128| {
        let month = month + 1970 * 12 - 2;
        let (year, month) = (month.div_euclid(12), month.rem_euclid(12));
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        365 * year + leap_days + (153 * month + 2) / 5
    };
    since_year_0(month) - since_year_0(0)
}
