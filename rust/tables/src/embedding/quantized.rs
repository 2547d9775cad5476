//! Looking up and pooling straight from the rows of any [`Precision`].

use std::marker::PhantomData;

use ndtable_tensors::{Out, Result};

use super::Vectors;
use super::matrix::{FeatureVectors, read_matrix};
use super::pooling::VectorSource;
use super::precision::{Code, Element, Half, Precision};
use crate::Row;

/// Vectors whose columns hold rows of `E`.
struct Quantized<'a, E>(&'a Vectors<'a>, PhantomData<E>);

impl<E: Element> VectorSource<E> for Quantized<'_, E> {
    #[inline(always)]
    fn stored(&self, row: Row) -> Option<&[E]> {
        Some(bytemuck::cast_slice(self.0.cell(row)?))
    }
}

impl Precision {
    /// As [`read_matrix`], for `features` whose rows all have this precision.
    pub(crate) fn read_matrix(
        self,
        features: &[FeatureVectors<Vectors>],
        width: usize,
        out: &mut [impl Out<u8>],
    ) -> Result<()> {
        match self {
            Self::Float32 => read_matrix(features, width, out),
            Self::Float16 => read_as::<Half>(features, width, out),
            Self::Int8 => read_as::<Code>(features, width, out),
        }
    }
}

fn read_as<E: Element>(
    features: &[FeatureVectors<Vectors>],
    width: usize,
    out: &mut [impl Out<u8>],
) -> Result<()> {
    let features = features.iter().map(|feature| FeatureVectors {
        source: Quantized::<E>(&feature.source, PhantomData),
        rows: feature.rows,
        bags: feature.bags,
        columns: feature.columns.clone(),
    });
    read_matrix(&features.collect::<Vec<_>>(), width, out)
}
