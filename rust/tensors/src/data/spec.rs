//! The dtype and shape of one key, value or constant, and the limits on them.

use std::fmt;
use std::sync::Arc;

use crate::data::record::Record;
use crate::{DType, Elements, Result, bail};

/// NumPy's limit.
pub const MAX_RANK: usize = 64;
const MAX_ITEM_RANK: usize = 32;
const MAX_ITEM_BYTES: usize = 1 << 30;
pub(crate) const MAX_STRING_BYTES: usize = u32::MAX as usize;

/// The product of `shape`, unless it overflows int64 on the way.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    let product =
        shape.iter().try_fold(1i64, |count, &dim| count.checked_mul(dim.try_into().ok()?));
    product.map(|count| count as usize)
}

/// The type of one item: a key, a value or a constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    dtype: DType,
    shape: Vec<usize>,
    count: usize,
    /// If the item is a record, the dtype and the shape are those of its encoding.
    record: Option<Arc<Record>>,
}

impl Spec {
    pub fn new(dtype: DType, shape: Vec<usize>) -> Result<Self> {
        if shape.len() > MAX_ITEM_RANK {
            let rank = shape.len();
            bail!(ResourceExhausted, "A shape of {rank} axes passes the limit of {MAX_ITEM_RANK}");
        }
        let bytes = shape.iter().fold(dtype.size(), |bytes, &dim| bytes.saturating_mul(dim.max(1)));
        if bytes > MAX_ITEM_BYTES {
            bail!(
                ResourceExhausted,
                "One {dtype} tensor of shape {shape:?} passes the limit of 1 GiB"
            );
        }
        Ok(Self { dtype, count: shape.iter().product(), shape, record: None })
    }

    pub fn scalar(dtype: DType) -> Self {
        Self { dtype, shape: Vec::new(), count: 1, record: None }
    }

    pub fn of_record(record: Record) -> Self {
        let (width, record) = (record.width(), Some(Arc::new(record)));
        match width {
            Some(width) => Self { dtype: DType::UInt8, shape: vec![width], count: width, record },
            None => Self { record, ..Self::scalar(DType::Bytes) },
        }
    }

    #[inline]
    pub fn record(&self) -> Option<&Arc<Record>> {
        self.record.as_ref()
    }

    #[inline]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements of one item.
    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    /// The bytes of one numeric item.
    #[inline]
    pub fn width(&self) -> usize {
        self.count * self.dtype.size()
    }

    /// Whether `test` holds for the dtype or, in a record, for that of any field.
    pub fn has_dtype(&self, test: impl Fn(DType) -> bool) -> bool {
        match &self.record {
            Some(record) => record.fields().iter().any(|field| test(field.dtype)),
            None => test(self.dtype),
        }
    }

    /// The shape of a batch of these items.
    pub fn batched(&self, batch: &[usize]) -> Vec<usize> {
        [batch, &self.shape].concat()
    }

    /// Refuses `items` if one may not be stored. `name` names an item in the message, and
    /// `position_of` gives its position in the caller's batch, or `None` for a null, which is
    /// skipped.
    pub fn check_storable(
        &self,
        name: &str,
        items: Elements,
        position_of: impl Fn(usize) -> Option<usize>,
    ) -> Result<()> {
        let Elements::Strings(strings) = items else { return Ok(()) };
        for (field, item) in
            self.record.iter().flat_map(|record| record.invalid_utf8_fields(strings))
        {
            if let Some(at) = position_of(item) {
                bail!(InvalidArgument, "{name} {field} at position {at} is not valid UTF-8");
            }
        }
        let check_text = self.dtype == DType::Text && !strings.is_known_utf8();
        if !check_text && strings.byte_len() <= MAX_STRING_BYTES {
            return Ok(());
        }
        for (element, string) in strings.iter().enumerate() {
            let too_long = string.len() > MAX_STRING_BYTES;
            if (too_long || check_text && !string.is_utf8())
                && let Some(at) = position_of(element / self.count.max(1))
            {
                if too_long {
                    bail!(ResourceExhausted, "{name} at position {at} passes the limit of 4 GiB");
                }
                bail!(InvalidArgument, "{name} at position {at} is not valid UTF-8");
            }
        }
        Ok(())
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.record {
            Some(record) => {
                let fields = record.fields().iter().map(|field| (&field.name, field.dtype.name()));
                formatter.debug_map().entries(fields).finish()
            }
            None if self.shape.is_empty() => write!(formatter, "{}", self.dtype),
            None => write!(formatter, "{}{:?}", self.dtype, self.shape),
        }
    }
}
