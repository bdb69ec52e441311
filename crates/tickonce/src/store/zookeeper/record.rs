//! The nodes of one native lock, and the transactions that change them. Pure.
//!
//! ```text
//! NAME               the ttl in ms, counted from its mtime; its czxid is the token
//! NAME/owner.OWNER   until the release; renewing and releasing need it to exist
//! NAME/notes         the waiter and the mark, as JSON
//! NAME/pin.RANDOM    made and deleted with `notes`
//! ```
//!
//! A node that is made again starts at version 0 again, perhaps even for the
//! same owner, so versions alone prove nothing. A change that rests on a read
//! therefore names the pin that it saw, and a lock without one is pinned first.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::timestamp;
use super::tree::{Get, Got, Node, Op};
use crate::schedule::millis;
use crate::store::{Ask, Claim, Grant, Holder};
use crate::{Error, Result};

const OWNER: &str = "owner.";
const NOTES: &str = "notes";
const PIN: &str = "pin.";

/// Any text as one step of a path.
pub(super) fn escape(text: &str) -> String {
    const ESCAPED: &AsciiSet = &(NON_ALPHANUMERIC.remove(b'-').remove(b'_'))
        .remove(b'@')
        .remove(b':');
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(super) fn unescape(segment: &str) -> Arc<str> {
    percent_decode_str(segment).decode_utf8_lossy().into()
}

/// The path of a lock's node. Its transactions rest on no read.
pub(super) struct Place(pub(super) String);

impl Place {
    fn child(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    fn owner(&self, claim: &Claim) -> String {
        self.child(&format!("{OWNER}{}", escape(&claim.owner)))
    }

    fn set_ttl(&self, ttl: Duration, version: Option<i32>) -> Op {
        Op::Set(
            self.0.clone(),
            millis::rounded_up(ttl).to_string().into(),
            version,
        )
    }

    /// Refused if anything is left of the lock.
    pub(super) fn create(&self, claim: &Claim) -> Vec<Op> {
        vec![
            Op::Create(self.0.clone(), Vec::new()),
            Op::Create(self.owner(claim), Vec::new()),
            self.set_ttl(claim.ttl, None),
        ]
    }

    pub(super) fn renew(&self, claim: &Claim) -> Vec<Op> {
        vec![Op::Exists(self.owner(claim)), self.set_ttl(claim.ttl, None)]
    }

    /// Releases the lock and keeps its node.
    pub(super) fn hold(&self, claim: &Claim) -> Vec<Op> {
        let disown = Op::Delete(self.owner(claim), None);
        vec![disown, self.set_ttl(claim.ttl, None)]
    }

    /// Releases the lock and leaves nothing. Refused if it is pinned.
    pub(super) fn delete(&self, claim: &Claim) -> Vec<Op> {
        let disown = Op::Delete(self.owner(claim), None);
        vec![disown, Op::Delete(self.0.clone(), None)]
    }

    /// Refused if it is pinned already.
    fn pin(&self, notes: &Notes, random: u64) -> Vec<Op> {
        vec![
            Op::Create(self.child(NOTES), notes.encode()),
            Op::Create(self.child(&format!("{PIN}{random:016x}")), Vec::new()),
        ]
    }

    pub(super) fn gets(&self) -> [Get; 3] {
        [
            Get::Data(self.0.clone()),
            Get::Children(self.0.clone()),
            Get::Data(self.child(NOTES)),
        ]
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Notes {
    /// Its owner, and when its place expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    waiter: Option<(Arc<str>, i64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<i64>,
}

impl Notes {
    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("text and numbers are always JSON")
    }

    fn waiter(&self, now: i64) -> Option<&Arc<str>> {
        let (waiter, expires) = self.waiter.as_ref()?;
        (*expires > now).then_some(waiter)
    }

    fn is_needed(&self, now: i64) -> bool {
        self.waiter(now).is_some() || self.mark.is_some()
    }
}

/// What a call does about a lock that it has read.
pub(super) enum Step<T> {
    Answer(T),
    /// The answer holds once these are committed.
    Commit(Vec<Op>, T),
    /// Commit these, and read again.
    Prepare(Vec<Op>),
}

/// A lock as it was read.
pub(super) struct Record<'a> {
    place: &'a Place,
    node: Option<Node>,
    children: Vec<String>,
    notes: Option<Node>,
    /// The leader's time in ms, from just before the read.
    now: i64,
    /// For a new pin.
    random: u64,
}

impl<'a> Record<'a> {
    pub(super) fn new(place: &'a Place, got: [Got; 3], now: i64, random: u64) -> Self {
        let [node, children, notes] = got;
        Self {
            place,
            node: node.node,
            children: children.children,
            notes: notes.node,
            now,
            random,
        }
    }

    /// The rules of `LockStore::acquire`. `None` is a grant: its token comes with the commit.
    pub(super) fn acquire(&self, claim: &Claim, ask: Ask) -> Result<Step<Option<Grant>>> {
        if self.owner() == claim.owner {
            return Ok(Step::Commit(self.place.renew(claim), None));
        }
        let (mut notes, busy) = (self.notes()?, Some(Grant::Busy));
        if let Some((stored, asked)) = notes.mark.zip(ask.mark)
            && asked <= stored
        {
            return Ok(Step::Answer(Some(Grant::Marked(stored))));
        }
        if (notes.waiter(self.now)).is_some_and(|waiter| *waiter < claim.owner) {
            return Ok(Step::Answer(busy));
        }
        if self.is_taken(self.now) {
            let Some(wait) = ask.wait else {
                return Ok(Step::Answer(busy));
            };
            let expires = self.now.saturating_add(millis::rounded_up(wait));
            notes.waiter = Some((claim.owner.clone(), expires));
            return Ok(self.guarded(self.set_notes(&notes), busy));
        }
        notes.waiter.take_if(|waiter| waiter.0 == claim.owner);
        notes.mark = ask.mark.or(notes.mark);
        // The node is made anew, which gives it its token.
        let mut ops = self.delete();
        ops.extend(self.place.create(claim));
        if notes.is_needed(self.now) {
            ops.extend(self.place.pin(&notes, self.random));
        }
        Ok(self.guarded(ops, None))
    }

    pub(super) fn leave(&self, claim: &Claim) -> Result<Step<()>> {
        let mut notes = self.notes()?;
        let left = notes.waiter.take_if(|waiter| waiter.0 == claim.owner);
        Ok(match left {
            None => Step::Answer(()),
            Some(_) if self.is_needed(&notes, self.now) => self.guarded(self.set_notes(&notes), ()),
            Some(_) => self.guarded(self.delete(), ()),
        })
    }

    pub(super) fn clear(&self) -> Step<bool> {
        let Some(node) = &self.node else {
            return Step::Answer(false);
        };
        let ops = if self.notes().is_ok_and(|notes| notes.is_needed(self.now)) {
            let owners = (self.children.iter()).filter(|child| child.starts_with(OWNER));
            let disown = owners.map(|owner| Op::Delete(self.place.child(owner), None));
            let free = self.place.set_ttl(Duration::ZERO, Some(node.stat.version));
            disown.chain([free]).collect()
        } else {
            self.delete()
        };
        self.guarded(ops, self.is_taken(self.now))
    }

    /// Deletes it if nothing has needed it since `before`. One that was released
    /// goes sooner: tokens do not rest on it, and the tree is kept in memory.
    pub(super) fn forget(&self, before: i64) -> Step<()> {
        let since = match self.owner().is_empty() {
            true => self.now,
            false => before.min(self.now),
        };
        let unneeded = |notes| !self.is_needed(&notes, since);
        match self.node.is_some() && self.notes().is_ok_and(unneeded) {
            true => self.guarded(self.delete(), ()),
            false => Step::Answer(()),
        }
    }

    pub(super) fn holder(&self, name: Arc<str>) -> Option<Holder> {
        let node = self.node.as_ref().filter(|_| self.is_taken(self.now))?;
        Some(Holder {
            name,
            owner: self.owner(),
            token: expires(node).map(|_| node.stat.czxid as u64),
            expires: expires(node).map(timestamp),
        })
    }

    fn owner(&self) -> Arc<str> {
        let owner = (self.children.iter()).find_map(|child| child.strip_prefix(OWNER));
        unescape(owner.unwrap_or_default())
    }

    pub(super) fn mark(&self) -> Result<Option<i64>> {
        Ok(self.notes()?.mark)
    }

    fn notes(&self) -> Result<Notes> {
        let Some(node) = &self.notes else {
            return Ok(Notes::default());
        };
        serde_json::from_slice(&node.data).map_err(|error| {
            let path = self.place.child(NOTES);
            Error::unavailable(format_args!("{path}: {error}; release the lock by force"))
        })
    }

    fn is_taken(&self, now: i64) -> bool {
        (self.node.as_ref()).is_some_and(|node| expires(node).is_none_or(|expires| expires > now))
    }

    fn is_needed(&self, notes: &Notes, now: i64) -> bool {
        self.is_taken(now) || notes.is_needed(now)
    }

    fn notes_version(&self) -> Option<i32> {
        self.notes.as_ref().map(|notes| notes.stat.version)
    }

    fn set_notes(&self, notes: &Notes) -> Vec<Op> {
        let path = self.place.child(NOTES);
        vec![Op::Set(path, notes.encode(), self.notes_version())]
    }

    /// Refused if the lock or its notes have been written since the read.
    fn delete(&self) -> Vec<Op> {
        let child = |name: &String| {
            let version = self.notes_version().filter(|_| name == NOTES);
            Op::Delete(self.place.child(name), version)
        };
        let node = |node: &Node| Op::Delete(self.place.0.clone(), Some(node.stat.version));
        (self.children.iter().map(child))
            .chain(self.node.as_ref().map(node))
            .collect()
    }

    /// Lets `ops` apply only to the very nodes that were read.
    fn guarded<T>(&self, mut ops: Vec<Op>, answer: T) -> Step<T> {
        match self.children.iter().find(|child| child.starts_with(PIN)) {
            Some(pin) => ops.insert(0, Op::Exists(self.place.child(pin))),
            None if self.node.is_none() => {}
            None => return Step::Prepare(self.place.pin(&Notes::default(), self.random)),
        }
        Step::Commit(ops, answer)
    }
}

/// `None` for a node that another program wrote.
fn expires(node: &Node) -> Option<i64> {
    Some(match str::from_utf8(&node.data).ok()?.parse().ok()? {
        // Free, whatever the next leader's clock says.
        0 => i64::MIN,
        // The mtime was rounded down.
        ttl => (node.stat.mtime + 1).saturating_add(ttl),
    })
}
