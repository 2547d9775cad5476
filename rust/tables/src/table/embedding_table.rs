//! `EmbeddingTable`: keys to vectors that are trained.

use ndtable_tensors::{Elements, Out, OwnedItems, Result, Spec, bail, threads};

use super::Table;
use super::core::{Core, HasCore};
use crate::Keys;
use crate::embedding::{
    AdmissionCounts, Bags, Grouping, OnMissing, Optimizer, Settings, Training, Vectors,
};
use crate::engine::Engine;
use crate::schema::ColumnId;

pub struct EmbeddingTable {
    pub(super) core: Core,
    /// A mapped table leaves its admission counts in the file.
    pub(super) training: Box<Training>,
}

impl EmbeddingTable {
    pub fn new(key: &Spec, dim: usize, settings: Settings) -> Result<Self> {
        if dim == 0 {
            bail!(InvalidArgument, "dim must be at least 1");
        }
        let training = Box::new(Training::new(key, settings)?);
        Ok(Self { core: Core::writable(Engine::new(training.schema(key, dim)?.into())), training })
    }

    pub fn settings(&self) -> Settings {
        self.training.settings
    }

    /// Replaces the settings, which apply from the next write.
    pub fn set_settings(&mut self, settings: Settings) -> Result<()> {
        self.core.engine_mut()?;
        settings.check().map(|()| self.training.settings = settings)
    }

    pub fn step(&self) -> u64 {
        self.training.progress.step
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
        unseen: OnMissing,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        self.vectors(unseen).read(keys, &self.core.engine_for(keys.len).rows_of(keys)?, bags, out)
    }

    /// A lookup, with what its gradients will need: its [`Grouping`] and its distinct keys.
    pub fn lookup_grouped(
        &self,
        keys: Keys,
        bags: Option<&Bags>,
        unseen: OnMissing,
        out: &mut [impl Out<u8>],
    ) -> Result<(Grouping, OwnedItems)> {
        let engine = self.core.engine_for(keys.len);
        let rows = engine.rows_of(keys)?;
        let (read, grouped) = threads::join(
            keys.len,
            || self.vectors(unseen).read(keys, &rows, bags, out),
            || Grouping::new(engine, keys, &rows, bags),
        );
        read.and(grouped)
    }

    /// See [`Training::update`].
    pub fn update(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: &[u8],
        optimizer: &Optimizer,
    ) -> Result<()> {
        self.update_within(keys, bags, (gradients, None), optimizer)
    }

    /// As [`Self::update`], for gradients with a bound on their sums, if one is known.
    pub fn update_within(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: (&[u8], Option<f32>),
        optimizer: &Optimizer,
    ) -> Result<()> {
        self.training.update(self.core.engine_mut()?, keys, bags, gradients, optimizer)
    }

    /// See [`Training::rows_to_update`].
    pub fn rows_to_update(&self, keys: Keys) -> Result<usize> {
        self.training.rows_to_update(self.core.engine_for(keys.len), keys)
    }

    /// Whether any update of so many `rows`, by sums up to `bound`, succeeds if there is memory.
    pub fn update_cannot_fail(&self, rows: usize, bound: f32, optimizer: &Optimizer) -> bool {
        !self.is_read_only()
            && self.training.allows_update(rows, optimizer)
            && optimizer.is_safe_for(bound)
    }

    /// See [`Training::find_overflow`].
    pub fn find_overflow(
        &self,
        keys: Keys,
        sums: &[f32],
        optimizer: &Optimizer,
    ) -> Result<Option<usize>> {
        self.training.find_overflow(self.core.engine_for(keys.len), keys, sums, optimizer)
    }

    /// See [`Training::reset_optimizer_state`].
    pub fn reset_optimizer_state(&mut self) -> Result<()> {
        self.training.reset_optimizer_state(self.core.engine_mut()?)
    }

    /// See [`Training::insert`].
    pub fn insert(&mut self, keys: Keys, vectors: Elements) -> Result<()> {
        self.training.insert(self.core.engine_mut()?, keys, vectors)
    }

    pub fn export(&self) -> Result<(OwnedItems, OwnedItems)> {
        self.core.keys_and_values(0..self.len())
    }

    fn vectors(&self, unseen: OnMissing) -> Vectors<'_> {
        let initial = (&self.training.settings, self.schema().key());
        Vectors {
            first: self.core.engine().store().column(ColumnId::VALUE),
            more: None,
            initial: (unseen == OnMissing::InitialVector).then_some(initial),
        }
    }
}

impl Table for EmbeddingTable {
    fn nbytes(&self) -> usize {
        let engine = self.core.engine();
        engine.nbytes() + engine.store().journal().nbytes() + self.training.admission.0.nbytes()
    }

    fn remove(&mut self, keys: Keys) -> Result<usize> {
        self.training.remove(self.core.engine_mut()?, keys)
    }

    fn clear(&mut self) -> Result<()> {
        let admission = AdmissionCounts::new(self.schema().key())?;
        self.reset_optimizer_state()?;
        self.core.engine_mut()?.clear();
        self.training.admission = admission;
        Ok(())
    }

    fn needs_maintenance(&self) -> bool {
        self.core.engine().needs_maintenance() || self.training.admission.0.needs_maintenance()
    }

    fn maintain(&mut self) {
        let engines = self.core.engine_mut().into_iter().chain([&mut self.training.admission.0]);
        engines.for_each(Engine::maintain);
    }

    #[cfg(any(test, feature = "testing"))]
    fn check_invariants(&self) {
        self.core.engine().check_invariants();
        self.training.admission.0.check_invariants();
    }
}

impl HasCore for EmbeddingTable {
    fn core(&self) -> &Core {
        &self.core
    }

    fn core_mut(&mut self) -> &mut Core {
        &mut self.core
    }

    fn training(&self) -> Option<&Training> {
        Some(&self.training)
    }

    fn parts_mut(&mut self) -> (&mut Core, Option<&mut Training>) {
        (&mut self.core, Some(&mut self.training))
    }
}
