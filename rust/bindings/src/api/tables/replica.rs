//! The calls of a `Replica`.

use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ndtable_tables::published::{self, NamedArray, PublishedFile};
use ndtable_tables::{Keys, Replica, ReplicaTable, Schema};
use ndtable_tensors::{DType, OwnedElements, bail};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMappingProxy, PyTuple};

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
    /// One that is known to suit the schemas. It is set only with the GIL held.
    checked_layout: OnceLock<Py<PyLayout>>,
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
                checked_layout: OnceLock::new(),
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
        columns: Vec<Object<'py>>,
        bags: Vec<Option<PyBags<'py>>>,
        layout: &Bound<'py, PyLayout>,
    ) -> Result<Object<'py>> {
        self.look_up(layout, &columns, &bags)
    }

    /// As `lookup_features`, for the columns `names` of a dict, which are not pooled. It gives an
    /// empty list if one is missing.
    fn lookup_dict<'py>(
        &self,
        batch: &Bound<'py, PyDict>,
        names: &Bound<'py, PyTuple>,
        layout: &Bound<'py, PyLayout>,
    ) -> Result<Object<'py>> {
        guard_thread_exit(batch.py());
        let mut columns = Vec::with_capacity(names.len());
        for name in names.iter_borrowed() {
            let Some(column) = batch.get_item(name)? else {
                return Ok(PyList::empty(batch.py()).into_any());
            };
            columns.push(column);
        }
        self.look_up(layout, &columns, &Vec::from_iter(columns.iter().map(|_| None)))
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

impl PyReplica {
    fn look_up<'py>(
        &self,
        layout: &Bound<'py, PyLayout>,
        columns: &[Object<'py>],
        bags: &[Option<PyBags<'py>>],
    ) -> Result<Object<'py>> {
        let (py, own_layout) = (layout.py(), layout.get());
        if !self.checked_layout.get().is_some_and(|checked| checked.is(layout)) {
            own_layout.check_tables(self.schemas.iter().map(|schema| &**schema))?;
            let _ = self.checked_layout.set(layout.clone().unbind());
        }
        own_layout.with_batch(py, columns, bags, |batch, shape| {
            let mut matrix = Output::new(py, DType::Float32, shape)?;
            let (layout, out) = (&own_layout.layout, matrix.elements());
            let least = Cost::of(0, out.len());
            let cost = |own: &Served| {
                let (mut count, mut bytes) = (0, 0usize);
                for ((table, _), feature) in layout.features().iter().zip(batch) {
                    count += feature.keys.len;
                    bytes =
                        bytes.saturating_add(work_of(&own.replica.tables()[*table], &feature.keys));
                }
                Cost::of(count, bytes).max(least)
            };
            let arrays = self.served.read_with_cost(py, cost, |own| {
                own.replica.lookup(layout, batch, out).map(|()| own.arrays.clone())
            });
            let arrays = arrays.map_err(|refusal| own_layout.naming_feature(refusal))?;
            Ok((matrix.finish()?, &*arrays).into_bound_py_any(py)?)
        })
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

/// About the bytes that are read to look `keys` up.
#[inline]
fn work_of(table: &ReplicaTable, keys: &Keys) -> usize {
    keys.len.saturating_mul(table.row_cost()).max(keys.elements.byte_len())
}

fn cost_of(table: &ReplicaTable, keys: Keys, other_bytes: usize) -> Cost {
    Cost::of(keys.len, work_of(table, &keys).max(other_bytes))
}
