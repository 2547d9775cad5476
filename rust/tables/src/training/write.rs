//! The writes of an `EmbeddingTable`. Each plans all that it needs before it changes anything.

use std::sync::Arc;

use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, Elements, Result, bail, threads};

use super::floats::floats_mut;
use super::forgetting::{self, Stamp};
use super::grouping::distinct;
use super::optimizers::Steps;
use super::terms::Terms;
use super::{Bags, Limits, Optimizer, STATE, Training, initial, schema_of};
use crate::engine::Engine;
use crate::schema::{ColumnId, Schema};
use crate::{Keys, Operand, Row};

/// How many keys may wait, for each row that the table may have.
const WAITING_FOR_EACH_ROW: usize = 2;
/// Expired rows are looked for so many times in a `ttl`.
const SWEEPS_IN_A_TTL: u64 = 8;

impl Training {
    /// One step of training. `given` has a gradient for each key or, with `bags`, for each bag.
    pub fn update(
        &mut self,
        engine: &mut Engine,
        keys: Keys,
        bags: Option<&Bags>,
        given: &[u8],
        optimizer: &Optimizer,
    ) -> Result<()> {
        optimizer.check()?;
        let schema = engine.store().schema().clone();
        keys.check_storable(&schema[ColumnId::KEY])?;
        let (dim, old_len) = (schema[ColumnId::VALUE].spec.count(), engine.store().len());
        let mut rows = engine.rows_of(keys)?;
        let newcomers =
            self.waiting.judge(&keys, &mut rows, old_len as Row, self.settings.limits.min_count)?;
        let terms = Terms::new(&rows, bags)?;
        let (written, summation) = (terms.rows()?, terms.summation(dim)?);
        self.check_fits(written.len())?;
        let len = old_len + newcomers.as_ref().map_or(0, |newcomers| newcomers.admitted.len);
        let fresh_state = self.fresh_state(&schema, optimizer, len)?;

        let now = self.next_stamp(1);
        if let Some(mut newcomers) = newcomers {
            self.waiting
                .settle(&mut newcomers, now, |admitted| engine.write(admitted, &[]).map(drop))?;
            self.initialize(engine, Keys::plain(newcomers.admitted.view()));
        }
        if let Some((schema, cells)) = fresh_state {
            engine.replace_column(STATE, schema, cells);
            self.progress.optimizer = optimizer.kind();
        }
        let [vectors, states] = engine.apart_mut([ColumnId::VALUE, STATE]).map(floats_mut);
        summation.run(given, Steps::new(optimizer, dim, vectors, states));
        self.finish_write(engine, &written, old_len, now);
        Ok(())
    }

    /// How many rows an update of `keys` would write.
    pub fn rows_to_update(&self, engine: &Engine, keys: Keys) -> Result<usize> {
        let (mut rows, len) = (engine.rows_of(keys)?, engine.store().len());
        self.waiting.judge(&keys, &mut rows, len as Row, self.settings.limits.min_count)?;
        Ok(Terms::new(&rows, None)?.rows()?.len())
    }

    /// Sets rows, with fresh state and no admission.
    pub fn insert(&mut self, engine: &mut Engine, keys: Keys, vectors: Elements) -> Result<()> {
        if self.check_fits(keys.len).is_err() {
            self.check_fits(distinct(engine.store().schema().key(), keys)?.0.len)?;
        }
        let (old_len, mut served) = (engine.store().len(), self.waiting.0.rows_of(keys)?);
        let mut placement = engine.write(keys, &[(ColumnId::VALUE, Operand::PerKey(vectors))])?;
        engine.numbers_mut(STATE).scatter(placement.rows(), |state, _| state.fill(0));
        self.waiting.0.remove_rows(&mut served);
        self.finish_write(engine, placement.rows(), old_len, self.next_stamp(0));
        Ok(())
    }

    /// Removes rows and waiting keys, and returns how many rows went.
    pub fn remove(&mut self, engine: &mut Engine, keys: Keys) -> Result<usize> {
        let mut waiting = self.waiting.0.rows_of(keys)?;
        engine.remove(keys).inspect(|_| self.waiting.0.remove_rows(&mut waiting))
    }

    fn check_fits(&self, rows: usize) -> Result<()> {
        match self.settings.limits.max_rows {
            Some(max_rows) if rows > max_rows => {
                bail!(
                    ResourceExhausted,
                    "One write needs {rows} rows, more than max_rows={max_rows}"
                )
            }
            _ => Ok(()),
        }
    }

    /// The schema and the cells for `len` rows of state, if the rows hold another kind.
    fn fresh_state(
        &self,
        schema: &Schema,
        optimizer: &Optimizer,
        len: usize,
    ) -> Result<Option<(Arc<Schema>, Buffer<u8>)>> {
        if optimizer.kind() == self.progress.optimizer {
            return Ok(None);
        }
        let dim = schema[ColumnId::VALUE].spec.count();
        let schema = schema_of(schema.key(), dim, optimizer.kind().state_len(dim))?;
        let cells = Buffer::zeroed(len * schema[STATE].spec.width())?;
        Ok(Some((schema.into(), cells)))
    }

    /// Gives the last rows, which hold `keys`, their initial vectors.
    fn initialize(&self, engine: &mut Engine, keys: Keys) {
        let schema = engine.store().schema().clone();
        let (dim, [vectors]) =
            (schema[ColumnId::VALUE].spec.count(), engine.apart_mut([ColumnId::VALUE]));
        let vectors = floats_mut(vectors);
        let first = vectors.len() - keys.len * dim;
        threads::for_each(
            threads::tasks(keys.len, &mut vectors[first..], dim),
            |(span, vectors)| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (position, vector) in span.zip(vectors.chunks_exact_mut(dim)) {
                            let initial =
                                initial::vector(&self.settings, schema.key(), &keys, position);
                            vector
                                .iter_mut()
                                .zip(initial)
                                .for_each(|(number, initial)| number.set(initial));
                        }
                    },
                );
            },
        );
    }

    /// That of the next write, which advances the clock by so many `steps`.
    fn next_stamp(&self, steps: u64) -> Stamp {
        Stamp {
            step: self.progress.step.saturating_add(steps),
            write: self.progress.writes.saturating_add(1),
        }
    }

    /// Stamps the `rows` that were written, and forgets what the limits no longer allow.
    fn finish_write(&mut self, engine: &mut Engine, rows: &[Row], old_len: usize, now: Stamp) {
        now.put(engine, rows);
        engine.note_write(rows, old_len);
        let (Limits { max_rows, ttl, .. }, progress) = (self.settings.limits, &mut self.progress);
        let is_time =
            |ttl| now.step > progress.step && now.step.is_multiple_of(ttl / SWEEPS_IN_A_TTL + 1);
        if let Some(ttl) = ttl.filter(|&ttl| progress.swept_ttl != Some(ttl) || is_time(ttl)) {
            forgetting::expire(engine, now, ttl);
            forgetting::expire(&mut self.waiting.0, now, ttl);
        }
        if let Some(max_rows) = max_rows {
            forgetting::evict(engine, now, max_rows);
            forgetting::evict(
                &mut self.waiting.0,
                now,
                max_rows.saturating_mul(WAITING_FOR_EACH_ROW),
            );
        }
        (progress.step, progress.writes, progress.swept_ttl) = (now.step, now.write, ttl);
    }
}
