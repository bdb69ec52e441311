/// A set of numbers below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Set(pub(super) u64);

impl Set {
    /// `first` to `last`, inclusive.
    pub(super) const fn span(first: u32, last: u32) -> Self {
        Self(u64::MAX << first & u64::MAX >> (63 - last))
    }

    pub(super) fn insert(&mut self, value: u32) {
        self.0 |= 1 << value;
    }

    pub(super) fn contains(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn len(self) -> u64 {
        self.0.count_ones().into()
    }

    /// How many members are less than `value`.
    pub(super) fn below(self, value: u32) -> u64 {
        Self(self.0 & !(u64::MAX << value)).len()
    }

    /// The members, ascending.
    pub(super) fn iter(mut self) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let least = self.0.trailing_zeros();
            self.0 &= self.0.checked_sub(1)?;
            Some(least)
        })
    }
}

impl FromIterator<u32> for Set {
    fn from_iter<I: IntoIterator<Item = u32>>(values: I) -> Self {
        Self(values.into_iter().fold(0, |bits, value| bits | 1 << value))
    }
}
