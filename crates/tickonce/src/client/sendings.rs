//! Tells whether a request has been stored already, by this call or by another with its idempotency key.
//!
//! Before each commit, the ids of the runs that it would add are noted: here, and under the key in a
//! document. Whoever then reads the record, the notes and the history in that order sees every
//! sending that has applied, and its own commit fails if one applies later.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::Client;
use crate::job::{Cause, refusal};
use crate::store::Version;
use crate::{Documents, ErrorKind, Result, RunId};

/// How long a key is remembered.
const KEPT: Duration = Duration::from_secs(86_400);

/// One commit of a request, which may have applied.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Sending {
    request: u64,
    expected: Option<Version>,
    /// The ids of one commit's runs follow each other.
    first: RunId,
    count: i64,
}

#[derive(Serialize, Deserialize)]
struct Notes {
    /// A hash of what was asked for.
    asked: u64,
    sendings: Vec<Sending>,
    /// The one sending that is left has applied. The history may be pruned before the key expires.
    is_stored: bool,
}

pub(super) struct Sendings<'a> {
    client: &'a Client,
    job: &'a str,
    request: u64,
    /// The name of the key's document, and a hash of what is asked for.
    key: Option<(String, u64)>,
    own: Vec<Sending>,
    /// They can no longer apply.
    failed: Vec<Sending>,
}

impl Sending {
    fn runs(self) -> Vec<RunId> {
        let id = |index| RunId {
            sequence: self.first.sequence + index,
            ..self.first
        };
        (0..self.count).map(id).collect()
    }
}

impl<'a> Sendings<'a> {
    /// `asked` describes the request, so that a key cannot serve for two.
    pub(super) fn new(
        client: &'a Client,
        job: &'a str,
        request: u64,
        asked: impl FnOnce() -> String,
    ) -> Self {
        let key = client.idempotency_key.as_ref().map(|key| {
            let name = xxh3_128(format!("{job}\n{key}").as_bytes());
            (format!("{name:032x}"), xxh3_64(asked().as_bytes()))
        });
        Self {
            client,
            job,
            request,
            key,
            own: Vec::new(),
            failed: Vec::new(),
        }
    }

    pub(super) fn cause(&self) -> Cause {
        Cause::Request(self.request)
    }

    fn documents(&self) -> Documents {
        Documents::new(self.client.store.clone(), "tickonce.requests")
    }

    fn check(&self, notes: &Notes, asked: u64) -> Result<()> {
        let fault = "this idempotency key has been used for another request; give each its own";
        (notes.asked == asked)
            .then_some(())
            .ok_or_else(|| refusal(self.job, ErrorKind::Conflict, fault))
    }

    /// The runs of the sending that has applied, if one has. The record has just been read at `version`.
    pub(super) async fn applied(&mut self, version: Option<Version>) -> Result<Option<Vec<RunId>>> {
        let mut sendings = self.own.clone();
        if let Some((key, asked)) = &self.key
            && let Some(notes) = self.documents().get::<Notes>(key).await?
        {
            let notes = notes.into_value();
            self.check(&notes, *asked)?;
            if notes.is_stored {
                return Ok(notes.sendings.first().map(|sending| sending.runs()));
            }
            sendings.extend(notes.sendings);
        }
        for sending in sendings {
            if sending.expected == version || self.failed.contains(&sending) {
                continue;
            }
            let run = self.client.run(sending.first).await?;
            if run.is_some_and(|run| run.entry.cause == Cause::Request(sending.request)) {
                return Ok(Some(self.on_applied(sending).await));
            }
            // Another's may be for a version that has come since this call read the record.
            if self.own.contains(&sending) {
                self.failed.push(sending);
            }
        }
        Ok(None)
    }

    /// A commit that expects this version, and adds these runs, is about to be sent.
    pub(super) async fn note(&mut self, expected: Option<Version>, runs: &[RunId]) -> Result<()> {
        let Some(&first) = runs.first() else {
            return Ok(());
        };
        let sending = Sending {
            request: self.request,
            expected,
            first,
            count: runs.len() as i64,
        };
        self.own.push(sending);
        let Some(&(ref key, asked)) = self.key.as_ref() else {
            return Ok(());
        };
        let add = |notes: Option<Notes>| {
            let mut notes = notes.unwrap_or(Notes {
                asked,
                sendings: Vec::new(),
                is_stored: false,
            });
            if notes.asked == asked && !notes.is_stored {
                notes.sendings.retain(|old| !self.failed.contains(old));
                notes.sendings.push(sending);
            }
            Some(notes)
        };
        let notes = self.documents().update(key, Some(KEPT), add).await?;
        notes.map_or(Ok(()), |notes| self.check(&notes, asked))
    }

    /// The last commit that was noted has applied. Gives its runs.
    pub(super) async fn on_stored(&self) -> Vec<RunId> {
        match self.own.last() {
            Some(sending) => self.on_applied(*sending).await,
            None => Vec::new(),
        }
    }

    async fn on_applied(&self, sending: Sending) -> Vec<RunId> {
        if let Some(&(ref key, asked)) = self.key.as_ref() {
            let notes = Notes {
                asked,
                sendings: vec![sending],
                is_stored: true,
            };
            // If this fails, the history still tells.
            self.documents().put(key, &notes, Some(KEPT)).await.ok();
        }
        sending.runs()
    }
}
