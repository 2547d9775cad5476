//! What the ranks of a process group send each other: gradients and checksums.

use std::collections::BTreeMap;

use ndtable_tables::EmbeddingTable;
use ndtable_tables::exchange::{self, Numbered};
use ndtable_tensors::DType;
use pyo3::prelude::*;

use super::{PyEmbeddingTable, PySchema, PySparseGradient};
use crate::data::arrays::{self, Array};
use crate::errors::Result;
use crate::results;
use crate::runtime::locks::{Cost, compute};

/// See [`exchange::pack`]. Each of `gradients` has the fields of a [`Numbered`].
#[pyfunction]
pub fn pack_gradients<'py>(
    py: Python<'py>,
    gradients: Vec<(u64, bool, Bound<PySparseGradient>)>,
) -> Result<Array<'py>> {
    let numbered = gradients.iter().map(|&(number, read_zeros, ref own)| Numbered {
        number,
        read_zeros,
        gradient: &own.get().0,
    });
    let numbered: Vec<_> = numbered.collect();
    let bytes = numbered.iter().map(|one| size_of_val(one.gradient.sums())).sum();
    let message = compute(py, Cost::of(0, bytes), || exchange::pack(&numbered))?;
    results::vector(py, message, DType::UInt8)
}

/// See [`exchange::average`].
#[pyfunction]
pub fn average_gradients(
    py: Python,
    messages: Vec<Array>,
    schemas: Vec<(u64, Bound<PySchema>)>,
) -> Result<Vec<(u64, bool, PySparseGradient)>> {
    let messages = messages.iter().map(|message| arrays::elements::<u8>(message, DType::UInt8));
    let messages = messages.collect::<Result<Vec<_>>>()?;
    let schemas: BTreeMap<_, _> =
        schemas.iter().map(|(number, schema)| (*number, schema.get().0.clone())).collect();
    let cost = Cost::of(0, messages.iter().map(|message| message.len()).sum());
    let means = compute(py, cost, || exchange::average(&messages, &schemas))?.into_iter();
    Ok(means.map(|one| (one.number, one.read_zeros, PySparseGradient(one.gradient))).collect())
}

/// See [`exchange::checksum`].
#[pyfunction]
pub fn gradient_checksum(py: Python, gradient: &PySparseGradient) -> u64 {
    compute(py, Cost::of(0, size_of_val(gradient.0.sums())), || exchange::checksum(&gradient.0))
}

/// See [`EmbeddingTable::version`].
#[pyfunction]
pub fn table_version(py: Python, table: &PyEmbeddingTable) -> u64 {
    table.0.read(py, Cost::Small, EmbeddingTable::version)
}

/// See [`EmbeddingTable::checksum`].
#[pyfunction]
pub fn table_checksum(py: Python, table: &PyEmbeddingTable) -> Result<String> {
    Ok(table.0.read(py, Cost::Large, EmbeddingTable::checksum)?)
}
