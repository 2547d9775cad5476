//! The calls that show, compare and export the entries of a table of any kind.

use ndtable_tables::entries::{self, Excerpt, Limits, value_spec};
use ndtable_tensors::bail;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::base::{PyTable, cost_of_all};
use crate::Object;
use crate::arrow::{self, Exported};
use crate::data::arrays::Array;
use crate::errors::Result;
use crate::results::{self, Packing};
use crate::runtime::locks::{Cost, LockSet, compute};

#[pyfunction]
pub fn table_keys<'py>(py: Python<'py>, base: &PyTable) -> Result<Object<'py>> {
    let keys = base.table.read_with_cost(py, cost_of_all, entries::keys)?;
    results::listed(py, keys, base.table.key(), Packing::Array)
}

#[pyfunction]
pub fn table_values<'py>(py: Python<'py>, base: &PyTable) -> Result<Array<'py>> {
    let values = base.table.read_with_cost(py, cost_of_all, entries::values)?;
    results::stacked(py, values, &value_spec(&base.table.schema))
}

/// The number of entries, and a matrix for each excerpt of [`entries::preview`].
#[pyfunction]
#[pyo3(signature = (base, *, entries, elements, bytes))]
pub fn preview_table<'py>(
    py: Python<'py>,
    base: &PyTable,
    entries: usize,
    elements: usize,
    bytes: usize,
) -> Result<(usize, Vec<Array<'py>>)> {
    let limits = Limits { entries, elements, bytes };
    let (len, excerpts) =
        base.table.read(py, Cost::Medium, |table| (table.len(), entries::preview(table, limits)));
    let matrix = |Excerpt { spec, items }| results::stacked(py, items, &spec);
    Ok((len, excerpts?.into_iter().map(matrix).collect::<Result<_>>()?))
}

/// See [`entries::are_equal`]. It is `None` if their specs differ.
#[pyfunction]
pub fn tables_are_equal(py: Python, first: &PyTable, second: &PyTable) -> Result<Option<bool>> {
    let (first, second) = (&first.table, &second.table);
    if first.key() != second.key() || value_spec(&first.schema) != value_spec(&second.schema) {
        return Ok(None);
    }
    if std::sync::Arc::ptr_eq(first, second) {
        return Ok(Some(true));
    }
    let locks = LockSet::new([&***first, &***second].into_iter())?;
    let compare =
        locks.read(py, |both| cost_of_all(both[0]), |both| entries::are_equal(both[0], both[1]));
    Ok(Some(compare?))
}

/// The capsule of an Arrow stream of all the entries, in columns with these `names`.
#[pyfunction]
pub fn table_to_arrow<'py>(
    py: Python<'py>,
    base: &PyTable,
    names: Vec<String>,
) -> Result<Bound<'py, PyCapsule>> {
    if names.iter().any(|name| name.contains('\0')) {
        bail!(InvalidArgument, "Arrow cannot name a column after a field whose name holds a NUL");
    }
    let (keys, values, zones) = base.table.read_with_cost(py, cost_of_all, |table| {
        (entries::keys(table), entries::values(table), table.zones().to_vec())
    });
    let (keys, values, schema) = (keys?, values?, &base.table.schema);
    let bytes = keys.elements.view().byte_len() + values.elements.view().byte_len();
    let batch = compute(py, Cost::of(keys.len, bytes), || {
        let mut columns = arrow::columns_of(keys, schema.key(), &zones)?;
        columns.extend(arrow::columns_of(values, &value_spec(schema), &[])?);
        Exported::of_fields(&names, columns)
    });
    batch?.into_stream(py)
}
