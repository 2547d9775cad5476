//! `ndtable._core`. Each binding extracts its arguments, releases the GIL if that pays, and computes.
//!
//! Each layer uses only those before it: `runtime`, `errors`, `data`, `results`, `arrow`, `input`,
//! `api`. Tensors enter through `input` and leave through `results`.

mod api;
mod arrow;
mod data;
mod errors;
mod input;
mod results;
mod runtime;

use std::collections::BTreeMap;

use api::{array_functions, constants, conversions, files, functions, streams, tables, text_file};
use data::{arrays, limits, sorting, string_dtype, strings};
use input::{argument, objects};
use ndtable_tensors::{Buffer, DType};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use runtime::{fork, interpreter};

type Object<'py> = Bound<'py, PyAny>;
type Shape = smallvec::SmallVec<[usize; 4]>;

/// Fills the caches of PyO3 and other crates that calls use. A thread that fills one gives up the
/// GIL while it holds the cache's lock, and a child forked just then would wait for it for ever.
fn warm_up(py: Python) -> errors::Result<()> {
    let array = results::vector(py, Buffer::<u8>::zeroed(1)?, DType::UInt8)?;
    arrays::elements::<u8>(&array, DType::UInt8)?;
    string_dtype::api(py)?;
    results::Allocator::get(py)?;
    pythonize::depythonize::<BTreeMap<u8, u8>>(&PyDict::new(py)).map_err(PyErr::from)?;
    py.get_type::<pyo3::panic::PanicException>(); // every fetched error is compared with it
    Ok(())
}

#[pymodule(gil_used = false)]
mod _core {
    use super::*;

    #[pymodule_export]
    use super::{
        argument::PyArgument,
        array_functions::{index_of, isin, join, unique},
        arrow::{PyArrowColumn, may_hold_codes},
        constants::PyConstantPool,
        conversions::{
            convert_times, encode_records, first_uses, read_objects, read_string_array,
            record_width, stack_columns, string_array, string_parts, strings_to_arrow, to_arrow,
        },
        errors::set_error_types,
        files::{PyLoaded, chain_of_delta, from_bytes, load, load_empty},
        functions::{
            decode_bytes_in_place, decode_raw, get_num_threads, hash_bucket, hash_cross,
            limit_vector_width, list_diff, parse_tensor, serialize_tensor, set_num_threads,
            string_join,
        },
        limits::too_many_elements,
        objects::leaf_types,
        results::RawTensor,
        streams::{PyIncomingFile, PyOutgoingFile},
        strings::PyStrings,
        tables::{
            PyDistinctKeys, PyEmbeddingTable, PyGrouping, PyHashTable, PyIndex, PyLayout, PyModel,
            PyOptimizer, PyPublisher, PyReplica, PySchema, PyShardedBatch, PySlicedFile,
            PySparseGradient, PyTable, average_gradients, check_offsets, copy_table, empty_table,
            gradient_checksum, key_slices, pack_gradients, preview_table, row_slice, sum_gradients,
            table_checksum, table_keys, table_to_arrow, table_values, table_version,
            tables_are_equal, update_tables,
        },
        text_file::{TextEntries, read_text_file},
    };

    #[cfg(windows)]
    #[pymodule_export]
    use super::files::rename;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        fork::install_handlers(module)?;
        interpreter::set_up(module.py())?;
        objects::set_up(module.py())?;
        sorting::set_up(module.py())?;
        warm_up(module.py())?;
        module.add("MAX_ELEMENTS", limits::MAX_ELEMENTS)?;
        module.add("MAX_FIELDS", ndtable_tensors::data::record::MAX_FIELDS)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("is_debug_build", cfg!(debug_assertions))
    }
}
