//! The records of one kind.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Name;
use crate::job::Record;
use crate::store::{Body, Head, InLine, Stored, Stretch, Version, Write, codec};

#[derive(Default)]
pub(super) struct Records {
    by_name: FxHashSet<Kept>,
    /// It is built when a page is first asked for, so that until then a job does not pay for it.
    names: Option<BTreeSet<Name>>,
    positions: FxHashMap<Name, Arc<str>>,
    by_position: BTreeSet<(Arc<str>, Name)>,
}

pub(super) enum Kept {
    /// A job's, shared with the node that wrote it. Its head and its text follow from it.
    Shared(Version, Arc<Record>),
    Text(Box<(Head, Stored)>),
}

impl Kept {
    fn new(name: &Name, body: &Body, old: Option<&Self>) -> Self {
        if let Some(record) = body.state.record() {
            return Self::Shared(body.head.version, record.clone());
        }
        let stored = Stored {
            name: name.clone(),
            version: body.head.version,
            spec: (body.spec.clone().or_else(|| old.map(Self::spec))).unwrap_or_default(),
            state: body.state.encode(),
        };
        Self::Text(Box::new((body.head, stored)))
    }

    fn name(&self) -> &Name {
        match self {
            Self::Shared(_, record) => &record.terms().name,
            Self::Text(text) => &text.1.name,
        }
    }

    fn spec(&self) -> Arc<str> {
        match self {
            Self::Shared(_, record) => record.spec().json(),
            Self::Text(text) => text.1.spec.clone(),
        }
    }

    fn version(&self) -> Version {
        match self {
            Self::Shared(version, _) => *version,
            Self::Text(text) => text.0.version,
        }
    }

    pub(super) fn wake(&self) -> Option<Timestamp> {
        match self {
            Self::Shared(_, record) => record.wake(),
            Self::Text(text) => text.0.wake,
        }
    }

    pub(super) fn head(&self) -> (Name, Head) {
        let head = match self {
            Self::Shared(version, record) => codec::head(record, *version),
            Self::Text(text) => text.0,
        };
        (self.name().clone(), head)
    }

    pub(super) fn stored(&self) -> Stored {
        match self {
            Self::Shared(version, record) => Stored {
                name: self.name().clone(),
                version: *version,
                spec: self.spec(),
                state: codec::encode(record.stored_state()),
            },
            Self::Text(text) => text.1.clone(),
        }
    }
}

crate::keyed_by_name!(Kept);

impl Records {
    pub(super) fn get(&self, name: &str) -> Option<&Kept> {
        self.by_name.get(name)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Kept> {
        self.by_name.iter()
    }

    /// In the byte order of their names.
    pub(super) fn after(&mut self, name: &str) -> impl Iterator<Item = &Kept> {
        #[allow(clippy::mutable_key_type, reason = "only the name is hashed")]
        let all = &self.by_name;
        let names =
            (self.names).get_or_insert_with(|| all.iter().map(Kept::name).cloned().collect());
        let names = names.range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        names.filter_map(|name| all.get(&**name))
    }

    pub(super) fn within<'a>(&'a self, stretch: &'a Stretch) -> impl Iterator<Item = InLine> {
        let rest = self
            .by_position
            .range((stretch.after.as_str().into(), Name::default())..);
        let rest = rest.skip_while(|(position, _)| **position == *stretch.after);
        rest.take_while(|(position, _)| **position < *stretch.before)
            .filter_map(|(position, name)| {
                Some(InLine {
                    position: position.clone(),
                    name: name.clone(),
                    version: self.get(name)?.version(),
                })
            })
    }

    fn set_position(&mut self, name: &Name, position: Option<&Arc<str>>) {
        if let Some(old) = self.positions.remove(name) {
            self.by_position.remove(&(old, name.clone()));
        }
        if let Some(position) = position {
            self.positions.insert(name.clone(), position.clone());
            self.by_position.insert((position.clone(), name.clone()));
        }
    }

    /// Says whether it was applied.
    pub(super) fn write(&mut self, write: &Write) -> bool {
        let old = self.get(&write.name);
        if old.map(Kept::version) != write.expected {
            return false;
        }
        let Some(body) = &write.body else {
            self.by_name.remove(&*write.name);
            self.set_position(&write.name, None);
            (self.names.iter_mut()).for_each(|names| _ = names.remove(&write.name));
            return true;
        };
        if self
            .by_name
            .replace(Kept::new(&write.name, body, old))
            .is_none()
        {
            self.names
                .iter_mut()
                .for_each(|names| _ = names.insert(write.name.clone()));
        }
        self.set_position(&write.name, body.position.as_ref());
        true
    }
}
