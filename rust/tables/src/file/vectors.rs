//! The vectors of a published file, in float32 or in smaller rows.

use ndtable_tensors::data::record::Field;
use ndtable_tensors::simd::vectorized;
use ndtable_tensors::{Buffer, DType, Error, Result, Spec, error, excerpt};

use super::plan::FilePlan;
use super::reader::Reader;
use super::sink::ChecksumWriter;
use super::{Feature, damaged, names, too_new};
use crate::Row;
use crate::embedding::Precision;
use crate::schema::{ColumnId, ColumnSchema};
use crate::store::{Column, RowStore};

impl<'a> FilePlan<'a> {
    /// The vectors in the `chosen` rows of `store`, or else in all. An error names the `feature`.
    pub(super) fn add_vectors(
        &mut self,
        store: &'a RowStore,
        chosen: Option<&'a [Row]>,
        precision: Precision,
        feature: Option<&'a Feature>,
    ) -> Result<()> {
        let vectors = store.column(ColumnId::VALUE);
        if precision == Precision::Float32 {
            self.add_column(ColumnSchema::VALUE, vectors, chosen);
            return Ok(());
        }
        let spec = precision.row(vectors.spec.count())?;
        let (len, width) = (chosen.map_or(store.len(), <[Row]>::len), spec.width());
        self.add_encoded(precision, &spec, len, move |sink| {
            sink.write_in_runs(len, width, |span, run| {
                let encoded = vectorized(
                    #[inline(always)]
                    || {
                        for (at, out) in span.zip(run.chunks_exact_mut(width)) {
                            let row = chosen.map_or(at, |rows| rows[at] as usize);
                            precision.encode(vectors.cell(row), out).map_err(|by| (row, by))?;
                        }
                        Ok(())
                    },
                );
                encoded.map_err(|(row, largest)| {
                    let key = shown_key(store.column(ColumnId::KEY), row);
                    unfit(precision, feature, &key, largest)
                })
            })
        });
        Ok(())
    }

    /// `len` rows of `spec`, which `write` gives.
    pub(super) fn add_encoded(
        &mut self,
        precision: Precision,
        spec: &Spec,
        len: usize,
        write: impl Fn(&mut ChecksumWriter) -> Result<()> + 'a,
    ) {
        if precision != Precision::Float32 {
            self.header.require_version(3);
            self.set(names::QUANTIZED, precision.name());
        }
        self.header.set_spec(ColumnSchema::VALUE, spec);
        self.add_written(names::items(ColumnSchema::VALUE), spec, &[len], write);
    }

    /// A default of zero bytes, which are zeros in every precision.
    pub(super) fn add_zero_default(&mut self, column: &str, spec: &Spec) {
        let width = spec.width();
        self.add_written(names::default(column), spec, &[], move |sink| {
            sink.write(&Buffer::<u8>::zeroed(width)?)
        });
    }
}

impl Reader<'_> {
    /// The precision of one table's vectors. Any table that is not quantized counts as float32.
    pub fn precision(&self) -> Result<Precision> {
        if !self.header.has_since_version_3(names::QUANTIZED) {
            return Ok(Precision::Float32);
        }
        let name = self.header.text(names::QUANTIZED)?;
        let known = [Precision::Float16, Precision::Int8];
        let Some(precision) = known.into_iter().find(|known| known.name() == name) else {
            let name = excerpt(name.as_bytes());
            return Err(too_new(format_args!("its vectors have the unsupported dtype {name}")));
        };
        let dim = precision.dim_of(&self.header.spec(ColumnSchema::VALUE)?);
        if dim.is_none_or(|dim| Precision::Float32.row(dim).is_err()) {
            return Err(damaged(format_args!("its values are not rows of {name}")));
        }
        Ok(precision)
    }
}

#[cold]
fn unfit(precision: Precision, feature: Option<&Feature>, key: &str, largest: f32) -> Error {
    let feature =
        feature.map(|feature| format!(" in the feature '{}'", excerpt(feature.name.as_bytes())));
    let (cause, others) = match largest.is_finite() {
        true => (format!("reaches {largest:e}, and the limit is 65504"), "int8 or float32"),
        false => ("is not finite".to_owned(), "float32"),
    };
    error!(
        InvalidArgument,
        "{} cannot hold the vector of the key {key}{}, which {cause}; change or remove that row, \
         or publish as {others}",
        precision.name(),
        feature.unwrap_or_default()
    )
}

/// The key in `row`, for a message.
fn shown_key(keys: Column, row: usize) -> String {
    const MAX_PARTS: usize = 8;
    let (dtype, text) = (keys.spec.dtype(), |bytes: &[u8]| format!("'{}'", excerpt(bytes)));
    let mut parts: Vec<_> = if let Some(record) = keys.spec.record() {
        let part = |(rank, Field { dtype, .. }): (usize, &Field)| {
            let part = record.part(keys.item(row), rank);
            match dtype.is_string() {
                true => text(part.string().bytes()),
                false => shown_number(*dtype, part.integer()),
            }
        };
        record.fields().iter().enumerate().map(part).collect()
    } else if dtype.is_string() {
        keys.parts(row).take(MAX_PARTS + 1).map(|part| text(part.bytes())).collect()
    } else {
        let numbers = keys.cell(row).chunks_exact(dtype.size()).take(MAX_PARTS + 1);
        numbers.map(|number| shown_number(dtype, dtype.widen(number))).collect()
    };
    if parts.len() > MAX_PARTS {
        parts.splice(MAX_PARTS.., ["...".to_owned()]);
    }
    if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) }
}

fn shown_number(dtype: DType, number: i64) -> String {
    if let Some(float) = dtype.float_of(number) {
        return format!("{float:?}");
    }
    match dtype {
        DType::Bool => if number == 0 { "False" } else { "True" }.to_owned(),
        DType::UInt64 => number.cast_unsigned().to_string(),
        _ if dtype.is_time() => format!("{number} as {dtype}"),
        _ => number.to_string(),
    }
}
