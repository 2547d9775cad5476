//! What the objects of torch, pandas and polars hold, where that is only a call away.
//!
//! This only spares a call the Python layer, which has the rules and the messages. So it
//! leaves alone any subclass, and anything that raises.

use numpy::PyArrayDescr;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::Object;
use crate::arrow::{MAX_POLARS_ROWS_TO_DECODE, may_hold_codes};
use crate::data::arrays;
use crate::data::limits::MAX_ELEMENTS;
use crate::runtime::imports::{self, Class, name};

static TENSOR: Class = Class::new("torch", "Tensor");
static COLUMNS: [Class; 2] = [Class::new("pandas", "Series"), Class::new("pandas", "Index")];
static POLARS_SERIES: Class = Class::new("polars", "Series");
static ARROW_ARRAY: Class = Class::new("pandas.arrays", "ArrowExtensionArray");

/// Torch copies a far larger row on its threads, for which a forked child would wait for ever.
const MAX_ROW_ELEMENTS: usize = 1 << 14;

/// The NumPy array or the Arrow column that `object` stands for. That of polars has no codes.
pub fn contents<'py>(object: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    let contents = if TENSOR.is_type_of(object) {
        of_tensor(object)
    } else if let Ok(rows) = object.cast_exact() {
        of_rows(rows)
    } else if COLUMNS.iter().any(|class| class.is_type_of(object)) {
        of_column(object)
    } else if POLARS_SERIES.is_type_of(object) {
        of_codes(object)
    } else {
        Ok(None)
    };
    match contents {
        Err(error) if error.is_instance_of::<PyException>(object.py()) => Ok(None),
        contents_or_interrupt => contents_or_interrupt,
    }
}

fn of_tensor<'py>(tensor: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    // Inside a transform, `numpy` may give an array of no memory, or of other memory.
    let address = |of: &Object| of.call_method0(name!(of, "data_ptr"))?.extract::<usize>();
    if address(&tensor.call_method0(name!(tensor, "untyped_storage"))?)? == 0 {
        return Ok(None);
    }
    let (own, array) = (address(tensor)?, tensor.call_method0(name!(tensor, "numpy"))?);
    let memory = arrays::exact(&array).and_then(arrays::memory);
    Ok(memory.is_some_and(|memory| memory.addr() == own).then_some(array))
}

fn of_rows<'py>(rows: &Bound<'py, PyList>) -> PyResult<Option<Object<'py>>> {
    let Some(first) = rows.iter().next().filter(|row| TENSOR.is_type_of(row)) else {
        return Ok(None);
    };
    let rows = rows.as_sequence().to_tuple()?; // so that the rows which are checked are stacked
    let (dtype, size) = (
        first.getattr(name!(first, "dtype"))?,
        first.call_method0(name!(first, "numel"))?.extract()?,
    );
    // Stacking would promote the dtypes.
    let is_alike = |row: Object| {
        TENSOR.is_type_of(&row) && row.getattr(name!(row, "dtype")).is_ok_and(|own| own.is(&dtype))
    };
    if size > MAX_ROW_ELEMENTS
        || rows.len().saturating_mul(size) > MAX_ELEMENTS
        || !rows.iter().all(is_alike)
    {
        return Ok(None);
    }
    let Some(torch) = imports::imported(rows.py(), "torch") else { return Ok(None) };
    of_tensor(&torch.call_method1(name!(torch, "stack"), (rows,))?)
}

fn of_column<'py>(column: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    if column.getattr(name!(column, "dtype"))?.is_instance_of::<PyArrayDescr>() {
        return column.getattr(name!(column, "values")).map(Some);
    }
    let array = column.getattr(name!(column, "array"))?;
    ARROW_ARRAY
        .includes(&array)
        .then(|| array.call_method0(name!(array, "__arrow_array__")))
        .transpose()
}

fn of_codes<'py>(series: &Object<'py>) -> PyResult<Option<Object<'py>>> {
    let Some(polars) = imports::imported(series.py(), "polars") else { return Ok(None) };
    if series.len()? > MAX_POLARS_ROWS_TO_DECODE || !may_hold_codes(series)? {
        return Ok(None);
    }
    series
        .call_method1(name!(series, "cast"), (polars.getattr(name!(polars, "String"))?,))
        .map(Some)
}
