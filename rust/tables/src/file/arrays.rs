//! The named arrays that are published with the tables, such as a model's dense weights.

use std::collections::BTreeSet;

use ndtable_tensors::{
    DType, Elements, MAX_RANK, OwnedElements, Result, Spec, element_count, excerpt,
};

use super::plan::FilePlan;
use super::reader::Reader;
use super::{damaged, names, too_new};

/// An array of numbers, whose `elements` are borrowed to write it and owned once it is read.
pub struct NamedArray<E> {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: E,
}

impl<'a> FilePlan<'a> {
    pub fn add_arrays(&mut self, arrays: &[NamedArray<Elements<'a>>]) {
        let listed = arrays.iter().map(|array| (&array.name, array.dtype.name(), &array.shape));
        self.set(names::ARRAYS, serde_json::json!(listed.collect::<Vec<_>>()));
        self.header.require_version(3);
        for NamedArray { name, dtype, shape, elements } in arrays {
            self.add_numbers(names::array(name), *dtype, shape.clone(), elements.numbers());
        }
    }
}

impl Reader<'_> {
    /// `None` if the file lists no arrays, which in a delta means that they have not changed.
    pub fn arrays(&self) -> Result<Option<Vec<NamedArray<OwnedElements>>>> {
        if !self.header.has_since_version_3(names::ARRAYS) {
            return Ok(None);
        }
        let listed: Vec<(String, String, Vec<usize>)> =
            self.header.extensible_json(names::ARRAYS)?;
        if listed.iter().map(|(name, ..)| name).collect::<BTreeSet<_>>().len() < listed.len() {
            return Err(damaged("it holds an array twice"));
        }
        let arrays = listed.into_iter().map(|(name, dtype, shape)| self.array(name, &dtype, shape));
        arrays.collect::<Result<_>>().map(Some)
    }

    fn array(
        &self,
        name: String,
        dtype: &str,
        shape: Vec<usize>,
    ) -> Result<NamedArray<OwnedElements>> {
        let Some(dtype) = dtype.parse::<DType>().ok().filter(|dtype| !dtype.is_string()) else {
            let dtype = excerpt(dtype.as_bytes());
            return Err(too_new(format_args!("it has an array of the unsupported dtype {dtype}")));
        };
        // NumPy multiplies the other axes of an empty array too.
        let mut spans = shape.iter().map(|&len| len.max(1));
        let fits = spans.try_fold(dtype.size(), usize::checked_mul);
        let count = element_count(&shape)
            .filter(|_| shape.len() <= MAX_RANK)
            .filter(|_| fits.is_some_and(|size| isize::try_from(size).is_ok()))
            .ok_or_else(|| damaged("the shape of an array is impossible"))?;
        let items = self.read_items(&names::array(&name), &Spec::scalar(dtype), count)?;
        Ok(NamedArray { name, dtype, shape, elements: items.elements })
    }
}
