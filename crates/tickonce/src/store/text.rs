//! A body that is encoded only when a backend asks for its text.
//!
//! So a node's one task does not encode, and the memory store never does
//! unless the body is read.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use super::codec;
use crate::job::{Entry, Record};

/// About what a run or a state takes besides its reasons and payloads.
const BARE: usize = 300;

#[derive(Clone)]
pub(crate) struct Text {
    source: Source,
    encoded: OnceLock<Arc<str>>,
}

#[derive(Clone)]
enum Source {
    Text(Arc<str>),
    State(Arc<Record>),
    Run(Arc<Entry>),
}

impl Text {
    fn new(source: Source) -> Self {
        let encoded = OnceLock::new();
        Self { source, encoded }
    }

    pub(super) fn state_of(record: Arc<Record>) -> Self {
        Self::new(Source::State(record))
    }

    /// A parsed payload or result can take many times its text, which is what the history's cap counts.
    pub(super) fn run(run: Arc<Entry>) -> Self {
        match run.payload.is_some() || run.result().is_some() {
            true => codec::encode(&run).into(),
            false => Self::new(Source::Run(run)),
        }
    }

    /// The record whose state it is, if it has not come as text.
    pub(super) fn record(&self) -> Option<&Arc<Record>> {
        match &self.source {
            Source::State(record) => Some(record),
            Source::Text(_) | Source::Run(_) => None,
        }
    }

    /// The text, without keeping a copy.
    pub(crate) fn encode(&self) -> Arc<str> {
        match &self.source {
            Source::Text(text) => text.clone(),
            Source::State(record) => codec::encode(record.stored_state()),
            Source::Run(run) => codec::encode(run),
        }
    }

    /// Roughly its bytes, for the caps on batches and on memory.
    pub(crate) fn weight(&self) -> usize {
        match &self.source {
            Source::Text(text) => text.len(),
            Source::State(record) => {
                let runs = record
                    .live()
                    .iter()
                    .chain(record.last_entry().map(Arc::as_ref));
                BARE + runs.map(weight).sum::<usize>()
            }
            Source::Run(run) => weight(run),
        }
    }
}

fn weight(run: &Entry) -> usize {
    BARE.max(size_of::<Entry>()) + run.variable_bytes()
}

impl<T: Into<Arc<str>>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::new(Source::Text(text.into()))
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.encoded.get_or_init(|| self.encode())
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_with_a_payload_is_kept_as_the_text_that_it_is_weighed_by() {
        let json = r#"{"sequence":1,"due":1,"is":{"pending":{}},"payload":[[0,0]]}"#;
        let run: Arc<Entry> = serde_json::from_str(json).unwrap();
        let text = Text::run(run.clone());
        assert_eq!(Arc::strong_count(&run), 1);
        assert_eq!(text.weight(), text.len());
        assert_eq!(codec::entry(&text).unwrap(), *run);
    }
}
