//! Whether a table's instants came with a zone. Both kinds are stored as counts from 1970, so
//! 14:00 with no zone would otherwise match 09:00 in New York.

use ndtable_tensors::ops::time::Zoned;
use ndtable_tensors::{Result, Spec, bail, excerpt};

/// Whether the keys written so far had a time zone: one entry, or one per field of a record. It is
/// empty until the first such key is written.
#[derive(Clone, Default)]
pub struct Zones(Vec<Zoned>);

impl Zones {
    /// `None` unless `flags` matches the fields of `key`, and is set only for datetimes.
    pub fn of(key: &Spec, flags: Vec<Zoned>) -> Option<Self> {
        let dtypes = match key.record() {
            Some(record) => record.fields().iter().map(|field| field.dtype).collect(),
            None => vec![key.dtype()],
        };
        let fits = flags.len() == dtypes.len()
            && flags
                .iter()
                .zip(dtypes)
                .all(|(zoned, dtype)| zoned.is_none() || dtype.is_datetime());
        fits.then_some(Self(flags))
    }

    pub fn flags(&self) -> &[Zoned] {
        &self.0
    }

    /// Rejects zoned keys for a naive table, and naive keys for a zoned one.
    #[inline]
    pub fn check(&self, key: &Spec, given: &[Zoned]) -> Result<()> {
        let differs = |(own, given): (&Zoned, &Zoned)| own.zip(*given).is_some_and(|(a, b)| a != b);
        match self.0.iter().zip(given).position(differs) {
            Some(rank) => refuse(key, rank, given[rank] == Some(true)),
            None => Ok(()),
        }
    }

    /// Records the zones of keys that were checked and written.
    #[inline]
    pub fn note(&mut self, given: &[Zoned]) {
        if self.0.len() < given.len() {
            self.0.resize(given.len(), None);
        }
        self.0.iter_mut().zip(given).for_each(|(own, &given)| *own = own.or(given));
    }
}

#[cold]
fn refuse(key: &Spec, rank: usize, is_zoned: bool) -> Result<()> {
    let subject = key.record().map_or("Key".to_owned(), |record| {
        format!("Key field '{}'", excerpt(record.fields()[rank].name.as_bytes()))
    });
    if is_zoned {
        bail!(
            DType,
            "{subject} is a time with a zone, but the table's times are naive, with none; \
             take the zone off, as tz_localize(None) does, or fill the table with zoned times"
        );
    }
    bail!(
        DType,
        "{subject} is a naive time, with no zone, but the table's times have one; \
         give it its zone, as tz_localize does"
    )
}
