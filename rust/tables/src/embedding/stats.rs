//! What a table reports about itself. Python and files have these field names.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Stats {
    pub rows: usize,
    /// The number of admission candidates.
    pub waiting: usize,
    #[serde(flatten)]
    pub totals: Totals,
}

/// What has happened since a table was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    /// The rows that updates have added.
    pub admitted: u64,
    /// The rows that `max_rows` has removed.
    pub evicted: u64,
    /// The rows that `ttl` has removed.
    pub expired: u64,
    /// The distinct keys of each update.
    pub updated_keys: u64,
    /// Those of them that had no row.
    pub unknown_keys: u64,
}

impl Totals {
    /// Counts an update that writes `rows`, of which `admitted` are new, and defers other keys.
    pub(crate) fn add_update(&mut self, rows: usize, admitted: usize, deferred: usize) {
        let [rows, admitted, deferred] = [rows, admitted, deferred].map(|count| count as u64);
        let (updated_keys, unknown_keys) = (rows + deferred, admitted + deferred);
        self.add(Self { admitted, updated_keys, unknown_keys, ..Self::default() });
    }

    /// It saturates, since a file may hold any totals.
    #[inline]
    pub(crate) fn add(&mut self, other: Self) {
        *self = Self {
            admitted: self.admitted.saturating_add(other.admitted),
            evicted: self.evicted.saturating_add(other.evicted),
            expired: self.expired.saturating_add(other.expired),
            updated_keys: self.updated_keys.saturating_add(other.updated_keys),
            unknown_keys: self.unknown_keys.saturating_add(other.unknown_keys),
        };
    }
}
