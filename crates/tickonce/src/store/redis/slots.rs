//! Where a cluster puts a key.

use std::sync::LazyLock;

const COUNT: u16 = 16_384;

pub(super) fn of(key: &str) -> u16 {
    let tag = (key.split_once('{')).and_then(|(_, rest)| Some(rest.split_once('}')?.0));
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % COUNT
}

/// The least number that, as a hash tag, puts a key in `slot`. Wrapping another
/// key in braces would do so too, but only if that key has none of its own.
pub(super) fn tag(slot: u16) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; COUNT.into()];
        // Enough numbers to reach every slot, as a test shows.
        for number in (0..110_000).rev() {
            tags[usize::from(of(&number.to_string()))] = number;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for slot in 0..COUNT {
            assert_eq!(of(&format!("a{{{}}}b", tag(slot))), slot);
        }
    }
}
