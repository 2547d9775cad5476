//! The calls of a `Replica`.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndtable_tables::published::{self, NamedArray, PublishedFile};
use ndtable_tables::{Keys, Replica, ReplicaTable, Schema};
use ndtable_tensors::{DType, OwnedElements, bail};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMappingProxy};

use super::collection::PyLayout;
use super::pooling::{PyBags, look_up};
use super::schema::value_of;
use super::{PySchema, features_to_python, read_file, verify_if};
use crate::Object;
use crate::data::arrays::Array;
use crate::errors::Result;
use crate::input::argument::{KeyArgument, fast_path};
use crate::results::{self, Output, Packing};
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, GilSafeLock, compute};

/// A read-only mapping of read-only arrays. Unlike a `Py`, it can be cloned without the GIL.
type Arrays = Arc<Py<PyMappingProxy>>;

/// One version.
struct Served {
    replica: Replica,
    arrays: Arrays,
}

#[pyclass(name = "Replica", frozen, module = "ndtable._core")]
pub struct PyReplica {
    #[pyo3(get)]
    features: Py<PyAny>,
    schemas: Vec<Arc<Schema>>,
    served: GilSafeLock<Served>,
}

#[pymethods]
impl PyReplica {
    /// See [`read`] for `if_slow`.
    #[staticmethod]
    #[pyo3(signature = (path, *, verify, if_slow))]
    fn open(py: Python, path: PathBuf, verify: bool, if_slow: &Object) -> Result<Self> {
        match read(&path, verify, if_slow)? {
            (PublishedFile::Full(replica, _), arrays) => Ok(Self {
                features: features_to_python(py, replica.features())?.unbind(),
                schemas: replica.tables().iter().map(|table| table.schema().clone()).collect(),
                served: GilSafeLock::new(Served {
                    replica: *replica,
                    arrays: to_mapping(py, arrays.unwrap_or_default())?,
                }),
            }),
            (PublishedFile::Delta(delta), _) => bail!(
                FailedPrecondition,
                "A replica begins with a full file, version 0, but this is delta {}",
                delta.version.number
            ),
        }
    }

    /// Readers wait only for the write lock's part. What it replaces is freed after that.
    #[pyo3(signature = (path, *, verify, if_slow))]
    fn apply(&self, py: Python, path: PathBuf, verify: bool, if_slow: &Object) -> Result<()> {
        match read(&path, verify, if_slow)? {
            (PublishedFile::Full(replica, _), arrays) => {
                let arrays = to_mapping(py, arrays.unwrap_or_default())?;
                let mut other = Served { replica: *replica, arrays };
                let swap = |own: &mut Served| {
                    let checked = own.replica.check_replaceable_by(&other.replica);
                    checked.map(|()| mem::swap(own, &mut other))
                };
                self.served.write(py, |_| Cost::Small, swap)?;
                compute(py, Cost::Large, || drop(other.replica));
            }
            (PublishedFile::Delta(delta), arrays) => {
                let mut arrays = arrays.map(|arrays| to_mapping(py, arrays)).transpose()?;
                let prepare = |own: &Served| own.replica.prepare(&delta);
                let mut prepared = self.served.read(py, Cost::Large, prepare)?;
                let apply = |own: &mut Served| {
                    let applied = own.replica.apply(&delta, &mut prepared);
                    applied.map(|()| arrays.as_mut().map(|new| mem::swap(&mut own.arrays, new)))
                };
                self.served.write(py, |_| Cost::Large, apply)?;
                compute(py, Cost::Large, || drop((delta, prepared)));
            }
        }
        Ok(())
    }

    #[getter]
    fn schemas(&self) -> Vec<PySchema> {
        self.schemas.iter().cloned().map(PySchema).collect()
    }

    #[getter]
    fn version(&self, py: Python) -> u64 {
        self.served.read(py, Cost::Small, |own| own.replica.number())
    }

    #[getter]
    fn arrays(&self, py: Python) -> Py<PyMappingProxy> {
        self.served.read(py, Cost::Small, |own| own.arrays.clone()).clone_ref(py)
    }

    fn __len__(&self, py: Python) -> usize {
        let count = |own: &Served| own.replica.tables().iter().map(ReplicaTable::entries).sum();
        self.served.read(py, Cost::Small, count)
    }

    /// The vectors of the only table, in a pair with the arrays if `return_arrays`.
    fn lookup<'py>(
        &self,
        keys: &Object<'py>,
        bags: Option<PyBags<'py>>,
        return_arrays: bool,
    ) -> Result<Object<'py>> {
        let py = keys.py();
        fast_path(keys, || {
            let mut arrays = None;
            let vectors = look_up(&self.schemas[0], keys, bags, |keys, bags, out| {
                let bytes = out.len();
                let cost = |own: &Served| cost_of(&own.replica.tables()[0], keys, bytes);
                self.served.read_with_cost(py, cost, |own| {
                    arrays = return_arrays.then(|| own.arrays.clone());
                    own.replica.tables()[0].lookup(keys, bags, out)
                })
            })?;
            let Some(arrays) = arrays else { return Ok(vectors) };
            Ok((vectors, &*arrays).into_bound_py_any(py)?)
        })
    }

    /// The matrix of a batch and the arrays, or what [`PyLayout::with_batch`] gives instead.
    fn lookup_features<'py>(
        &self,
        py: Python<'py>,
        columns: Vec<Object<'py>>,
        bags: Vec<Option<PyBags<'py>>>,
        layout: &PyLayout,
    ) -> Result<Object<'py>> {
        layout.check_tables(self.schemas.iter().map(|schema| &**schema))?;
        layout.with_batch(py, &columns, &bags, |batch, shape| {
            let mut matrix = Output::new(py, DType::Float32, shape)?;
            let out = matrix.elements();
            let key_count = batch.iter().map(|feature| feature.keys.len).sum();
            let key_bytes = batch.iter().map(|feature| feature.keys.elements.byte_len()).sum();
            let least = Cost::of(key_count, out.len().max(key_bytes));
            let cost = |own: &Served| {
                let tables =
                    layout.layout.features().iter().map(|&(at, _)| &own.replica.tables()[at]);
                let bytes = tables.zip(batch).map(|(table, own)| row_bytes(table, own.keys));
                least.max(Cost::of(0, bytes.fold(0, usize::saturating_add)))
            };
            let arrays = self.served.read_with_cost(py, cost, |own| {
                own.replica.lookup(&layout.layout, batch, out).map(|()| own.arrays.clone())
            });
            let arrays = arrays.map_err(|refusal| layout.naming_feature(refusal))?;
            Ok((matrix.finish()?, &*arrays).into_bound_py_any(py)?)
        })
    }

    /// Which keys the only table has.
    fn contains<'py>(&self, py: Python<'py>, keys: &Object<'py>) -> Result<Object<'py>> {
        fast_path(keys, || {
            let argument = KeyArgument::read(keys, self.schemas[0].key())?;
            let mut found = Output::new(py, DType::Bool, argument.batch())?;
            let (keys, flags) = (argument.keys(), found.elements());
            let cost = |own: &Served| cost_of(&own.replica.tables()[0], keys, 0);
            let contains = |own: &Served| own.replica.tables()[0].contains(keys, flags);
            self.served.read_with_cost(py, cost, contains)?;
            found.finish()
        })
    }

    /// The keys and the vectors of each table.
    fn export<'py>(&self, py: Python<'py>) -> Result<Vec<(Object<'py>, Array<'py>)>> {
        let export = |own: &Served| own.replica.tables().iter().map(ReplicaTable::export).collect();
        let tables: ndtable_tensors::Result<Vec<_>> = self.served.read(py, Cost::Large, export);
        let tables = tables?.into_iter().zip(&self.schemas).map(|((keys, vectors), schema)| {
            let keys = results::listed(py, keys, schema.key(), Packing::Array)?;
            Ok((keys, results::stacked(py, vectors, &value_of(schema).spec)?))
        });
        tables.collect()
    }
}

/// Calls `if_slow`, which may raise, for a full file that cannot be read in place.
fn read(path: &Path, verify: bool, if_slow: &Object) -> Result<(PublishedFile, published::Arrays)> {
    let py = if_slow.py();
    let file = read_file(py, path, |file| published::read(file, verify_if(verify)))?;
    if let (PublishedFile::Full(_, false), _) = file {
        guard_thread_exit(py);
        if_slow.call0()?;
    }
    Ok(file)
}

fn to_mapping(py: Python, arrays: Vec<NamedArray<OwnedElements>>) -> Result<Arrays> {
    struct Numbers(OwnedElements);
    impl AsRef<[u8]> for Numbers {
        fn as_ref(&self) -> &[u8] {
            self.0.view().numbers()
        }
    }
    guard_thread_exit(py);
    let mapping = PyDict::new(py);
    for NamedArray { name, dtype, shape, elements } in arrays {
        let vector = results::shared(py, Numbers(elements), dtype)?;
        vector.call_method1("setflags", (false,))?; // an empty one has memory of its own
        mapping.set_item(name, vector.call_method1("reshape", (shape,))?)?;
    }
    Ok(PyMappingProxy::new(py, mapping.as_mapping()).unbind().into())
}

fn row_bytes(table: &ReplicaTable, keys: Keys) -> usize {
    keys.len.saturating_mul(table.row_cost())
}

fn cost_of(table: &ReplicaTable, keys: Keys, other_bytes: usize) -> Cost {
    Cost::of(keys.len, row_bytes(table, keys).max(keys.elements.byte_len()).max(other_bytes))
}
