//! The writes of an `EmbeddingTable`. Each plans all that it needs before it changes anything.

use std::sync::Arc;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Elements, Error, Result, bail, prefetch_ahead, threads};

use super::{EmbeddingTable, Table};
use crate::embedding::admission::AdmissionPlan;
use crate::embedding::eviction;
use crate::embedding::finite::{check_gradients, check_vectors, magnitude, overflow};
use crate::embedding::floats::{Float, floats, floats_mut, with_dim};
use crate::embedding::frequency::Workspace;
use crate::embedding::gradients::{GradientSink, GradientTerms, Summation, are_few};
use crate::embedding::grouping::distinct;
use crate::embedding::optimizers::{OptimizerKind, RowUpdater};
use crate::embedding::sparse_gradient::sums_by_row;
use crate::embedding::stamps::{Stamp, StampCode};
use crate::embedding::{
    Bags, InitialVector, Optimizer, STATE, Settings, SparseGradient, Totals, TrainingState,
    schema_of,
};
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// The limit on admission candidates, per row of `max_rows`.
const CANDIDATES_PER_ROW: usize = 2;
/// The number of sweeps for expired rows in each `ttl`.
const SWEEPS_PER_TTL: u64 = 8;

/// An update whose new keys have rows. It must be committed or rolled back, and neither can fail.
#[must_use]
pub(super) struct PreparedUpdate<'a> {
    optimizer: Optimizer,
    steps: Steps<'a>,
    /// The distinct rows that it writes.
    written: Buffer<Row>,
    plan: Option<AdmissionPlan>,
    fresh_state: Option<(Arc<Schema>, Buffer<u8>)>,
    workspace: Option<Box<Workspace>>,
    old_len: usize,
    old_candidates: usize,
}

/// The gradients of the rows that an update writes.
enum Steps<'a> {
    /// Terms to be summed by row, on all threads, and the bound that their sums were shown to have.
    Terms { terms: GradientTerms, summation: Summation, gradients: &'a [u8], limit: f32 },
    /// A sum for each of some distinct rows, or for `MISSING`, none of which can overflow.
    Sums { rows: Buffer<Row>, sums: &'a [f32] },
    /// A sum for each of the written rows, whose step has been tried out.
    Tried(Buffer<f32>),
}

impl EmbeddingTable {
    /// One step of training. `gradients` has one for each key or, with `bags`, for each bag.
    pub fn update(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: &[u8],
        optimizer: &Optimizer,
    ) -> Result<()> {
        self.prepare(keys, bags, gradients, None, optimizer).map(|update| self.commit(update))
    }

    /// Fails as [`Self::update`] would, and changes nothing.
    pub fn check_update(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: &[u8],
        optimizer: &Optimizer,
    ) -> Result<()> {
        self.prepare(keys, bags, gradients, None, optimizer).map(|update| self.roll_back(update))
    }

    /// A caller that knows `max_abs`, a bound on any summed gradient, saves a pass over them.
    fn prepare<'a>(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: &'a [u8],
        max_abs: Option<f32>,
        optimizer: &Optimizer,
    ) -> Result<PreparedUpdate<'a>> {
        self.check_trainable(optimizer)?;
        let (engine, training) = (self.storage.engine(), &self.training);
        self.check_storable(keys)?;
        let dim = self.schema().dim();
        let max_abs = match max_abs.filter(|max_abs| max_abs.is_finite()) {
            Some(max_abs) => max_abs.into(),
            None => check_gradients(gradients, dim, keys.len, bags, |at| keys.nulls.at(at))?,
        };
        let (rows, plan) = training.rows_after_admission(engine, keys)?;
        let mut terms = GradientTerms::new(&rows, bags, dim)?;
        let written = terms.rows()?;
        training.check_fits(written.len())?;

        // Only rare gradients or settings could overflow, and those steps are tried out first.
        let steps = match optimizer.safe_gradient() {
            Some(limit) if max_abs <= limit.into() => {
                Steps::Terms { summation: terms.summation(dim)?, terms, gradients, limit }
            }
            _ => {
                terms.renumber();
                let (sums, _) = sums_by_row(&terms, written.len(), gradients, dim)?;
                let steps = written.iter().copied().zip(sums.chunks_exact(dim));
                if let Some(at) =
                    training.first_overflow(engine, plan.as_ref(), steps, optimizer)?
                {
                    return Err(overflow(
                        rows.iter().take_while(|&&row| row != written[at]).count(),
                    ));
                }
                Steps::Tried(sums)
            }
        };
        self.reserve_update(optimizer, steps, written, plan)
    }

    /// As [`Self::prepare`], for gradients that have been summed by key.
    pub(super) fn prepare_summed<'a>(
        &mut self,
        gradient: &'a SparseGradient,
        optimizer: &Optimizer,
    ) -> Result<PreparedUpdate<'a>> {
        let (keys, sums, max_abs) = (gradient.keys().view(), gradient.sums(), gradient.max_abs());
        gradient.check_fits(self.schema())?;
        self.check_zones(keys.zones)?;
        if !(are_few(keys.len, self.schema().dim()) && optimizer.is_safe_for(max_abs)) {
            return self.prepare(keys, None, bytemuck::cast_slice(sums), Some(max_abs), optimizer);
        }
        self.check_trainable(optimizer)?;
        let engine = self.storage.engine();
        let rows = engine.rows_given_hints(keys, &gradient.keys().hints)?;
        let (rows, plan) = self.training.admit(engine, keys, rows)?;
        let written = match plan {
            None => Buffer::copy_of(&rows)?,
            Some(_) => Buffer::collect(rows.iter().copied().filter(|&row| row != MISSING))?,
        };
        self.training.check_fits(written.len())?;
        self.reserve_update(optimizer, Steps::Sums { rows, sums }, written, plan)
    }

    fn check_trainable(&mut self, optimizer: &Optimizer) -> Result<()> {
        self.storage.engine_mut()?;
        optimizer.check()?;
        self.training.progress.optimizer.check_next(optimizer.kind())
    }

    /// Takes all the memory that an update needs, and gives its new keys rows.
    fn reserve_update<'a>(
        &mut self,
        optimizer: &Optimizer,
        steps: Steps<'a>,
        written: Buffer<Row>,
        mut plan: Option<AdmissionPlan>,
    ) -> Result<PreparedUpdate<'a>> {
        let (engine, training) = (self.storage.engine_mut()?, &mut self.training);
        let (old_len, old_candidates) = (engine.store().len(), training.admission.0.store().len());
        let len = old_len + plan.as_ref().map_or(0, |plan| plan.admitted.len);
        let is_first = training.progress.optimizer == OptimizerKind::Sgd
            && optimizer.kind() != OptimizerKind::Sgd;
        let fresh_state = is_first
            .then(|| fresh_state(engine.store().schema(), optimizer.kind(), len))
            .transpose()?;
        let deferred = plan.as_ref().map_or(0, |plan| plan.deferred.len);
        let (keys, candidates) = (written.len() + deferred, old_candidates + deferred);
        let workspace = training.frequencies.reserve(&training.settings, keys, len, candidates)?;
        training.stamps.reserve()?;
        if let Some(plan) = &mut plan {
            training.admission.reserve(plan)?;
            let admitted = engine.write(Keys::plain(plan.admitted.view()), &[]);
            admitted.inspect_err(|_| training.admission.0.truncate(old_candidates))?;
        }
        let optimizer = *optimizer;
        Ok(PreparedUpdate {
            optimizer,
            steps,
            written,
            plan,
            fresh_state,
            workspace,
            old_len,
            old_candidates,
        })
    }

    pub(super) fn roll_back(&mut self, update: PreparedUpdate) {
        let engine = self.storage.engine_mut().expect("the update was prepared");
        // The journal forgets keys that were added and removed, but not those that it never saw.
        engine.note_write(&[], update.old_len);
        engine.truncate(update.old_len);
        self.training.admission.0.truncate(update.old_candidates);
    }

    pub(super) fn commit(&mut self, update: PreparedUpdate) {
        let PreparedUpdate {
            optimizer,
            steps,
            written,
            plan,
            fresh_state,
            mut workspace,
            old_len,
            ..
        } = update;
        let engine = self.storage.engine_mut().expect("the update was prepared");
        let (training, schema) = (&mut self.training, engine.store().schema());
        let (dim, state) = (schema.dim(), schema.id_of(STATE));
        let now @ (_, code) = training.next_write(1);
        let (admitted, deferred) =
            plan.as_ref().map_or((0, 0), |plan| (plan.admitted.len, plan.deferred.len));
        training.progress.totals.add_update(written.len(), admitted, deferred);
        if let Some(workspace) = &mut workspace {
            let (holders, deferred) =
                ([&*engine, &training.admission.0], plan.as_ref().map(|plan| plan.deferred.view()));
            training.frequencies.count(workspace, holders, &written, deferred);
        }
        if let Some(mut plan) = plan {
            training.admission.commit(&mut plan, code);
            training.initialize(engine, Keys::plain(plan.admitted.view()));
        }
        if let Some((schema, cells)) = fresh_state {
            engine.replace_column(state, schema, cells);
            training.progress.optimizer = optimizer.kind();
        }
        let [vectors, states] = engine.separate_mut([ColumnId::VALUE, state]).map(floats_mut);
        let state_len = optimizer.kind().state_len(dim);
        let updater = RowUpdater { optimizer, limit: f32::MAX, dim, state_len, vectors, states };
        match steps {
            Steps::Terms { terms, summation, gradients, limit } => {
                summation.run(&terms, gradients, RowUpdater { limit, ..updater });
            }
            Steps::Sums { rows, sums } => step_in_turn(updater, &rows, sums),
            Steps::Tried(sums) => step_in_turn(updater, &written, &sums),
        }
        training.finish_write(engine, &written, old_len, now, workspace);
    }

    /// How many rows an update of `keys` would write.
    pub fn rows_to_update(&self, keys: Keys) -> Result<usize> {
        let (engine, training) = (self.storage.engine_for(keys.len), &self.training);
        let (rows, _) = training.rows_after_admission(engine, keys)?;
        Ok(GradientTerms::new(&rows, None, self.schema().dim())?.rows()?.len())
    }

    /// The position of the first of the distinct `keys` whose step would overflow, given their
    /// summed gradients. A sharded update checks this before any shard writes.
    pub fn find_overflow(
        &self,
        keys: Keys,
        sums: &[f32],
        optimizer: &Optimizer,
    ) -> Result<Option<usize>> {
        let (engine, training) = (self.storage.engine_for(keys.len), &self.training);
        training.progress.optimizer.check_next(optimizer.kind())?;
        let (rows, plan) = training.rows_after_admission(engine, keys)?;
        let dim = engine.store().schema().dim();
        let steps = rows.iter().copied().zip(sums.chunks_exact(dim));
        training.first_overflow(engine, plan.as_ref(), steps, optimizer)
    }

    /// Drops the state of every row, so that any optimizer may come next.
    pub fn reset_optimizer_state(&mut self) -> Result<()> {
        let (engine, training) = (self.storage.engine_mut()?, &mut self.training);
        let (schema, cells) = fresh_state(engine.store().schema(), OptimizerKind::Sgd, 0)?;
        engine.replace_column(schema.id_of(STATE), schema, cells);
        training.progress.optimizer = OptimizerKind::Sgd;
        Ok(())
    }

    /// Sets rows, with fresh state and no admission.
    pub fn insert(&mut self, keys: Keys, vectors: Elements) -> Result<()> {
        let (engine, training) = (self.storage.engine_mut()?, &mut self.training);
        let (vectors, dim) = (vectors.numbers(), engine.store().schema().dim());
        check_vectors(vectors, dim)?;
        if training.check_fits(keys.len).is_err() {
            training.check_fits(distinct(engine.store().schema().key(), keys)?.0.len)?;
        }
        let (old_len, mut count_rows) = (engine.store().len(), training.admission.0.rows_of(keys)?);
        let workspace =
            training.frequencies.reserve(&training.settings, 0, old_len + keys.len, 0)?;
        training.stamps.reserve()?;
        let placement = engine.write(keys, &[])?;
        engine.numbers_mut(ColumnId::VALUE).scatter(&placement.rows, |cell, position| {
            let vector = &floats(vectors)[position * dim..][..dim];
            prefetch_ahead(vector);
            // Another thread may have changed it since it was checked.
            for (number, given) in
                floats_mut(cell).iter_mut().zip(vector.iter().map(|given| given.get()))
            {
                number.set(if given.is_finite() { given } else { 0.0 });
            }
        });
        let state = engine.store().schema().id_of(STATE);
        engine.numbers_mut(state).scatter(&placement.rows, |state, _| state.fill(0));
        training.admission.0.remove_rows(&mut count_rows);
        let now = training.next_write(0);
        training.finish_write(engine, &placement.rows, old_len, now, workspace);
        Ok(())
    }
}

impl TrainingState {
    fn check_fits(&self, rows: usize) -> Result<()> {
        match self.settings.max_rows {
            Some(max_rows) if rows > max_rows => {
                bail!(
                    ResourceExhausted,
                    "One write needs {rows} rows, more than max_rows={max_rows}"
                )
            }
            _ => Ok(()),
        }
    }

    /// The row that an update would give each key, or `MISSING`, and its plan for the new ones.
    fn rows_after_admission(
        &self,
        engine: &Engine,
        keys: Keys,
    ) -> Result<(Buffer<Row>, Option<AdmissionPlan>)> {
        self.admit(engine, keys, engine.rows_of(keys)?)
    }

    /// As [`Self::rows_after_admission`], given the `rows` that the keys have now.
    fn admit(
        &self,
        engine: &Engine,
        keys: Keys,
        mut rows: Buffer<Row>,
    ) -> Result<(Buffer<Row>, Option<AdmissionPlan>)> {
        let next_row = engine.store().len() as Row;
        let plan = self.admission.plan(&keys, &mut rows, next_row, self.settings.min_count)?;
        // The admitted keys are copies, made after the batch was looked up.
        if let Some(AdmissionPlan { admitted, .. }) = &plan
            && engine.rows_of(Keys::plain(admitted.view()))?.iter().any(|&row| row != MISSING)
        {
            return Err(Error::changed_input());
        }
        Ok((rows, plan))
    }

    /// Tries each of `steps`, a row and its gradient, on a copy, and finds the first that overflows.
    fn first_overflow<'a>(
        &self,
        engine: &Engine,
        plan: Option<&AdmissionPlan>,
        mut steps: impl Iterator<Item = (Row, &'a [f32])>,
        optimizer: &Optimizer,
    ) -> Result<Option<usize>> {
        let (store, key) = (engine.store(), engine.store().schema().key());
        let (vectors, states) =
            (store.column(ColumnId::VALUE), store.column(store.schema().id_of(STATE)));
        let dim = vectors.spec.count();
        let admitted = plan.map(|plan| Keys::plain(plan.admitted.view()));
        let mut copy = Buffer::<Float>::zeroed(dim + optimizer.kind().state_len(dim))?;
        Ok(steps.position(|(row, gradient)| {
            bytemuck::fill_zeroes(&mut copy);
            if (row as usize) < store.len() {
                let (vector, state) = copy.split_at_mut(dim);
                vector.copy_from_slice(floats(vectors.cell(row as usize)));
                let stored = floats(states.cell(row as usize));
                state.iter_mut().zip(stored).for_each(|(copy, &own)| *copy = own);
            } else if let Some(admitted) = admitted.filter(|_| row != MISSING) {
                let initial =
                    InitialVector::of(&self.settings, key, &admitted, row as usize - store.len());
                initial.write(copy[..dim].iter_mut(), Float::set);
            } else {
                return !magnitude(bytemuck::cast_slice(gradient)).is_finite();
            }
            optimizer.overflows(&mut copy, gradient)
        }))
    }

    /// Gives the last rows, which hold `keys`, their initial vectors.
    fn initialize(&self, engine: &mut Engine, keys: Keys) {
        let schema = engine.store().schema().clone();
        let (dim, [vectors]) = (schema.dim(), engine.separate_mut([ColumnId::VALUE]));
        let vectors = floats_mut(vectors);
        let first = vectors.len() - keys.len * dim;
        let tasks = threads::tasks(keys.len, &mut vectors[first..], dim);
        threads::for_each(tasks, |(span, vectors)| {
            vectorized(
                #[inline(always)]
                || {
                    for (position, vector) in span.zip(vectors.chunks_exact_mut(dim)) {
                        let initial =
                            InitialVector::of(&self.settings, schema.key(), &keys, position);
                        initial.write(vector.iter_mut(), Float::set);
                    }
                },
            );
        });
    }

    /// The time of the next write, which advances the clock by `steps`. Its code was reserved.
    fn next_write(&mut self, steps: u64) -> (Stamp, StampCode) {
        let now = Stamp {
            step: self.progress.step.saturating_add(steps),
            write: self.progress.writes.saturating_add(1),
        };
        (now, self.stamps.add(now))
    }

    /// Records the time of the write in `rows`, and applies `ttl` and `max_rows`.
    fn finish_write(
        &mut self,
        engine: &mut Engine,
        rows: &[Row],
        old_len: usize,
        (now, code): (Stamp, StampCode),
        mut workspace: Option<Box<Workspace>>,
    ) {
        code.put(engine, rows);
        engine.note_write(rows, old_len);
        let (Settings { max_rows, ttl, .. }, progress) = (self.settings, &mut self.progress);
        let is_time =
            |ttl| now.step > progress.step && now.step.is_multiple_of(ttl / SWEEPS_PER_TTL + 1);
        if let Some(ttl) = ttl.filter(|&ttl| progress.swept_ttl != Some(ttl) || is_time(ttl)) {
            let expired = eviction::expire(engine, &self.stamps, now, ttl) as u64;
            progress.totals.add(Totals { expired, ..Totals::default() });
            eviction::expire(&mut self.admission.0, &self.stamps, now, ttl);
        }
        if let Some(max_rows) = max_rows {
            let counts = workspace.as_mut().filter(|_| engine.store().len() > max_rows);
            let counts = counts.map(|workspace| self.frequencies.of_rows(workspace, engine));
            let evicted = eviction::evict(engine, &self.stamps, now, max_rows, counts) as u64;
            progress.totals.add(Totals { evicted, ..Totals::default() });
            let max_candidates = max_rows.saturating_mul(CANDIDATES_PER_ROW);
            eviction::evict(&mut self.admission.0, &self.stamps, now, max_candidates, None);
        }
        if let Some(workspace) = workspace {
            self.frequencies.finish(*workspace, &self.settings, [engine, &self.admission.0]);
        }
        (progress.step, progress.writes, progress.swept_ttl) = (now.step, now.write, ttl);
    }
}

/// Gives each of `rows` that is not `MISSING` its one of `sums`, on this thread.
fn step_in_turn(mut updater: RowUpdater, rows: &[Row], sums: &[f32]) {
    const ROWS_AHEAD: usize = 16;
    let dim = updater.dim;
    for &row in rows.iter().take(ROWS_AHEAD).filter(|&&row| row != MISSING) {
        updater.prefetch(row as usize);
    }
    vectorized(
        #[inline(always)]
        || {
            with_dim!(dim => {
                updater.dim = dim; // so that the compiler knows it
                for (at, &row) in rows.iter().enumerate() {
                    if let Some(&later) = rows.get(at + ROWS_AHEAD) && later != MISSING {
                        updater.prefetch(later as usize);
                    }
                    if row != MISSING {
                        updater.accept(row as usize, &sums[at * dim..][..dim]);
                    }
                }
            })
        },
    );
}

/// `schema` with state of this `kind`, and the cells of that for `len` rows.
fn fresh_state(
    schema: &Schema,
    kind: OptimizerKind,
    len: usize,
) -> Result<(Arc<Schema>, Buffer<u8>)> {
    let dim = schema.dim();
    let schema = schema_of(schema.key(), dim, kind.state_len(dim))?;
    let cells = Buffer::zeroed(len * kind.state_len(dim) * size_of::<Float>())?;
    Ok((schema.into(), cells))
}
