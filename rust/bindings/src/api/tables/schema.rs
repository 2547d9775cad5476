//! A table's schema, for what needs no table.

use std::num::NonZeroU32;
use std::sync::Arc;

use ndtable_tables::{ColumnSchema, Op, Schema, check_vectors, sharding};
use ndtable_tensors::{DType, OwnedElements, Spec, bail, excerpt};
use pyo3::prelude::*;

use super::PyShardedBatch;
use crate::data::arrays::Array;
use crate::data::spec::{PySpec, RECORD};
use crate::errors::Result;
use crate::input::argument::{Argument, Broadcast, KeyArgument};
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, compute};
use crate::{Object, results};

#[pyclass(name = "Schema", frozen, module = "ndtable._core")]
pub struct PySchema(pub Arc<Schema>);

#[pymethods]
impl PySchema {
    #[staticmethod]
    fn index(key: PySpec) -> Result<Self> {
        Ok(Self(Schema::index(key.checked()?)?.into()))
    }

    /// `default` is one value, or a scalar.
    #[staticmethod]
    fn hash_table(py: Python, key: PySpec, value: PySpec, default: &Object) -> Result<Self> {
        let (value, key) = (value.checked()?, key.checked()?);
        let default = Argument::read(default, value.dtype())?;
        let default = default.into_values(py, &value, &[], Broadcast::Scalar)?.into_owned(py)?;
        Ok(Self(Schema::hash_table(key, value, default)?.into()))
    }

    /// The dtype and the shape of a key.
    #[getter]
    fn key(&self) -> (&str, &[usize]) {
        outline(self.0.key())
    }

    /// The name and the dtype of each field, if a key is a record.
    #[getter]
    fn fields(&self) -> Option<Vec<(&str, &str)>> {
        let fields = self.0.key().record()?.fields().iter();
        Some(fields.map(|field| (&field.name[..], field.dtype.name())).collect())
    }

    #[getter]
    fn value(&self) -> (&str, &[usize]) {
        outline(&value_of(&self.0).spec)
    }

    /// A copy of the default value, as an array even if it has no axes.
    fn default<'py>(&self, py: Python<'py>) -> Result<Array<'py>> {
        let value = value_of(&self.0);
        let (default, spec) = (value.default(), &value.spec);
        let copy = compute(py, Cost::of(0, default.byte_len()), || OwnedElements::copy_of(default));
        results::array(py, copy?, spec.dtype(), spec.shape())
    }

    /// The name of the class of its tables.
    #[getter]
    fn kind(&self) -> &'static str {
        self.0.class()
    }

    fn check_accumulate(&self, op: &Object) -> Result<()> {
        checked_op(&self.0, op).map(drop)
    }

    /// Refuses float32 `vectors` that an `EmbeddingTable` would.
    fn check_vectors(&self, py: Python, vectors: &Object) -> Result<()> {
        let vectors = Argument::read(vectors, DType::Float32)?;
        let (vectors, dim) = (vectors.elements().numbers(), self.0.dim());
        Ok(compute(py, Cost::of(0, vectors.len()), || check_vectors(vectors, dim))?)
    }

    /// The positions of `keys` in order of their shard, and where each shard's end.
    fn split<'py>(
        &self,
        py: Python<'py>,
        keys: &Object<'py>,
        shard_count: NonZeroU32,
    ) -> Result<(Array<'py>, Array<'py>)> {
        let argument = KeyArgument::read(keys, self.0.key())?;
        let keys = argument.keys();
        let cost = Cost::of(keys.len, keys.elements.byte_len());
        let split = compute(py, cost, || sharding::split(self.0.key(), keys, shard_count))?;
        let positions = results::vector(py, split.positions, DType::Int64)?;
        Ok((positions, results::vector(py, split.ends, DType::Int64)?))
    }

    /// The distinct ones of `keys`, by shard. `to_store` refuses those that no table would hold.
    #[pyo3(signature = (keys, shard_count, *, to_store))]
    fn sharded_batch(
        &self,
        keys: &Object,
        shard_count: NonZeroU32,
        to_store: bool,
    ) -> Result<PyShardedBatch> {
        PyShardedBatch::new(&self.0, keys, shard_count, to_store)
    }
}

#[inline]
pub fn value_of(schema: &Schema) -> &ColumnSchema {
    schema.value().expect("the schema is not that of an Index")
}

/// The `op` of `accumulate`, if the values of `schema` can be accumulated.
pub fn checked_op(schema: &Schema, op: &Object) -> Result<Op> {
    let op = match op.extract() {
        Ok("add") => Op::Add,
        Ok("min") => Op::Min,
        Ok("max") => Op::Max,
        _ => {
            guard_thread_exit(op.py());
            let shown = excerpt(op.repr()?.to_string().as_bytes());
            bail!(InvalidArgument, "op must be 'add', 'min' or 'max', not {shown}")
        }
    };
    op.check_dtype(value_of(schema).spec.dtype())?;
    Ok(op)
}

fn outline(spec: &Spec) -> (&str, &[usize]) {
    if spec.record().is_some() { (RECORD, &[]) } else { (spec.dtype().name(), spec.shape()) }
}
