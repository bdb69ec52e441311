//! Gets scripts to the primary that holds their keys.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use redis::{FromRedisValue, Value};

use super::read;
use super::script::Call;
use super::settings::{Mode, Server, Settings};
use super::trip::{self, REPLICA_TIMEOUT_MS, Replies};
use super::view::{Pending, View};
use crate::{Error, Result, locked};

/// Who must have a call's writes before it counts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ack {
    Primary,
    /// As many as the URL asks for.
    Replicas,
}

/// One connection to each primary that it needs, opened on the caller's runtime.
pub(super) struct Client {
    pub(super) settings: Arc<Settings>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Option<Current>,
    searches: usize,
    /// A cluster may outlive every host in the URL.
    members: BTreeSet<Server>,
}

type Current = Arc<Pending<Arc<View>>>;

impl Client {
    pub(super) fn new(settings: Arc<Settings>) -> Self {
        let state = Mutex::default();
        Self { settings, state }
    }

    /// Connects to the primary of the namespace's keys.
    pub(super) async fn connect(&self) -> Result<Arc<View>> {
        let view = self.current().0.get().await?;
        let slot = self.settings.slot(&self.settings.base);
        view.link(view.primary(slot)?).await?;
        locked(&self.state).members.clone_from(&view.members);
        Ok(view)
    }

    /// The primaries as they are now, on connections that no other call uses.
    pub(super) async fn look_afresh(&self) -> Result<Arc<View>> {
        let hosts = self.hosts(&mut locked(&self.state));
        View::find(self.settings.clone(), hosts).await
    }

    fn hosts(&self, state: &mut State) -> Vec<Server> {
        let mut hosts = self.settings.hosts.clone();
        let given = &self.settings.hosts;
        hosts.extend((state.members.iter().filter(|host| !given.contains(host))).cloned());
        // A sentinel or a node that is cut off from the others gives old news for ever.
        if !matches!(self.settings.mode, Mode::Single) {
            let turn = state.searches % hosts.len();
            hosts.rotate_left(turn);
        }
        state.searches += 1;
        hosts
    }

    /// The view in use, and whether this call began it.
    fn current(&self) -> (Current, bool) {
        let state = &mut *locked(&self.state);
        if let Some(view) = &state.view {
            return (view.clone(), false);
        }
        let find = View::find(self.settings.clone(), self.hosts(state));
        let view = Arc::new(Pending::start(find));
        (state.view.insert(view).clone(), true)
    }

    fn discard(&self, view: &Current) {
        let state = &mut *locked(&self.state);
        if let Some(old) = state.view.take_if(|current| Arc::ptr_eq(current, view))
            && let Some(Ok(old)) = old.peek()
        {
            state.members.clone_from(&old.members);
        }
    }

    pub(super) async fn run<T: FromRedisValue>(&self, call: Call, ack: Ack) -> Result<T> {
        read(self.run_all(&[call], ack).await?.remove(0))
    }

    /// Takes one round trip, however many calls and primaries there are.
    pub(super) async fn run_all(&self, calls: &[Call], ack: Ack) -> Result<Vec<Value>> {
        let wanted = match ack {
            Ack::Primary => 0,
            Ack::Replicas => self.settings.replicas,
        };
        let (current, is_new) = self.current();
        let (replies, replicas) = match self.attempt(&current, calls, wanted).await {
            // The server may have restarted, or become a replica, since the last call.
            Err(_) if !is_new => self.attempt(&self.current().0, calls, wanted).await?,
            outcome => outcome?,
        };
        if replicas < wanted {
            return Err(Error::unavailable(format_args!(
                "{replicas} of {wanted} replicas acknowledged within {REPLICA_TIMEOUT_MS} ms"
            )));
        }
        Ok(replies)
    }

    async fn attempt(&self, current: &Current, calls: &[Call], wanted: u32) -> Result<Replies> {
        let view = current.get().await.inspect_err(|_| self.discard(current))?;
        let outcome = trip::make(&view, calls, wanted, &|| self.discard(current)).await;
        // A primary that has lost its replicas may have been replaced by one of them.
        if !outcome
            .as_ref()
            .is_ok_and(|(_, replicas)| *replicas >= wanted)
        {
            self.discard(current);
        }
        outcome
    }
}
