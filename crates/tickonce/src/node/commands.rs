//! What a node's handles ask of it.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;
use tokio::sync::{mpsc, oneshot, watch};

use super::shutdown::Phase;
use super::slot::Waiter;
use super::{Name, Node};
use crate::job::{Event, Stop};
use crate::node::declaration::{Declaration, Origin, name_taken};
use crate::{Error, ErrorKind, Result, Run};

pub(crate) enum Command {
    Add(Declaration, watch::Sender<Option<Option<Run>>>, Receipt),
    Redeclare(Vec<Declaration>, Receipt),
    /// With the cause.
    NoteRefusedReload(Arc<str>),
    Withdraw {
        name: Name,
        id: u64,
        interrupt: bool,
        done: oneshot::Sender<()>,
    },
    Shutdown(Duration),
}

/// A promise of an answer. It is `Ok` when every clone has been signed, and
/// says that the scheduler is shut down if one is dropped instead.
#[derive(Clone)]
pub(crate) struct Receipt(Option<mpsc::UnboundedSender<Error>>);

impl Receipt {
    pub(crate) fn new() -> (Self, impl Future<Output = Result<()>>) {
        let (sender, mut errors) = mpsc::unbounded_channel();
        let answer = async move { errors.recv().await.map_or(Ok(()), Err) };
        (Self(Some(sender)), answer)
    }

    pub(super) fn sign(mut self) {
        self.0 = None;
    }

    pub(super) fn refuse(&mut self, error: Error) {
        if let Some(sender) = self.0.take() {
            sender.send(error).ok();
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        if self.0.is_some() {
            self.refuse(shut_down());
        }
    }
}

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Shutdown, "the scheduler has been shut down")
}

impl Node {
    pub(super) fn on_command(&mut self, command: Option<Command>) {
        let working = self.phase == Phase::Working;
        match command {
            Some(Command::Add(declaration, outcome, receipt)) if working => {
                self.add(declaration, outcome, receipt);
            }
            Some(Command::Redeclare(declarations, receipt)) if working => {
                self.redeclare(declarations, receipt);
            }
            Some(Command::Add(..) | Command::Redeclare(..)) => {}
            Some(Command::Withdraw {
                name,
                id,
                interrupt,
                done,
            }) => {
                self.withdraw(&name, id, interrupt);
                done.send(()).ok();
            }
            Some(Command::NoteRefusedReload(cause)) => {
                self.upkeep.set_refused_reload(Some((self.now(), cause)))
            }
            Some(Command::Shutdown(drain)) => self.begin_shutdown(drain),
            None => {
                self.inbox = None;
                self.begin_shutdown(Duration::ZERO);
            }
        }
    }

    pub(super) fn declare(&mut self, declaration: Declaration, receipt: Option<Receipt>) {
        let name = declaration.name().clone();
        let route = declaration.spec.route;
        let old = self.declarations.insert(name.clone(), declaration);
        if old.is_none_or(|old| old.spec.route != route) {
            self.upkeep.republish();
            let slot = self.slot(&name);
            slot.receipts.extend(receipt);
            slot.retires_until = None;
            self.reload(&name);
        }
    }

    pub(super) fn undeclare(&mut self, name: &Name) {
        self.declarations.remove(name);
        self.recall.on_undeclared(name);
        self.upkeep.republish();
    }

    fn add(
        &mut self,
        declaration: Declaration,
        outcome: watch::Sender<Option<Option<Run>>>,
        mut receipt: Receipt,
    ) {
        let name = declaration.name();
        if self.declarations.contains_key(name) {
            return receipt.refuse(name_taken(name));
        }
        self.slot(name).waiters.push(Waiter {
            id: declaration.origin,
            outcome,
            withdrawn: None,
        });
        self.recheck_added_after_a_lease(name.clone());
        self.declare(declaration, Some(receipt));
    }

    fn redeclare(&mut self, declarations: Vec<Declaration>, mut receipt: Receipt) {
        let names: FxHashSet<&Name> = declarations.iter().map(Declaration::name).collect();
        let former = (declarations.iter()).filter_map(|new| new.spec.terms().renamed_from.as_ref());
        let former: FxHashSet<&Name> = former.collect();
        let mut dropped = Vec::new();
        for (name, old) in &self.declarations {
            match (old.origin == Origin::Named, names.contains(name)) {
                (true, false) => dropped.push(name.clone()),
                (false, true) => return receipt.refuse(name_taken(name)),
                _ => {}
            }
        }
        for name in dropped {
            // A job that is renamed, or named back, is at work under this name until it has handed over.
            let was_called = self.declarations[&name].spec.terms().renamed_from.as_ref();
            let goes_on =
                former.contains(&name) || was_called.is_some_and(|old| names.contains(old));
            self.undeclare(&name);
            self.slot(&name).retires_until =
                (!goes_on).then(|| self.host.now() + self.settings.lease);
            self.touch(&name);
        }
        for mut declaration in declarations {
            // The record shares the old spec, so an unchanged job would be held twice.
            // A subscription's filter is not in the text that is compared.
            if let Some(old) = self.declarations.get(declaration.name())
                && old.spec.is_same(&declaration.spec)
                && declaration.spec.terms().event.is_none()
            {
                declaration.spec = old.spec.clone();
            }
            self.declare(declaration, None);
        }
        self.upkeep.set_refused_reload(None);
        self.recheck_after_a_lease();
        receipt.sign();
    }

    fn withdraw(&mut self, name: &Name, id: u64, interrupt: bool) {
        let id = Origin::Added(id);
        let Some(slot) = self.slots.get_mut(name) else {
            return;
        };
        let Some(waiter) = slot.waiters.iter_mut().find(|waiter| waiter.id == id) else {
            return;
        };
        let first = waiter.withdrawn.is_none();
        waiter.withdrawn.get_or_insert(slot.token.unwrap_or(0));
        // If the name has been added again, its runs are no longer this handle's.
        if interrupt && (first || !self.declarations.contains_key(name)) {
            for (run, _) in &slot.runs {
                self.runner.stop(*run, Stop::Cancelled);
            }
        }
        if first {
            self.undeclare(name);
            self.push(name, Event::Remove);
        }
    }
}
