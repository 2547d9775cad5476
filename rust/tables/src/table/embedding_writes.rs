//! The writes of an `EmbeddingTable`. Each plans all that it needs before it changes anything.

use std::sync::Arc;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Elements, Error, Result, bail, prefetch_ahead, threads};

use super::{EmbeddingTable, Table};
use crate::embedding::admission::AdmissionPlan;
use crate::embedding::eviction::{self, LastUpdate};
use crate::embedding::finite::{check_gradients, check_vectors, magnitude, overflow};
use crate::embedding::floats::{Float, floats, floats_mut};
use crate::embedding::gradients::GradientTerms;
use crate::embedding::grouping::{distinct, sums_by_row};
use crate::embedding::optimizers::{OptimizerKind, RowUpdater};
use crate::embedding::{Bags, Optimizer, STATE, Settings, TrainingState, initial, schema_of};
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, MISSING, Row};

/// The limit on admission candidates, per row of `max_rows`.
const CANDIDATES_PER_ROW: usize = 2;
/// The number of sweeps for expired rows in each `ttl`.
const SWEEPS_PER_TTL: u64 = 8;

impl EmbeddingTable {
    /// One step of training. `gradients` has one for each key or, with `bags`, for each bag.
    ///
    /// A caller that knows `max_abs`, a bound on any summed gradient, saves a pass over them.
    pub fn update(
        &mut self,
        keys: Keys,
        bags: Option<&Bags>,
        gradients: &[u8],
        max_abs: Option<f32>,
        optimizer: &Optimizer,
    ) -> Result<()> {
        let (engine, training) = (self.storage.engine_mut()?, &mut self.training);
        optimizer.check()?;
        training.progress.optimizer.check_next(optimizer.kind())?;
        let schema = engine.store().schema().clone();
        keys.check_storable(&schema[ColumnId::KEY])?;
        let (dim, old_len) = (schema.dim(), engine.store().len());
        let max_abs = match max_abs.filter(|max_abs| max_abs.is_finite()) {
            Some(max_abs) => max_abs.into(),
            None => check_gradients(gradients, dim, keys.len, bags, |at| keys.nulls.at(at))?,
        };
        let (rows, plan) = training.rows_after_admission(engine, keys)?;
        let terms = GradientTerms::new(&rows, bags)?;
        let written = terms.rows()?;
        training.check_fits(written.len())?;

        // Only rare gradients or settings could overflow, and those steps are tried out first.
        let sums;
        let (terms, gradients, limit) = match optimizer.safe_gradient() {
            Some(limit) if max_abs <= limit.into() => (terms, gradients, limit),
            _ => {
                sums = sums_by_row(terms, written.len(), gradients, dim)?;
                let steps = written.iter().copied().zip(sums.chunks_exact(dim));
                if let Some(at) =
                    training.first_overflow(engine, plan.as_ref(), steps, optimizer)?
                {
                    return Err(overflow(
                        rows.iter().take_while(|&&row| row != written[at]).count(),
                    ));
                }
                (GradientTerms::new(&written, None)?, bytemuck::cast_slice(&sums), f32::MAX)
            }
        };
        let summation = terms.summation(dim)?;
        let len = old_len + plan.as_ref().map_or(0, |plan| plan.admitted.len);
        let is_first = training.progress.optimizer == OptimizerKind::Sgd
            && optimizer.kind() != OptimizerKind::Sgd;
        let fresh_state =
            is_first.then(|| fresh_state(&schema, optimizer.kind(), len)).transpose()?;

        let now = training.next_write(1);
        if let Some(mut plan) = plan {
            training
                .admission
                .commit(&mut plan, now, |admitted| engine.write(admitted, &[]).map(drop))?;
            training.initialize(engine, Keys::plain(plan.admitted.view()));
        }
        if let Some((schema, cells)) = fresh_state {
            engine.replace_column(schema.id_of(STATE), schema, cells);
            training.progress.optimizer = optimizer.kind();
        }
        let [vectors, states] =
            engine.separate_mut([ColumnId::VALUE, schema.id_of(STATE)]).map(floats_mut);
        let (optimizer, state_len) = (*optimizer, optimizer.kind().state_len(dim));
        summation.run(gradients, RowUpdater { optimizer, limit, dim, state_len, vectors, states });
        training.finish_write(engine, &written, old_len, now);
        Ok(())
    }

    /// Whether, given memory, any update of this many `rows` by sums up to `max_abs` succeeds.
    pub fn update_cannot_fail(&self, rows: usize, max_abs: f32, optimizer: &Optimizer) -> bool {
        let training = &self.training;
        !self.is_read_only()
            && training.check_fits(rows).is_ok()
            && training.progress.optimizer.check_next(optimizer.kind()).is_ok()
            && optimizer.is_safe_for(max_abs)
    }

    /// How many rows an update of `keys` would write.
    pub fn rows_to_update(&self, keys: Keys) -> Result<usize> {
        let (engine, training) = (self.storage.engine_for(keys.len), &self.training);
        Ok(GradientTerms::new(&training.rows_after_admission(engine, keys)?.0, None)?.rows()?.len())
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
        training.finish_write(engine, &placement.rows, old_len, now);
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
        let (mut rows, next_row) = (engine.rows_of(keys)?, engine.store().len() as Row);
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
                    initial::vector(&self.settings, key, &admitted, row as usize - store.len());
                copy[..dim].iter_mut().zip(initial).for_each(|(copy, initial)| copy.set(initial));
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
                            initial::vector(&self.settings, schema.key(), &keys, position);
                        vector.iter_mut().zip(initial).for_each(|(out, number)| out.set(number));
                    }
                },
            );
        });
    }

    /// The time of the next write, which advances the clock by `steps`.
    fn next_write(&self, steps: u64) -> LastUpdate {
        LastUpdate {
            step: self.progress.step.saturating_add(steps),
            write: self.progress.writes.saturating_add(1),
        }
    }

    /// Records the time of the write in `rows`, and applies `ttl` and `max_rows`.
    fn finish_write(&mut self, engine: &mut Engine, rows: &[Row], old_len: usize, now: LastUpdate) {
        now.put(engine, rows);
        engine.note_write(rows, old_len);
        let (Settings { max_rows, ttl, .. }, progress) = (self.settings, &mut self.progress);
        let is_time =
            |ttl| now.step > progress.step && now.step.is_multiple_of(ttl / SWEEPS_PER_TTL + 1);
        if let Some(ttl) = ttl.filter(|&ttl| progress.swept_ttl != Some(ttl) || is_time(ttl)) {
            eviction::expire(engine, now, ttl);
            eviction::expire(&mut self.admission.0, now, ttl);
        }
        if let Some(max_rows) = max_rows {
            eviction::evict(engine, now, max_rows);
            let max_candidates = max_rows.saturating_mul(CANDIDATES_PER_ROW);
            eviction::evict(&mut self.admission.0, now, max_candidates);
        }
        (progress.step, progress.writes, progress.swept_ttl) = (now.step, now.write, ttl);
    }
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
