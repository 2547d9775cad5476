//! Compressing a mask into positions, for tests that a branch predictor cannot learn.

use wide::u8x16;

/// The positions of the `items` that pass `test`, which is evaluated 64 at a time with no branch.
#[inline(always)]
pub fn positions_where<T: Copy>(
    items: &[T],
    test: impl Fn(T) -> bool,
) -> impl Iterator<Item = usize> {
    items.chunks(64).enumerate().flat_map(move |(word, items)| {
        let (groups, rest) = items.as_chunks::<16>();
        let bits = rest.iter().rfold(0, |bits, &item| bits << 1 | u64::from(test(item)));
        let bits = groups.iter().rfold(bits, |bits, group| {
            let flags =
                u8x16::from_array(std::array::from_fn(|at| 0xff * u8::from(test(group[at]))));
            bits << 16 | u64::from(flags.to_bitmask())
        });
        set_bits(bits).map(move |bit| 64 * word + bit)
    })
}

#[inline(always)]
pub fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}
