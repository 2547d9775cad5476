//! The calls of a `Replica`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndtable_tables::published::{self, PublishedFile};
use ndtable_tables::{Keys, Replica, Schema};
use ndtable_tensors::{DType, bail};
use pyo3::prelude::*;

use super::pooling::{PyBags, look_up};
use super::{PySchema, read_file, verify_if};
use crate::Object;
use crate::errors::Result;
use crate::input::argument::{KeyArgument, fast_path};
use crate::results::Output;
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, GilSafeLock, compute};

#[pyclass(name = "Replica", frozen, module = "ndtable._core")]
pub struct PyReplica {
    schema: Arc<Schema>,
    replica: GilSafeLock<Replica>,
}

#[pymethods]
impl PyReplica {
    /// See [`read`] for `if_slow`.
    #[staticmethod]
    #[pyo3(signature = (path, *, verify, if_slow))]
    fn open(path: PathBuf, verify: bool, if_slow: &Object) -> Result<Self> {
        match read(&path, verify, if_slow)? {
            PublishedFile::Full(replica, _) => {
                Ok(Self { schema: replica.schema().clone(), replica: GilSafeLock::new(*replica) })
            }
            PublishedFile::Delta(delta) => bail!(
                FailedPrecondition,
                "A replica begins with a full file, version 0, but this is delta {}",
                delta.version.number
            ),
        }
    }

    #[pyo3(signature = (path, *, verify, if_slow))]
    fn apply(&self, py: Python, path: PathBuf, verify: bool, if_slow: &Object) -> Result<()> {
        match read(&path, verify, if_slow)? {
            PublishedFile::Full(mut other, _) => {
                if !other.schema().has_columns_of(&self.schema) {
                    let [ours, theirs] =
                        [&self.schema, other.schema()].map(|schema| describe(schema));
                    bail!(DType, "The replica holds {ours}, but the file {theirs}");
                }
                self.replica.write(py, |_| Cost::Small, |own| std::mem::swap(own, &mut other));
                compute(py, Cost::Large, || drop(other));
            }
            PublishedFile::Delta(delta) => {
                let in_base = self.replica.read(py, Cost::Large, |own| own.prepare(&delta))?;
                self.replica.write(py, |_| Cost::Large, |own| own.apply(&delta, &in_base))?;
            }
        }
        Ok(())
    }

    #[getter]
    fn schema(&self) -> PySchema {
        PySchema(self.schema.clone())
    }

    #[getter]
    fn version(&self, py: Python) -> u64 {
        self.replica.read(py, Cost::Small, Replica::number)
    }

    fn __len__(&self, py: Python) -> usize {
        self.replica.read(py, Cost::Small, Replica::entries)
    }

    fn lookup<'py>(&self, keys: &Object<'py>, bags: Option<PyBags<'py>>) -> Result<Object<'py>> {
        let py = keys.py();
        fast_path(keys, || {
            look_up(&self.schema, keys, bags, |keys, bags, out| {
                let bytes = out.len();
                let cost = |replica: &Replica| cost_of(replica, keys, bytes);
                self.replica.read_with_cost(py, cost, |replica| replica.lookup(keys, bags, out))
            })
        })
    }

    fn contains<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        fast_path(keys, || {
            let argument = KeyArgument::read(keys, self.schema.key())?;
            let mut found = Output::new(py, DType::Bool, argument.batch())?;
            let (keys, flags) = (argument.keys(), found.elements());
            let cost = |replica: &Replica| cost_of(replica, keys, 0);
            self.replica.read_with_cost(py, cost, |replica| replica.contains(keys, flags))?;
            found.finish()
        })
    }
}

/// Calls `if_slow`, which may raise, for a full file that cannot be read in place.
fn read(path: &Path, verify: bool, if_slow: &Object) -> Result<PublishedFile> {
    let py = if_slow.py();
    let file = read_file(py, path, |file| published::read(file, verify_if(verify)))?;
    if let PublishedFile::Full(_, false) = file {
        guard_thread_exit(py);
        if_slow.call0()?;
    }
    Ok(file)
}

fn cost_of(replica: &Replica, keys: Keys, other_bytes: usize) -> Cost {
    let bytes = keys.len.saturating_mul(replica.row_cost());
    Cost::of(keys.len, bytes.max(keys.elements.byte_len()).max(other_bytes))
}

fn describe(schema: &Schema) -> String {
    format!("{} keys with dim={}", schema.key(), schema.dim())
}
