//! What a table holds: its kind, its key and its other columns.

use std::ops::Index;

use ndtable_tensors::data::canonical;
use ndtable_tensors::{Elements, OwnedElements, Result, Spec, bail};

/// The key counts as one.
pub const MAX_COLUMNS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    HashTable,
    Index,
    EmbeddingTable,
}

impl Kind {
    /// The `class` of a file.
    pub fn name(self) -> &'static str {
        match self {
            Self::HashTable => "HashTable",
            Self::Index => "Index",
            Self::EmbeddingTable => "EmbeddingTable",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::HashTable, Self::Index, Self::EmbeddingTable]
            .into_iter()
            .find(|kind| kind.name() == name)
    }

    /// Whether a removal leaves a hole, so that every other key keeps its row. If not, the last
    /// row moves into the gap, so that the rows stay dense.
    #[inline]
    pub fn leaves_holes(self) -> bool {
        self == Self::Index
    }
}

/// The index of a column in its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ColumnId(usize);

impl ColumnId {
    pub const KEY: Self = Self(0);
    /// The values, in any schema but that of an `Index`.
    pub const VALUE: Self = Self(1);

    #[inline]
    pub fn position(self) -> usize {
        self.0
    }
}

pub struct ColumnSchema {
    /// A singular noun, from which a file names the column's tensors.
    pub name: String,
    pub spec: Spec,
    default: Option<OwnedElements>,
}

impl ColumnSchema {
    pub const KEY: &str = "key";
    pub const VALUE: &str = "value";

    /// What a new row holds unless its write says otherwise. The key has no default.
    #[inline]
    pub fn default(&self) -> Elements<'_> {
        self.default.as_ref().expect("only the key has no default").view()
    }

    /// As [`Spec::check_storable`], with the column's name in the message. A numeric key must
    /// also be canonical, and not null.
    #[inline]
    pub fn check_storable(
        &self,
        items: Elements,
        position_of: impl Fn(usize) -> Option<usize>,
    ) -> Result<()> {
        let name = match &self.name[..] {
            Self::KEY => "Key",
            Self::VALUE => "Value",
            other => other,
        };
        let dtype = self.spec.dtype();
        if dtype.has_invalid_keys() && self.name == Self::KEY {
            for (element, bits) in canonical::invalid_keys(dtype, items.numbers()) {
                if let Some(position) = position_of(element / self.spec.count()) {
                    let fault = if dtype.is_null_key(bits) { "null" } else { "not canonical" };
                    bail!(InvalidArgument, "{name} at position {position} is {fault}");
                }
            }
        }
        self.spec.check_storable(name, items, position_of)
    }
}

pub struct Schema {
    kind: Kind,
    /// The key, any values, and then the rest sorted by name, as a file keeps no other order.
    columns: Vec<ColumnSchema>,
}

impl Schema {
    pub fn hash_table(key: Spec, value: Spec, default: OwnedElements) -> Result<Self> {
        Self::new(Kind::HashTable, key)?.with_column(ColumnSchema::VALUE, value, default)
    }

    pub fn index(key: Spec) -> Result<Self> {
        Self::new(Kind::Index, key)
    }

    /// Only the key. The values must come next, unless it is an `Index`.
    pub(crate) fn new(kind: Kind, key: Spec) -> Result<Self> {
        let dtype = key.dtype();
        if !dtype.is_key_dtype() {
            bail!(DType, "Keys must be real numbers, strings or times, not {dtype}");
        }
        if key.count() == 0 {
            bail!(InvalidArgument, "A key must have at least one element, but key_shape holds a 0");
        }
        let key = ColumnSchema { name: ColumnSchema::KEY.to_owned(), spec: key, default: None };
        Ok(Self { kind, columns: vec![key] })
    }

    /// This schema with one more column. `default` is one item of `spec`.
    pub(crate) fn with_column(
        mut self,
        name: &str,
        spec: Spec,
        default: OwnedElements,
    ) -> Result<Self> {
        assert!(self.column_named(name).is_none(), "two columns are named {name}");
        if self.columns.len() == MAX_COLUMNS {
            bail!(InvalidArgument, "A table has at most {MAX_COLUMNS} columns");
        }
        spec.check_storable("Default value", default.view(), Some)?;
        self.columns.push(ColumnSchema { name: name.to_owned(), spec, default: Some(default) });
        let fixed = if self.kind == Kind::Index { ColumnId::KEY } else { ColumnId::VALUE };
        self.columns[fixed.0 + 1..].sort_by(|a, b| a.name.cmp(&b.name));
        Ok(self)
    }

    /// A copy that has no column `name`.
    pub(crate) fn without_column(&self, name: &str) -> Result<Self> {
        let mut others = self.other_columns().filter(|(_, column)| column.name != name);
        others.try_fold(Self::new(self.kind, self.key().clone())?, |schema, (_, column)| {
            let default = OwnedElements::copy_of(column.default())?;
            schema.with_column(&column.name, column.spec.clone(), default)
        })
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub fn class(&self) -> &'static str {
        self.kind.name()
    }

    #[inline]
    pub fn key(&self) -> &Spec {
        &self[ColumnId::KEY].spec
    }

    /// The column of values, which an `Index` lacks.
    #[inline]
    pub fn value(&self) -> Option<&ColumnSchema> {
        (self.kind != Kind::Index).then(|| &self[ColumnId::VALUE])
    }

    /// The number of elements in one value: the `dim` of an embedding table.
    #[inline]
    pub fn dim(&self) -> usize {
        self[ColumnId::VALUE].spec.count()
    }

    /// Every column, the key first.
    #[inline]
    pub(crate) fn columns(&self) -> impl ExactSizeIterator<Item = (ColumnId, &ColumnSchema)> {
        self.columns.iter().enumerate().map(|(position, column)| (ColumnId(position), column))
    }

    /// Every column but the key.
    #[inline]
    pub(crate) fn other_columns(&self) -> impl Iterator<Item = (ColumnId, &ColumnSchema)> {
        self.columns().skip(1)
    }

    pub fn has_columns_of(&self, other: &Self) -> bool {
        fn outline(column: &ColumnSchema) -> (&str, &Spec) {
            (&column.name, &column.spec)
        }
        self.columns.iter().map(outline).eq(other.columns.iter().map(outline))
    }

    /// Whether the columns are those of `other`, with the same numeric defaults.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let mut pairs = self.other_columns().zip(other.other_columns());
        self.has_columns_of(other)
            && pairs.all(|((_, a), (_, b))| a.default().numbers() == b.default().numbers())
    }

    /// Whether `column` has a contiguous buffer of its own. The training kernels need whole
    /// columns, and probes are faster when rows hold only keys.
    pub(crate) fn is_separate(&self, column: ColumnId) -> bool {
        self.kind == Kind::EmbeddingTable && column != ColumnId::KEY
    }

    /// The column `name`, which must exist.
    pub(crate) fn id_of(&self, name: &str) -> ColumnId {
        self.column_named(name).expect("the schema has the column")
    }

    pub(crate) fn column_named(&self, name: &str) -> Option<ColumnId> {
        self.columns().find(|(_, column)| column.name == name).map(|(id, _)| id)
    }
}

impl Index<ColumnId> for Schema {
    type Output = ColumnSchema;

    #[inline]
    fn index(&self, column: ColumnId) -> &ColumnSchema {
        &self.columns[column.0]
    }
}
