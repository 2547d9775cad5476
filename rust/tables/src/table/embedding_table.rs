//! `EmbeddingTable`: keys to vectors that are trained.

use ndtable_tensors::{Out, OwnedItems, Result, Spec, bail, threads};
use serde_json::{Map, Value};

use super::Table;
use super::storage::{HasStorage, TableStorage};
use crate::Keys;
use crate::embedding::gradients::Part;
use crate::embedding::{
    AdmissionCounts, Bags, Evict, FrequencySketch, Grouping, OnMissing, Settings, StampDictionary,
    Stats, TrainingState, Vectors,
};
use crate::engine::Engine;
use crate::schema::ColumnId;

pub struct EmbeddingTable {
    pub(super) storage: TableStorage,
    /// A mapped table leaves its counts, for admission and for eviction, in the file.
    pub(super) training: Box<TrainingState>,
}

impl EmbeddingTable {
    pub fn new(key: &Spec, dim: usize, settings: Settings) -> Result<Self> {
        if dim == 0 {
            bail!(InvalidArgument, "dim must be at least 1");
        }
        let training = Box::new(TrainingState::new(key, settings)?);
        Ok(Self {
            storage: TableStorage::writable(Engine::new(training.schema(key, dim)?.into())),
            training,
        })
    }

    pub fn settings(&self) -> Settings {
        self.training.settings
    }

    /// Changes some settings, by name, with effect from the next write.
    pub fn update_settings(&mut self, changes: Map<String, Value>) -> Result<()> {
        self.storage.engine_mut()?;
        self.training.settings = self.settings().with(changes)?;
        if self.settings().evict == Evict::LeastRecent {
            self.training.frequencies = FrequencySketch::default();
        }
        Ok(())
    }

    pub fn step(&self) -> u64 {
        self.training.progress.step
    }

    pub fn stats(&self) -> Stats {
        let waiting = match self.is_read_only() {
            true => self.training.saved_candidates,
            false => self.training.admission.0.store().len(),
        };
        Stats { rows: self.len(), waiting, totals: self.training.progress.totals }
    }

    /// The name of the optimizer whose state the rows hold.
    pub fn optimizer_kind(&self) -> &'static str {
        self.training.progress.optimizer.name()
    }

    /// Fills `out` with a vector for each key or, if there are `bags`, for each of those.
    pub fn lookup(
        &self,
        keys: Keys,
        bags: Option<&Bags>,
        on_missing: OnMissing,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        self.vectors(keys, on_missing).read(
            &self.storage.engine_for(keys.len).rows_of(keys)?,
            bags,
            out,
        )
    }

    /// A lookup, with the [`Grouping`] that its gradients will need.
    pub fn lookup_grouped(
        &self,
        keys: Keys,
        bags: Option<&Bags>,
        on_missing: OnMissing,
        out: &mut [impl Out<u8>],
    ) -> Result<Grouping> {
        let engine = self.storage.engine_for(keys.len);
        let (rows, part) = (engine.rows_of(keys)?, Part::packed(keys.len, bags));
        let (read, grouped) = threads::join(
            keys.len,
            || self.vectors(keys, on_missing).read(&rows, bags, out),
            || Grouping::new(engine, &[keys], &rows, &[part], self.schema().dim()),
        );
        read.and(grouped)
    }

    pub fn export(&self) -> Result<(OwnedItems, OwnedItems)> {
        self.storage.keys_and_values(0..self.len())
    }

    fn stamps_need_compaction(&self) -> bool {
        self.training.stamps.needs_compaction(self.len() + self.training.admission.0.store().len())
    }

    pub(super) fn check_storable(&self, keys: Keys) -> Result<()> {
        keys.check_storable(&self.schema()[ColumnId::KEY])
    }

    pub(super) fn vectors<'a>(&'a self, keys: Keys<'a>, on_missing: OnMissing) -> Vectors<'a> {
        let initial = (&self.training.settings, self.schema().key());
        Vectors {
            keys,
            first: self.storage.engine().store().column(ColumnId::VALUE),
            second: None,
            initial: (on_missing == OnMissing::InitialVector).then_some(initial),
        }
    }
}

impl Table for EmbeddingTable {
    fn nbytes(&self) -> usize {
        let engine = self.storage.engine();
        let counts = self.training.admission.0.nbytes() + self.training.frequencies.blocks.nbytes();
        engine.nbytes() + engine.store().journal().nbytes() + self.training.stamps.nbytes() + counts
    }

    fn remove(&mut self, keys: Keys) -> Result<usize> {
        let (engine, counts) = (self.storage.engine_mut()?, &mut self.training.admission.0);
        let mut count_rows = counts.rows_of(keys)?;
        engine.remove(keys).inspect(|_| counts.remove_rows(&mut count_rows))
    }

    fn clear(&mut self) -> Result<()> {
        let admission = AdmissionCounts::new(self.schema().key())?;
        self.reset_optimizer_state()?;
        self.storage.engine_mut()?.clear();
        self.training.admission = admission;
        self.training.stamps = StampDictionary::default();
        self.training.frequencies = FrequencySketch::default();
        Ok(())
    }

    fn needs_maintenance(&self) -> bool {
        self.storage.engine().needs_maintenance()
            || self.training.admission.0.needs_maintenance()
            || self.stamps_need_compaction()
    }

    fn maintain(&mut self) {
        let compacts = self.stamps_need_compaction();
        let Ok(engine) = self.storage.engine_mut() else { return };
        let TrainingState { admission, stamps, .. } = &mut *self.training;
        engine.maintain();
        admission.0.maintain();
        if compacts {
            let _ = stamps.compact([engine, &mut admission.0]);
        }
    }

    #[cfg(any(test, feature = "testing"))]
    fn check_invariants(&self) {
        self.storage.engine().check_invariants();
        self.training.admission.0.check_invariants();
        if !self.is_read_only() {
            let holders = [self.storage.engine(), &self.training.admission.0];
            holders.iter().for_each(|engine| self.training.stamps.check_invariants(engine.store()));
        }
    }
}

impl HasStorage for EmbeddingTable {
    fn storage(&self) -> &TableStorage {
        &self.storage
    }

    fn training(&self) -> Option<&TrainingState> {
        Some(&self.training)
    }

    fn parts_mut(&mut self) -> (&mut TableStorage, Option<&mut TrainingState>) {
        (&mut self.storage, Some(&mut self.training))
    }
}
