//! What has changed in a dense store since it was published. Until then it holds nothing.

use std::iter;
use std::ops::Range;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use ndtable_tensors::{Elements, OwnedElements, OwnedItems, Result, Spec};

use super::Column;
use crate::Row;
use crate::store::row_set::RowSet;

/// Which published file something is, or comes after.
#[derive(Clone, PartialEq)]
pub struct Version {
    /// Drawn for each full file. One that was saved and not published has none.
    pub chain: Option<String>,
    /// 0 for the full file, and then 1, 2 and so on for the deltas.
    pub place: u64,
    pub checksum: String,
}

/// The changes since one version.
pub struct Changes {
    pub since: Version,
    pub written: RowSet,
    /// The written rows whose keys were added. When one of those goes, nobody needs to be told.
    added: RowSet,
    /// The keys of that version whose rows have gone, each once. Some may have come back.
    pub removed: OwnedItems,
}

/// Locked only by publishing, which just reads the rows. Writes have it to themselves.
#[derive(Default)]
pub struct Journal(RwLock<Records>);

/// Noting a change cannot fail. A record that is refused memory is dropped, as if it had never
/// been begun, and so the next file will be a full one.
#[derive(Default)]
pub struct Records {
    /// Since the last file that is known to be in its place.
    pub settled: Option<Box<Changes>>,
    /// Since a file that has been written, and may yet fail to get there.
    pub pending: Option<Box<Changes>>,
}

impl Journal {
    pub fn records(&self) -> RwLockReadGuard<'_, Records> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn records_mut(&self) -> RwLockWriteGuard<'_, Records> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn nbytes(&self) -> usize {
        let Records { settled, pending } = &*self.records();
        settled.iter().chain(pending).map(|changes| changes.nbytes()).sum()
    }

    /// Says that `rows` were written, among them all those that were `added`.
    pub fn note_write(&mut self, rows: &[Row], added: Range<usize>) {
        self.note(|changes| {
            changes.written.insert(rows.iter().map(|&row| row as usize))?;
            changes.added.insert(added.clone())
        });
    }

    /// Says that `row` of the column of `keys` is about to go, and the last to take its place.
    #[inline]
    pub(super) fn note_removal<'a>(&mut self, row: usize, keys: impl Fn() -> Column<'a>) {
        self.note(|changes| changes.remove(row, keys()));
    }

    #[inline]
    fn note(&mut self, change: impl Fn(&mut Changes) -> Result<()>) {
        let Records { settled, pending } = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        for record in [settled, pending] {
            record.take_if(|changes| change(changes).is_err());
        }
    }
}

impl Changes {
    pub fn new(since: Version, key: &Spec) -> Result<Box<Self>> {
        let removed = OwnedItems { len: 0, elements: OwnedElements::empty(key.dtype())? };
        Ok(Box::new(Self { since, written: RowSet::default(), added: RowSet::default(), removed }))
    }

    fn nbytes(&self) -> usize {
        self.written.nbytes() + self.added.nbytes() + self.removed.elements.nbytes()
    }

    #[inline(never)]
    fn remove(&mut self, row: usize, keys: Column) -> Result<()> {
        if !self.added.contains(row) {
            match &mut self.removed.elements {
                OwnedElements::Strings(strings) => {
                    keys.parts(row).try_for_each(|part| strings.push(part.bytes()))?;
                }
                numbers => numbers.append(Elements::Numbers(keys.cell(row)))?,
            }
            self.removed.len += 1;
        }
        for marks in [&mut self.written, &mut self.added] {
            marks.remove(row);
            if marks.remove(keys.row_count() - 1) {
                marks.insert(iter::once(row))?;
            }
        }
        Ok(())
    }
}
