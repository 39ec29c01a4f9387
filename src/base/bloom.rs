//! Bloom filters, by which a reader skips stored data that cannot hold what it looks for. Their bits are a disk format.

/// The hash of a text that is to be told from the same text under another `tag`.
#[inline]
pub fn hash(tag: u32, text: &[u8]) -> u32 {
    crc32c::crc32c_append(tag, text)
}

/// A filter of these hashes, which mistakes about one other in a hundred for one of them.
pub fn build(mut hashes: Vec<u32>) -> Vec<u8> {
    hashes.sort_unstable();
    hashes.dedup();
    let mut filter = vec![0; (hashes.len() * BITS_PER_HASH / 8).max(8)];
    for hash in hashes {
        bits(hash, filter.len()).for_each(|bit| filter[bit / 8] |= 1 << (bit % 8));
    }
    filter
}

#[inline]
pub fn may_hold(filter: &[u8], hash: u32) -> bool {
    bits(hash, filter.len()).all(|bit| filter.get(bit / 8).is_none_or(|byte| byte & 1 << (bit % 8) != 0))
}

#[inline]
fn bits(hash: u32, bytes: usize) -> impl Iterator<Item = usize> {
    let mut state = u64::from(hash);
    (0..PROBES).map(move |_| {
        state = (state ^ state >> 29).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (((state >> 32) * (bytes as u64 * 8)) >> 32) as usize
    })
}

const BITS_PER_HASH: usize = 10;
const PROBES: usize = 5;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_holds_what_was_put_in_and_little_else() {
        let of = |number: u32| hash(1, format!("meter-{number:05}").as_bytes());
        let filter = build((0..200).map(of).collect());
        assert!((0..200).all(|number| may_hold(&filter, of(number))));
        let mistaken = (200..20_200).filter(|&number| may_hold(&filter, of(number))).count();
        assert!(mistaken < 400, "{mistaken} of 20,000");
    }
}
