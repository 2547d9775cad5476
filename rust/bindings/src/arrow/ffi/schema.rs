//! `ArrowSchema`: one level of a type.

use std::ffi::{CStr, CString, c_char, c_void};
use std::{ptr, slice};

/// Its producer vouches for the pointers until the schema is released.
#[repr(C)]
pub struct ArrowSchema {
    format: *const c_char,
    name: *const c_char,
    metadata: *const u8,
    flags: i64,
    n_children: i64,
    children: *const *const ArrowSchema,
    dictionary: *const ArrowSchema,
    release: Option<unsafe extern "C" fn(*mut ArrowSchema)>,
    private_data: *mut c_void,
}

// SAFETY: it is only read, and may be released from any thread.
unsafe impl Send for ArrowSchema {}

impl ArrowSchema {
    /// A type or, with a `name`, a nullable field.
    pub fn exported(format: CString, name: Option<CString>, children: Vec<Self>) -> Self {
        const NULLABLE: i64 = 2;
        let mut schema = Self::RELEASED;
        (schema.format, schema.n_children) = (format.as_ptr(), children.len() as i64);
        if let Some(name) = &name {
            (schema.name, schema.flags) = (name.as_ptr(), NULLABLE);
        }
        (schema.children, schema.private_data) = super::leak(children, (format, name));
        schema.release = Some(Self::release_leaked);
        schema
    }

    /// A copy of a schema that [`Self::exported`] made.
    pub(super) fn duplicate(&self) -> Self {
        let text = |bytes: &[u8]| CString::new(bytes).expect("it was a C string");
        let name = (!self.name.is_null()).then(|| text(self.name()));
        let children = (0..).map_while(|rank| self.child(rank)).map(Self::duplicate);
        Self::exported(text(self.format().unwrap_or_default()), name, children.collect())
    }

    /// The code of the type, unless the schema has been released.
    pub fn format(&self) -> Option<&[u8]> {
        let is_live = self.release.is_some() && !self.format.is_null();
        // SAFETY: the format of a live schema is a C string.
        is_live.then(|| unsafe { CStr::from_ptr(self.format) }.to_bytes())
    }

    pub fn name(&self) -> &[u8] {
        let has_name = self.release.is_some() && !self.name.is_null();
        // SAFETY: the name of a live schema is null or a C string.
        if has_name { unsafe { CStr::from_ptr(self.name) }.to_bytes() } else { &[] }
    }

    pub fn child(&self, rank: usize) -> Option<&Self> {
        self.release.filter(|_| (rank as i64) < self.n_children && !self.children.is_null())?;
        // SAFETY: a live schema points to as many live children as it counts.
        unsafe { self.children.add(rank).read().as_ref() }
    }

    pub fn only_child(&self) -> Option<&Self> {
        self.child(0).filter(|_| self.n_children == 1)
    }

    pub fn dictionary(&self) -> Option<&Self> {
        self.release?;
        // SAFETY: the dictionary of a live schema is null or live.
        unsafe { self.dictionary.as_ref() }
    }

    pub fn metadata(&self, key: &str) -> Option<&[u8]> {
        self.release.filter(|_| !self.metadata.is_null())?;
        // SAFETY: metadata is a count of pairs, and then each key and value after its length.
        unsafe {
            let length_at = |at: *const u8| usize::try_from(ptr::read_unaligned(at.cast::<i32>()));
            let (pairs, mut next) = (length_at(self.metadata).ok()?, self.metadata.add(4));
            let mut string = || {
                let bytes = slice::from_raw_parts(next.add(4), length_at(next).ok()?);
                next = bytes.as_ptr_range().end;
                Some(bytes)
            };
            let mut pairs = (0..pairs).map_while(|_| string().zip(string()));
            pairs.find(|pair| pair.0 == key.as_bytes()).map(|pair| pair.1)
        }
    }
}

super::releasable!(ArrowSchema);
