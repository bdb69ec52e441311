//! Jobs are dealt into buckets, so that a node can ask the store for its own share.

use xxhash_rust::xxh3::xxh3_64;

use super::{Flags, Head};
use crate::job::Spec;

/// With 32 nodes, the busiest has about a third more than the average.
const HASHED: u16 = 1024;

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bucket(pub(crate) u16);

impl Bucket {
    /// In every node's share. It has the jobs that their names do not assign to one node, and those that are shown.
    pub(crate) const COMMON: Self = Self(HASHED);

    pub(crate) fn of(name: &str, head: &Head) -> Self {
        let (_, is_placed) = Spec::split_route(head.route);
        match is_placed || head.flags.contains(Flags::Shown) {
            true => Self::COMMON,
            false => Self::of_name(name),
        }
    }

    pub(crate) fn of_name(name: &str) -> Self {
        Self((xxh3_64(name.as_bytes()) % u64::from(HASHED)) as u16)
    }

    /// What nodes are ranked by, to choose its owner.
    pub(crate) fn key(self) -> [u8; 2] {
        self.0.to_le_bytes()
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..=HASHED).map(Self)
    }
}

/// A set of buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Buckets([u64; HASHED as usize / 64 + 1]);

impl Buckets {
    pub(crate) fn all() -> Self {
        let mut all = Self([u64::MAX; _]);
        all.0[HASHED as usize / 64] = 1;
        all
    }

    pub(crate) fn has(&self, Bucket(number): Bucket) -> bool {
        self.0[usize::from(number / 64)] >> (number % 64) & 1 == 1
    }

    #[cfg(any(feature = "_sql", feature = "redis"))]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Bucket> {
        Bucket::all().filter(|bucket| self.has(*bucket))
    }

    /// Whether looking up each bucket beats passing over all other buckets' jobs.
    #[cfg(feature = "_sql")]
    pub(super) fn are_few(&self) -> bool {
        (1..=usize::from(HASHED / 4)).contains(&self.iter().count())
    }

    /// A `1` or a `0` for each bucket, in the order of their numbers.
    #[cfg(any(feature = "_sql", feature = "redis"))]
    pub(super) fn mask(&self) -> String {
        let digit = |bucket| if self.has(bucket) { '1' } else { '0' };
        Bucket::all().map(digit).collect()
    }

    pub(crate) fn add(&mut self, Bucket(number): Bucket) {
        self.0[usize::from(number / 64)] |= 1 << (number % 64);
    }
}

impl FromIterator<Bucket> for Buckets {
    fn from_iter<I: IntoIterator<Item = Bucket>>(buckets: I) -> Self {
        let mut set = Self::default();
        buckets.into_iter().for_each(|bucket| set.add(bucket));
        set
    }
}
