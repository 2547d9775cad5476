//! The keys of a block that a lookup missed: copied, and partitioned by the top bits of their hashes.
//!
//! The block is cut into *morsels* by position, and each morsel has its own range of every buffer.
//! An *entry* is a miss's place in those buffers, and entries are in batch order. So a thread can
//! own either a morsel or a partition.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ndtable_tensors::{Buffer, Result, Str, cut, threads};

use super::Engine;
use super::buckets::Link;
use super::find::mask_nulls;
use super::forms::{Chunk, KeyForm};
use super::pipeline::Pipeline;
use crate::batch::compress::positions_where;
use crate::batch::keys::ProbeKeys;
use crate::store::{NewKeys, Spill};
use crate::{CHUNK, MISSING, Row};

/// An offset in a morsel must fit in 16 bits.
const MAX_MORSEL_KEYS: usize = 1 << 14;
const MAX_PARTITIONS: usize = 256;

pub struct Misses {
    block_len: usize,
    morsel_len: usize,
    /// The bytes that a key takes in its row.
    cell_width: usize,
    partitions: usize,
    /// An array each of hashes, links, offsets and cells. As one allocation, it is large enough to
    /// be recycled.
    arrays: Buffer<u8>,
    /// For each morsel, where each partition starts among its links, and then their number.
    starts: Buffer<u16>,
    /// For each morsel, its long strings.
    spills: Vec<Spill>,
}

/// Where the arrays start, in bytes for each key of the block.
const LINKS: usize = size_of::<u64>();
const OFFSETS: usize = LINKS + size_of::<Link>();
const CELLS: usize = OFFSETS + size_of::<u16>();

/// The parts of [`Misses`] that hold one morsel, and its rows.
struct MorselMut<'a> {
    first_entry: usize,
    rows: &'a mut [Row],
    hashes: &'a mut [u64],
    /// Each entry, in place of a row, with its hash. They are sorted by partition.
    links: &'a mut [Link],
    /// The offset of each entry's key in the morsel.
    offsets: &'a mut [u16],
    cells: &'a mut [u8],
    starts: &'a mut [u16],
    spill: &'a mut Spill,
}

impl Engine {
    /// Looks up the keys from position `first` on, on all threads, and returns the misses. The
    /// table must not be empty.
    pub(super) fn find_misses<F: KeyForm>(
        &self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
    ) -> Result<Misses> {
        Misses::new(form.cell_width(), rows, &|morsel| {
            self.find_in_morsel(form, probes, first, morsel)
        })
    }

    /// As [`Self::find_misses`], but takes every key for a miss. None may be null.
    pub(super) fn assume_misses<F: KeyForm>(
        &self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        rows: &mut [Row],
    ) -> Result<Misses> {
        Misses::new(form.cell_width(), rows, &|morsel| {
            let MorselMut { first_entry, hashes, cells, spill, .. } = morsel;
            let (width, hasher, mut scratch) = (form.cell_width(), self.hasher, Chunk::new());
            for (span, cells) in cut::parts(hashes.len(), CHUNK, cells, width) {
                let start = first + *first_entry + span.start;
                let keys =
                    form.chunk(probes.keys.elements(), start..start + span.len(), &mut scratch);
                for (&key, cell) in keys.iter().zip(cells.chunks_exact_mut(width)) {
                    form.write_cell(key, cell, spill)?;
                }
                // The compiler assumes that the batch is constant, and could hash that instead.
                for (hash, cell) in
                    hashes[span].iter_mut().zip(black_box(cells).chunks_exact(width))
                {
                    *hash = form.hash(form.key_in_cell(cell, || spill), &hasher);
                }
            }
            Ok(hashes.len())
        })
    }

    /// Fills the rows of `morsel`, copies its misses, and returns their number.
    fn find_in_morsel<F: KeyForm>(
        &self,
        form: F,
        probes: &ProbeKeys,
        first: usize,
        morsel: &mut MorselMut,
    ) -> Result<usize> {
        let (first, spill) = (first + morsel.first_entry, &mut *morsel.spill);
        let (batch, width) = (probes.keys.elements(), form.cell_width());
        let (mut count, mut bytes, mut pipeline) = (0, Buffer::default(), Pipeline::new());
        for (span, rows) in cut::parts(morsel.rows.len(), CHUNK, morsel.rows, 1) {
            let positions = first + span.start..first + span.end;
            // The lookup reads a copy, so a miss is absent even if another thread modifies the batch.
            let mut keys = Chunk::new();
            form.read(batch, positions.clone(), &mut keys);
            form.copy_borrowed(batch, &mut keys, &mut bytes)?;
            let keys = black_box(&keys[..]);
            self.find_pipelined(form, keys, rows, &mut pipeline);
            if probes.nulls.may_hold_any() {
                // A null is no miss, so it has a row until the misses have been copied.
                for (row, position) in rows.iter_mut().zip(positions.clone()) {
                    *row = select_unpredictable(probes.nulls.at(position), 0, *row);
                }
            }

            let (offsets, mut len) = (&mut morsel.offsets[count..], 0);
            positions_where(rows, |row| row == MISSING).for_each(|at| {
                offsets[len] = (span.start + at) as u16;
                len += 1;
            });
            let copies = morsel.cells[count * width..]
                .chunks_exact_mut(width)
                .zip(&mut morsel.hashes[count..]);
            for ((cell, hash), &offset) in copies.zip(&offsets[..len]) {
                let at = usize::from(offset) % CHUNK;
                form.write_cell(keys[at], cell, spill)?;
                *hash = pipeline.hashes[at];
            }
            count += len;
            mask_nulls(probes, positions, rows);
        }
        Ok(count)
    }
}

impl MorselMut<'_> {
    /// A stable counting sort of the first `count` entries into `links`.
    fn partition(&mut self, count: usize) {
        let Self { first_entry, hashes, links, starts, .. } = self;
        let (hashes, links, partitions) = (&hashes[..count], &mut **links, starts.len() - 1);
        let shift = u64::BITS - partitions.ilog2();
        let partition_of = |hash: u64| (hash >> shift) as usize % MAX_PARTITIONS;
        let mut next = [0u32; MAX_PARTITIONS];
        hashes.iter().for_each(|&hash| next[partition_of(hash)] += 1);
        for (partition, next) in next[..partitions].iter_mut().enumerate() {
            starts[partition + 1] = starts[partition] + *next as u16;
            *next = starts[partition].into();
        }
        // Another core may hold these lines, and they are claimed much sooner in order.
        bytemuck::fill_zeroes(&mut links[..count]);
        for (&hash, entry) in hashes.iter().zip(*first_entry as Row..) {
            let next = &mut next[partition_of(hash)];
            links[*next as usize] = Link { hash, row: entry };
            *next += 1;
        }
    }
}

impl Misses {
    /// `copy` fills the hashes, offsets and cells of a morsel, and returns its number of entries.
    #[inline(never)]
    fn new(
        cell_width: usize,
        mut rows: &mut [Row],
        copy: &(dyn Fn(&mut MorselMut) -> Result<usize> + Sync),
    ) -> Result<Self> {
        let block_len = rows.len();
        let morsel_len = threads::task_len(block_len, 1).next_multiple_of(64).min(MAX_MORSEL_KEYS);
        let spans = cut::spans(0..block_len, morsel_len);
        let partitions = spans.len().clamp(2, MAX_PARTITIONS).next_power_of_two();
        let mut arrays = Buffer::scratch(block_len * (CELLS + cell_width))?;
        let mut all_starts = Buffer::zeroed(spans.len() * (partitions + 1))?;
        let mut spills: Vec<_> = spans.clone().map(|_| Spill::default()).collect();

        let (mut cells, mut starts) = (&mut arrays[..], &mut all_starts[..]);
        let mut hashes = cast_slice_mut(cut::front(&mut cells, block_len * size_of::<u64>()));
        let mut links = cast_slice_mut(cut::front(&mut cells, block_len * size_of::<Link>()));
        let mut offsets = cast_slice_mut(cut::front(&mut cells, block_len * size_of::<u16>()));
        let morsels = spans.zip(&mut spills).map(|(span, spill)| MorselMut {
            first_entry: span.start,
            rows: cut::front(&mut rows, span.len()),
            hashes: cut::front(&mut hashes, span.len()),
            links: cut::front(&mut links, span.len()),
            offsets: cut::front(&mut offsets, span.len()),
            cells: cut::front(&mut cells, span.len() * cell_width),
            starts: cut::front(&mut starts, partitions + 1),
            spill,
        });
        let copied = threads::map(block_len, morsels, |mut morsel| {
            copy(&mut morsel).map(|count| morsel.partition(count))
        });
        copied.into_iter().collect::<Result<()>>()?;
        Ok(Self {
            block_len,
            morsel_len,
            cell_width,
            partitions,
            arrays,
            starts: all_starts,
            spills,
        })
    }

    pub fn morsel_len(&self) -> usize {
        self.morsel_len
    }

    pub fn morsels(&self) -> Range<usize> {
        0..self.spills.len()
    }

    pub fn partitions(&self) -> usize {
        self.partitions
    }

    pub fn least_hash(&self, partition: usize) -> u64 {
        (partition as u64) << (u64::BITS - self.partitions.ilog2())
    }

    pub fn len(&self) -> usize {
        self.morsels().map(|morsel| self.entries(morsel).len()).sum()
    }

    pub fn entries(&self, morsel: usize) -> Range<usize> {
        self.run(morsel, 0..self.partitions)
    }

    /// The part of [`Self::links`] that `partitions` have in `morsel`.
    #[inline]
    fn run(&self, morsel: usize, partitions: Range<usize>) -> Range<usize> {
        let starts = &self.starts[morsel * (self.partitions + 1)..];
        let index = |partition: usize| morsel * self.morsel_len + usize::from(starts[partition]);
        index(partitions.start)..index(partitions.end)
    }

    /// The parts of [`Self::links`] that `partition` has, one for each morsel.
    pub fn runs(&self, partition: usize) -> impl Iterator<Item = Range<usize>> + Clone {
        self.morsels().map(move |morsel| self.run(morsel, partition..partition + 1))
    }

    pub fn links(&self) -> &[Link] {
        cast_slice(&self.arrays[LINKS * self.block_len..OFFSETS * self.block_len])
    }

    pub fn offsets(&self, morsel: usize) -> &[u16] {
        &cast_slice(&self.arrays[OFFSETS * self.block_len..CELLS * self.block_len])
            [self.entries(morsel)]
    }

    #[inline]
    fn all_cells(&self) -> &[u8] {
        &self.arrays[CELLS * self.block_len..]
    }

    pub fn cells(&self, morsel: usize) -> &[u8] {
        let entries = self.entries(morsel);
        &self.all_cells()[entries.start * self.cell_width..entries.end * self.cell_width]
    }

    pub fn spill(&self, morsel: usize) -> &Spill {
        &self.spills[morsel]
    }

    /// The room that all the entries of `morsel` would need as rows.
    pub fn room(&self, morsel: usize) -> NewKeys {
        let (count, spill) = (self.entries(morsel).len(), self.spill(morsel));
        NewKeys { count, spilled_bytes: spill.byte_len(), longest: spill.longest() }
    }

    /// The key of `entry` in `morsel`, which must be a string.
    #[inline]
    pub fn string(&self, morsel: usize, entry: Row) -> Str<'_> {
        self.spills[morsel].string(&self.all_cells()[entry as usize * self.cell_width..])
    }

    #[inline]
    pub fn key<F: KeyForm>(&self, form: F, entry: Row) -> F::Key<'_> {
        let (entry, width) = (entry as usize, form.cell_width());
        form.key_in_cell(&self.all_cells()[entry * width..][..width], || {
            self.spill(entry / self.morsel_len)
        })
    }
}
