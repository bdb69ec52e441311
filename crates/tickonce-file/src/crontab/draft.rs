//! The jobs file as it is written: in full for a node, and with `[defaults]` for a person.

use crate::{Keys, Writer, defaults};

/// A longer crontab is a program's, and not worth keeping in memory twice.
const MOST_PARTS: usize = 5000;

enum Part {
    Comment(String),
    Job {
        name: String,
        keys: Keys,
        comments: String,
    },
}

pub(super) struct Draft {
    heading: &'static str,
    full: Writer,
    /// `None` if it is to be written in full.
    parts: Option<Vec<Part>>,
}

impl Part {
    fn write(&self, writer: &mut Writer) {
        match self {
            Self::Comment(text) => writer.comment(text),
            Self::Job {
                name,
                keys,
                comments,
            } => writer.table("jobs", name, keys, std::slice::from_ref(comments)),
        }
    }
}

impl Draft {
    pub(super) fn new(heading: &'static str, is_for_person: bool) -> Self {
        let mut full = Writer::new();
        full.comment(heading);
        Self {
            heading,
            full,
            parts: is_for_person.then(Vec::new),
        }
    }

    pub(super) fn comment(&mut self, text: String) {
        self.add(Part::Comment(text));
    }

    pub(super) fn job(&mut self, name: &str, keys: Keys, comments: String) {
        self.add(Part::Job {
            name: name.into(),
            keys,
            comments,
        });
    }

    fn add(&mut self, part: Part) {
        part.write(&mut self.full);
        self.parts.take_if(|parts| parts.len() == MOST_PARTS);
        if let Some(parts) = &mut self.parts {
            parts.push(part);
        }
    }

    /// Of all the jobs in full.
    pub(super) fn bytes(&self) -> usize {
        self.full.bytes()
    }

    pub(super) fn finish(self) -> Writer {
        let Some(mut parts) = self.parts else {
            return self.full;
        };
        let mut jobs = Vec::from_iter(parts.iter_mut().filter_map(|part| match part {
            Part::Job { keys, .. } => Some(keys),
            Part::Comment(_) => None,
        }));
        let (defaults, mut writer) = (defaults::hoist(&mut jobs), Writer::new());
        writer.comment(self.heading);
        if !defaults.is_empty() {
            writer.table("defaults", "", &defaults, &[]);
        }
        parts.iter().for_each(|part| part.write(&mut writer));
        writer
    }
}
