//! The keys and values of each layout. Pure.

use jiff::Timestamp;

use crate::job::Layout;
use crate::{Error, ErrorKind, Result};

/// Stands where Java writes its host's name, which cannot hold a colon.
const OURS: &str = "tickonce:";

pub(super) struct Keys {
    layout: Layout,
    root: String,
}

impl Keys {
    pub(super) fn native(namespace: &str) -> Self {
        let namespace = namespace.replace('%', "%25").replace('/', "%2F");
        Self {
            layout: Layout::Native,
            root: format!("tickonce/{namespace}/"),
        }
    }

    pub(super) fn shedlock(prefix: &str, namespace: &str) -> Self {
        Self {
            layout: Layout::ShedLock,
            root: format!("{prefix}:{namespace}:"),
        }
    }

    pub(super) fn schema(&self) -> String {
        format!("{}schema", self.root)
    }

    pub(super) fn lock(&self, name: &str) -> String {
        match self.layout {
            Layout::ShedLock => format!("{}{name}", self.root),
            _ => format!("{}held/{name}", self.root),
        }
    }

    pub(super) fn waiter(&self, name: &str) -> Option<String> {
        (self.layout == Layout::Native).then(|| format!("{}waiter/{name}", self.root))
    }

    pub(super) fn mark(&self, name: &str) -> Option<String> {
        (self.layout == Layout::Native).then(|| format!("{}mark/{name}", self.root))
    }

    /// A lock's value. The owner of a hold is empty.
    pub(super) fn value(&self, owner: &str, now: Timestamp) -> Vec<u8> {
        match self.layout {
            Layout::ShedLock => format!("ADDED:{now:.3}@{OURS}{owner}").into(),
            _ => owner.into(),
        }
    }

    /// The owner in a lock's value; `None` if another program wrote it.
    pub(super) fn owner<'a>(&self, value: &'a [u8]) -> Option<&'a str> {
        let value = str::from_utf8(value).ok()?;
        match self.layout {
            Layout::ShedLock => value.split_once('@')?.1.strip_prefix(OURS),
            _ => Some(value),
        }
    }
}

/// Twenty digits, offset by 2⁶³, so that etcd's comparison of bytes orders marks.
pub(super) fn write_mark(mark: i64) -> Vec<u8> {
    format!("{:020}", mark.abs_diff(i64::MIN)).into()
}

pub(super) fn read_mark(key: &str, value: &[u8]) -> Result<i64> {
    let offset = str::from_utf8(value).ok().and_then(|it| it.parse().ok());
    let mark = offset.map(|offset| i64::MIN.wrapping_add_unsigned(offset));
    mark.ok_or_else(|| {
        let message = format!("the key {key:?} does not hold a mark; delete it");
        Error::new(ErrorKind::Incompatible, message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_sort_as_bytes_and_are_read_back() {
        let marks = [i64::MIN, -10, -9, -1, 0, 9, 10, i64::MAX];
        assert!(marks.map(write_mark).is_sorted());
        assert_eq!(
            marks.map(|mark| read_mark("", &write_mark(mark)).unwrap()),
            marks
        );
    }

    #[test]
    fn no_namespace_reaches_into_another() {
        let key = |namespace, name| Keys::native(namespace).lock(name);
        assert_ne!(key("a", "held/x"), key("a/held", "x"));
        assert_ne!(key("a/b", "x"), key("a%2Fb", "x"));
    }

    #[test]
    fn shedlocks_value_has_javas_form_and_tells_the_two_apart() {
        let keys = Keys::shedlock("shedlock", "default");
        let value = keys.value("1-2@web:7", Timestamp::UNIX_EPOCH);
        assert_eq!(value, b"ADDED:1970-01-01T00:00:00.000Z@tickonce:1-2@web:7");
        assert_eq!(keys.owner(&value), Some("1-2@web:7"));
        assert_eq!(keys.owner(b"ADDED:1970-01-01T00:00:00.000Z@tickonce"), None);
    }
}
