//! What has changed in a dense store since it was published. Until then it holds nothing.

use std::iter;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ndtable_tensors::{Elements, OwnedElements, OwnedItems, Result, Spec};

use super::Column;
use crate::Row;
use crate::store::row_set::RowSet;

/// Identifies one published file.
#[derive(Clone, PartialEq)]
pub struct Version {
    /// A random id for each full file. A file that was saved, not published, has none.
    pub chain: Option<String>,
    /// 0 for the full file, and then 1, 2 and so on for the deltas.
    pub number: u64,
    pub checksum: String,
}

/// The changes since one version.
pub struct Changes {
    pub since: Version,
    pub written: RowSet,
    /// The written rows whose keys are new. Their removal need not be published.
    added: RowSet,
    /// The keys of that version whose rows have gone, each once. Some may have come back.
    pub removed: OwnedItems,
}

/// The change sets of each publisher that is still alive.
///
/// Only publishing takes the lock, and briefly. Writes have exclusive access already.
#[derive(Default)]
pub struct Journal(Mutex<Vec<(Weak<()>, ChangeSets)>>);

/// What one publisher has yet to write. Recording a change cannot fail: if memory runs out the
/// change set is dropped, and the next file is a full one.
#[derive(Default)]
pub struct ChangeSets {
    /// Since the last file that is known to have reached its destination.
    pub committed: Option<Box<Changes>>,
    /// Since a file that has been written, and may yet fail to get there.
    pub pending: Option<Box<Changes>>,
}

impl Journal {
    pub fn with_change_sets<T>(
        &self,
        publisher: &Arc<()>,
        work: impl FnOnce(&mut ChangeSets) -> T,
    ) -> T {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let identity = Arc::downgrade(publisher);
        all.retain(|(owner, _)| owner.strong_count() > 0);
        let position = all.iter().position(|(owner, _)| owner.ptr_eq(&identity));
        let position = position.unwrap_or_else(|| {
            all.push((identity, ChangeSets::default()));
            all.len() - 1
        });
        work(&mut all[position].1)
    }

    pub fn nbytes(&self) -> usize {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let changes = all.iter().flat_map(|(_, sets)| sets.committed.iter().chain(&sets.pending));
        changes.map(|changes| changes.nbytes()).sum()
    }

    /// Records a write to `rows`, which include all that were `added`.
    pub fn note_write(&mut self, rows: &[Row], added: Range<usize>) {
        self.note(|changes| {
            changes.written.insert(rows.iter().map(|&row| row as usize))?;
            changes.added.insert(added.clone())
        });
    }

    /// Records that `row` is about to be removed, and replaced by the last row.
    #[inline]
    pub(super) fn note_removal<'a>(&mut self, row: usize, keys: impl Fn() -> Column<'a>) {
        self.note(|changes| changes.remove(row, keys()));
    }

    #[inline]
    fn note(&mut self, change: impl Fn(&mut Changes) -> Result<()>) {
        let all = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(owner, _)| owner.strong_count() > 0);
        for record in all.iter_mut().flat_map(|(_, sets)| [&mut sets.committed, &mut sets.pending])
        {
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
            if marks.remove(keys.row_count - 1) {
                marks.insert(iter::once(row))?;
            }
        }
        Ok(())
    }
}
