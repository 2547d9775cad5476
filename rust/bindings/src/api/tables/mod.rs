//! The classes behind the tables.

mod base;
mod collection;
mod embedding_table;
mod entries;
mod exchange;
mod gradients;
mod hash_table;
mod index;
mod model;
mod pooling;
mod replica;
mod schema;
mod sharded_batch;
mod slices;

pub use base::{LockedTable, PyTable};
pub use collection::PyLayout;
pub use embedding_table::{PyEmbeddingTable, PyOptimizer};
pub use entries::{preview_table, table_keys, table_to_arrow, table_values, tables_are_equal};
pub use exchange::{
    average_gradients, gradient_checksum, pack_gradients, table_checksum, table_version,
};
pub use gradients::{PyDistinctKeys, PyGrouping, PySparseGradient, sum_gradients, update_tables};
pub use hash_table::PyHashTable;
pub use index::PyIndex;
pub use model::{PyModel, PyPublisher, features_to_python};
pub use pooling::check_offsets;
pub use replica::PyReplica;
pub use schema::PySchema;
pub use sharded_batch::PyShardedBatch;
pub use slices::{PySlicedFile, key_slices, row_slice};

use std::fs::File;
use std::path::Path;

use ndtable_tables::AnyTable;
use ndtable_tables::stored::Verify;
use pyo3::prelude::*;

use crate::Object;
use crate::errors::{Failure, Result};
use crate::runtime::locks::{Cost, compute};

/// `table` as an object of the class for its kind.
pub fn wrap(py: Python<'_>, table: AnyTable) -> Result<Object<'_>> {
    Ok(match table {
        AnyTable::HashTable(table) => Bound::new(py, PyTable::over(table, PyHashTable))?.into_any(),
        AnyTable::EmbeddingTable(table) => {
            Bound::new(py, PyTable::over(table, PyEmbeddingTable))?.into_any()
        }
        AnyTable::Index(table) => Bound::new(py, PyTable::over(table, PyIndex))?.into_any(),
    })
}

#[pyfunction]
pub fn empty_table<'py>(py: Python<'py>, schema: &PySchema) -> Result<Object<'py>> {
    wrap(py, AnyTable::empty(schema.0.clone()))
}

#[pyfunction]
pub fn copy_table<'py>(py: Python<'py>, base: &PyTable) -> Result<Object<'py>> {
    wrap(py, base.table.read(py, Cost::Large, |table| table.try_clone())?)
}

/// Runs `read` on the file at `path`, without the GIL.
pub fn read_file<R: Send>(
    py: Python,
    path: &Path,
    read: impl FnOnce(&File) -> ndtable_tensors::Result<R> + Send,
) -> Result<R> {
    compute(py, Cost::Large, || read(&File::open(path)?)).map_err(|error| Failure::at(path, error))
}

pub fn verify_if(verify: bool) -> Verify {
    if verify { Verify::Everything } else { Verify::Header }
}
