//! `ArrowArray`: the buffers of a chunk, as slices.
//!
//! The producer vouches that its buffers are as long as its lengths imply. All else is checked:
//! here, or before the offsets and codes in those buffers are followed.

use std::ffi::c_void;
use std::sync::{Arc, atomic::AtomicPtr};
use std::{ptr, slice};

use ndtable_tensors::{Buffer, DType, Error, PackedStrings, Result, error};
use smallvec::{CollectionAllocErr, SmallVec};

use crate::arrow::malformed;
use crate::arrow::types::{ArrowLayout, Type, VIEW_BYTES};

#[repr(C)]
pub struct ArrowArray {
    length: i64,
    null_count: i64,
    offset: i64,
    n_buffers: i64,
    n_children: i64,
    buffers: *const *const u8,
    children: *const *const ArrowArray,
    dictionary: *const ArrowArray,
    release: Option<unsafe extern "C" fn(*mut ArrowArray)>,
    private_data: *mut c_void,
}

// SAFETY: the buffers are only read, and an array may be released from any thread.
unsafe impl Send for ArrowArray {}
// SAFETY: as above.
unsafe impl Sync for ArrowArray {}

/// The buffers of an exported array that follow its validity bitmap.
pub enum Values {
    None,
    Numbers(Buffer<u8>),
    Strings(Arc<PackedStrings>),
}

impl ArrowArray {
    pub fn exported(
        len: usize,
        null_count: usize,
        validity: Option<Buffer<u8>>,
        values: Values,
        children: Vec<Self>,
    ) -> Self {
        // An `AtomicPtr` has the layout of a raw pointer, and is `Send`.
        let address = |start: *const u8| AtomicPtr::new(start.cast_mut());
        let mut buffers =
            vec![address(validity.as_ref().map_or(ptr::null(), |bits| bits.as_ptr()))];
        match &values {
            Values::None => {}
            Values::Numbers(bytes) => buffers.push(address(bytes.as_ptr())),
            Values::Strings(strings) => buffers
                .extend([strings.offsets().as_ptr().cast(), strings.bytes().as_ptr()].map(address)),
        }
        let mut array = Self::RELEASED;
        (array.length, array.null_count) = (len as i64, null_count as i64);
        (array.n_buffers, array.n_children) = (buffers.len() as i64, children.len() as i64);
        array.buffers = buffers.as_ptr().cast();
        array.release = Some(Self::release_leaked);
        (array.children, array.private_data) = super::leak(children, (buffers, validity, values));
        array
    }

    pub fn is_released(&self) -> bool {
        self.release.is_none()
    }

    /// The level inside a live array: the items of lists, the entries of codes, or a field.
    fn inner(&self, layout: ArrowLayout) -> Option<&Self> {
        let rank = match layout {
            // SAFETY: the dictionary of a live array is null or live.
            ArrowLayout::Dictionary(_) => return unsafe { self.dictionary.as_ref() },
            ArrowLayout::Field(rank) if (rank as i64) < self.n_children => rank,
            ArrowLayout::List(_) | ArrowLayout::FixedList(_) if self.n_children == 1 => 0,
            _ => return None,
        };
        // SAFETY: a live array points to as many children as it counts.
        unsafe { part(self.children, rank, 1)?[0].as_ref() }
    }

    /// This array's own buffers, unless some that `layout` needs are missing.
    ///
    /// # Safety
    /// The array must be of `layout`, and must not be released during `'a`.
    unsafe fn node<'a>(&self, layout: ArrowLayout) -> Option<Node<'a>> {
        let (len, offset) =
            (usize::try_from(self.length).ok()?, usize::try_from(self.offset).ok()?);
        let mut node = Node { len, ..Node::default() };
        if len == 0 || layout == ArrowLayout::Null {
            return Some(node);
        }
        // SAFETY: each buffer is asked for the length that the format gives it in this layout.
        unsafe {
            let starts = part(self.buffers, 0, self.n_buffers.try_into().ok()?)?;
            let bits =
                |start| Some(Bits { bytes: part(start, 0, (offset + len).div_ceil(8))?, offset });
            let values = |width: usize, count: usize| {
                part(*starts.get(1)?, offset.checked_mul(width)?, count.checked_mul(width)?)
            };
            let validity = *starts.first()?;
            // A count of -1 says that nobody has counted.
            if self.null_count > 0 || self.null_count < 0 && !validity.is_null() {
                node.validity = Some(bits(validity)?);
            }
            match layout {
                ArrowLayout::Null | ArrowLayout::FixedList(_) | ArrowLayout::Field(_) => {
                    node.first_list = offset
                }
                ArrowLayout::Bits => node.bits = bits(*starts.get(1)?)?,
                ArrowLayout::Bool8 => node.values = values(1, len)?,
                ArrowLayout::Wide { .. } => node.values = values(size_of::<i128>(), len)?,
                ArrowLayout::Days => node.values = values(DType::Int32.size(), len)?,
                ArrowLayout::FixedStrings(width) => node.values = values(width, len)?,
                ArrowLayout::Numbers(dtype) | ArrowLayout::Dictionary(dtype) => {
                    node.values = values(dtype.size(), len)?;
                }
                ArrowLayout::List(offsets) => node.values = values(offsets.size(), len + 1)?,
                ArrowLayout::Strings(_, offsets) => {
                    node.values = values(offsets.size(), len + 1)?;
                    let end = signed(&node.values[len * offsets.size()..]);
                    node.strings = part(*starts.get(2)?, 0, end.try_into().ok()?)?;
                }
                ArrowLayout::Views(_) => {
                    node.values = values(VIEW_BYTES, len)?;
                    let (&lengths, starts) = starts.get(2..)?.split_last()?;
                    let lengths = part(lengths.cast::<[u8; 8]>(), 0, starts.len())?;
                    for (&start, length) in starts.iter().zip(lengths) {
                        part(start, 0, signed(length).try_into().ok()?)?;
                    }
                    node.view_buffers = ViewBuffers { starts, lengths };
                }
            }
        }
        Some(node)
    }
}

super::releasable!(ArrowArray);

/// The `len` elements that follow the first `skipped` of a buffer, unless it cannot have them.
///
/// # Safety
/// `start` must be null, or have that many elements, which do not change during `'a`.
unsafe fn part<'a, T>(start: *const T, skipped: usize, len: usize) -> Option<&'a [T]> {
    if len == 0 {
        return Some(&[]);
    }
    isize::try_from(skipped.checked_add(len)?.checked_mul(size_of::<T>())?).ok()?;
    // SAFETY: the caller vouches for the elements.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.add(skipped), len) })
}

/// The integer of up to 8 `bytes`.
fn signed(bytes: &[u8]) -> i64 {
    let mut wide = [0; 8];
    wide[8 - bytes.len()..].copy_from_slice(bytes);
    i64::from_le_bytes(wide) >> (64 - 8 * bytes.len())
}

/// A bit for each row, from `offset` on.
#[derive(Clone, Copy, Default)]
pub struct Bits<'a> {
    pub bytes: &'a [u8],
    pub offset: usize,
}

impl Bits<'_> {
    pub fn is_set(&self, row: usize) -> bool {
        let bit = self.offset + row;
        self.bytes[bit / 8] >> (bit % 8) & 1 == 1
    }
}

/// The buffers that string views point into.
#[derive(Clone, Copy, Default)]
pub struct ViewBuffers<'a> {
    starts: &'a [*const u8],
    lengths: &'a [[u8; 8]],
}

impl<'a> ViewBuffers<'a> {
    /// The buffer of that number, or an empty one if there is none.
    #[inline]
    pub fn get(&self, number: usize) -> &'a [u8] {
        match (self.starts.get(number), self.lengths.get(number)) {
            (Some(&start), Some(&length)) if !start.is_null() => {
                // SAFETY: `ArrowArray::node` has checked each of these buffers.
                unsafe { slice::from_raw_parts(start, usize::from_le_bytes(length)) }
            }
            _ => &[],
        }
    }
}

/// One level of one chunk. What its layout does not have is empty.
#[derive(Default)]
pub struct Node<'a> {
    pub len: usize,
    /// Which rows are not null, if any may be.
    pub validity: Option<Bits<'a>>,
    pub bits: Bits<'a>,
    /// The numbers, codes, offsets, views or fixed strings, from those of the first row on.
    pub values: &'a [u8],
    /// The bytes that the offsets of strings count.
    pub strings: &'a [u8],
    pub view_buffers: ViewBuffers<'a>,
    /// How many fixed lists' worth of items come before the first row's.
    pub first_list: usize,
}

impl Node<'_> {
    /// Whether both show the same rows of the same memory.
    fn has_memory_of(&self, other: &Self) -> bool {
        let rows = |node: &Self| {
            let place = |bits: Bits| (bits.bytes.as_ptr(), bits.offset);
            let buffers = [node.values, node.strings].map(ptr::from_ref);
            (node.len, node.first_list, node.validity.map(place), place(node.bits), buffers)
        };
        rows(self) == rows(other) && self.view_buffers.starts == other.view_buffers.starts
    }
}

/// All that a producer has exported, but for empty arrays. Several columns may share it.
#[derive(Default)]
pub struct Arrays(SmallVec<[ArrowArray; 1]>);

impl Arrays {
    pub(super) fn push(&mut self, array: ArrowArray) -> Result<()> {
        if array.is_released() {
            return Err(malformed("its array was already used"));
        }
        if array.length != 0 {
            self.0.try_reserve(1).map_err(no_room)?;
            self.0.push(array);
        }
        Ok(())
    }
}

/// The chunks of a column, none of them empty.
pub struct Chunks {
    column_type: Type,
    arrays: Arc<Arrays>,
    /// The levels of each array in turn. They are lent for no longer than `arrays` lives.
    nodes: SmallVec<[Node<'static>; 1]>,
}

// SAFETY: the nodes point into the arrays, which may be shared.
unsafe impl Send for Chunks {}
// SAFETY: as above.
unsafe impl Sync for Chunks {}

impl Chunks {
    /// The type must be read from the schema that came with the arrays.
    pub(super) fn new(column_type: Type, arrays: Arc<Arrays>) -> Result<Self> {
        let (levels, mut nodes) = (column_type.levels(), SmallVec::new());
        nodes.try_reserve_exact(arrays.0.len() * levels.len()).map_err(no_room)?;
        for mut next in arrays.0.iter().map(Some) {
            for level in levels {
                let array = next.ok_or_else(|| malformed("its children do not match its type"))?;
                // SAFETY: this is the array's level of the type, and `arrays` keeps it live.
                let node = unsafe { array.node(level.layout) };
                nodes.push(node.ok_or_else(|| malformed("its buffers do not match its type"))?);
                next = array.inner(level.layout);
            }
        }
        Ok(Self { column_type, arrays, nodes })
    }

    pub fn len(&self) -> usize {
        self.arrays.0.len()
    }

    pub fn column_type(&self) -> &Type {
        &self.column_type
    }

    #[inline]
    pub fn node(&self, chunk: usize, depth: usize) -> &Node<'_> {
        &self.nodes[chunk * self.column_type.levels().len() + depth]
    }

    /// Whether two chunks lie in the same memory, from `depth` down.
    pub fn are_in_same_memory(&self, first: usize, second: usize, depth: usize) -> bool {
        (depth..self.column_type.levels().len())
            .all(|depth| self.node(first, depth).has_memory_of(self.node(second, depth)))
    }
}

fn no_room(_: CollectionAllocErr) -> Error {
    error!(ResourceExhausted, "Out of memory: no room for the chunks of an Arrow column")
}
