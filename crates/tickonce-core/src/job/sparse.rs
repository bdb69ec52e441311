//! A part of a record that takes one pointer while it has its default, and is shared between clones.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A type whose default can be borrowed. Implement it with [`empty!`].
pub(super) trait Empty: Clone + Default + PartialEq + 'static {
    fn empty() -> &'static Self;
}

macro_rules! empty {
    ($type:ty) => {
        impl $crate::job::sparse::Empty for $type {
            fn empty() -> &'static Self {
                static EMPTY: std::sync::LazyLock<$type> =
                    std::sync::LazyLock::new(<$type>::default);
                &EMPTY
            }
        }
    };
}
pub(super) use empty;

/// Reads as a `T`. A mutable borrow allocates it, or copies it if it is shared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Sparse<T>(Option<Arc<T>>);

impl<T: Empty> Sparse<T> {
    /// Frees it if it is back at its default.
    pub(super) fn shrink(&mut self) {
        self.0.take_if(|part| **part == *T::empty());
    }

    /// Allocates or copies it only if `edit` changes something.
    pub(super) fn edit(&mut self, edit: impl FnOnce(&mut T)) {
        let mut edited = T::clone(self);
        edit(&mut edited);
        if edited != **self {
            *self = edited.into();
        }
    }

    #[cfg(test)]
    pub(super) fn is_allocated(&self) -> bool {
        self.0.is_some()
    }
}

impl<T: Empty> Deref for Sparse<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| T::empty())
    }
}

impl<T: Empty> DerefMut for Sparse<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl<T: Empty> PartialEq for Sparse<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<T>(&**self, &**other) || **self == **other
    }
}

impl<T: Empty + Eq> Eq for Sparse<T> {}

impl<T: Empty> From<T> for Sparse<T> {
    fn from(part: T) -> Self {
        Self((part != *T::empty()).then(|| Arc::new(part)))
    }
}
