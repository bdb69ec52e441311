//! The keys of one table: which are known, and where each is.

use serde_json::Value as Json;

use super::words::meant;
use super::{Entry, Fault, Key, Report, Value, fold, same_word, text_twin};

/// Of JSON in a string: the largest payload, and room to indent it. Parsed, it can take 100 times this.
const JSON_BYTES: usize = 256 << 10;

/// Reads a table key by key. A wrong value is reported and counts as absent, so that reading goes on.
pub struct Fields<'a, 'r> {
    /// The position of the table's key or heading.
    pub at: usize,
    /// The key that holds the table.
    outer: Option<&'static str>,
    found: Vec<(&'static str, &'a Entry)>,
    /// Keys about which all has been said, so that none is also reported as missing.
    excused: Vec<&'static str>,
    /// Whether an option that has no effect is let through, with a warning.
    pub lenient: bool,
    pub report: &'r mut Report,
}

impl<'a, 'r> Fields<'a, 'r> {
    /// Reports unknown keys, with the nearest known one or else what `advice` says.
    /// A value that is no table has no keys.
    pub fn new(
        (at, table): (usize, &'a Value),
        known: &[&'static str],
        report: &'r mut Report,
        advice: impl Fn(&str) -> String,
    ) -> Self {
        let mut fields = Self {
            at,
            outer: None,
            found: Vec::new(),
            excused: Vec::new(),
            lenient: false,
            report,
        };
        for entry @ Entry { name, at, .. } in table.table().into_iter().flatten() {
            let plain = fold(name);
            let exact = known.iter().find(|key| **key == plain);
            match exact.or_else(|| known.iter().find(|key| same_word(key, &plain))) {
                Some(key) if fields.has(key) => {
                    let later = fields.place(key).unwrap_or(*at).max(*at);
                    let message = format_args!("`{key}` is given twice; remove one");
                    fields.report.mistake(later, message);
                }
                Some(key) => fields.found.push((key, entry)),
                None if fields.report.is_full() => break,
                None => {
                    let meant = meant(&plain, known);
                    fields.excused.extend(meant);
                    let fix = meant
                        .map_or_else(|| advice(&plain), |key| format!("did you mean `{key}`?"));
                    (fields.report).mistake(
                        *at,
                        Fault::new("unknown_key", format_args!("unknown key `{name}`; {fix}")),
                    );
                }
            }
        }
        fields
    }

    fn entry(&self, key: &str) -> Option<(&'static str, &'a Entry)> {
        self.found.iter().find(|(name, _)| *name == key).copied()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Whether `key` is there, if only misspelt.
    pub fn is_meant(&self, key: &str) -> bool {
        self.has(key) || self.excused.contains(&key)
    }

    /// Has `key` count as meant, once its absence has been reported.
    pub fn excuse(&mut self, key: &'static str) {
        self.excused.push(key);
    }

    pub fn place(&self, key: &str) -> Option<usize> {
        self.entry(key).map(|(_, entry)| entry.at)
    }

    pub fn value(&self, key: &str) -> Option<&'a Value> {
        self.entry(key).map(|(_, entry)| &entry.value)
    }

    /// The value of `key`; none if it is absent or wrong.
    pub fn get<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Option<T> {
        self.get_or_fault(key, |value| {
            read(value).map_err(|cause| Fault::new("value", cause))
        })
    }

    /// Like `get`, where more than the value's form or limits can be wrong.
    pub(super) fn get_or_fault<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, Fault>,
    ) -> Option<T> {
        let value = self.value(key)?;
        let refuse = |cause| self.refuse_part(key, value.at, cause);
        read(value).map_err(refuse).ok()
    }

    /// The keys of the table under `key`. `example` follows "such as" if it is no table.
    pub fn table(
        &mut self,
        key: &str,
        known: &[&'static str],
        example: &str,
    ) -> Option<Fields<'a, '_>> {
        let (key, entry) = self.entry(key)?;
        if entry.value.table().is_err() {
            self.refuse(
                key,
                Fault::new("value", format_args!("expected a table, such as {example}")),
            );
            return None;
        }
        let advice = |_: &str| format!("the keys of `{key}` are {}", known.join(", "));
        Some(Fields {
            outer: Some(key),
            lenient: self.lenient,
            ..Fields::new((entry.at, &entry.value), known, self.report, advice)
        })
    }

    /// The valid items of `key`, which is an array or one item. A wrong one is reported at its own position.
    pub fn list<T>(
        &mut self,
        key: &str,
        mut read: impl FnMut(&'a Value) -> Result<T, String>,
    ) -> Vec<T> {
        let mut right = Vec::new();
        let Some((key, entry)) = self.entry(key) else {
            return right;
        };
        for item in entry.value.items() {
            if self.report.is_full() {
                break;
            }
            match read(item) {
                Ok(item) => right.push(item),
                Err(cause) => self.report.mistake_in(
                    Some(key),
                    (item.at, item.at),
                    Fault::new("value", cause),
                ),
            }
        }
        right
    }

    pub fn refuse_empty(&mut self, key: &str, fix: &str) {
        self.get(key, |value| match value.items().len() {
            0 => Err(format!("it is empty; {fix}")),
            _ => Ok(()),
        });
    }

    /// Any value, under `key` or as JSON text under its twin, with the key that gave it.
    pub fn json(&mut self, key: &'static str) -> Option<(&'static str, Json)> {
        let twin = text_twin(key)?;
        if self.has(key) {
            self.refuse(twin, format_args!("the job already has `{key}`; keep one"));
            return Some((key, self.get(key, Value::json)?));
        }
        let value = self.get(twin, |value| {
            let text = value.text()?;
            if text.len() > JSON_BYTES {
                return Err(format!(
                    "it is longer than {} KiB; move the bulk to a file",
                    JSON_BYTES >> 10
                ));
            }
            serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
        });
        Some((twin, value?))
    }

    /// Whether this table, which is a job's, has what `key` needs. A value that is wrong may be the needed one.
    pub(super) fn meets_need(&self, key: &Key) -> bool {
        let Some(need) = key.needs else {
            return true;
        };
        let chosen = |name: &str| {
            let choices = super::find(super::all(), name)?.choices();
            self.value(name)?.one_of(choices).ok()
        };
        need.any_of.iter().any(|name| {
            let is_chosen = |wanted| chosen(name).is_none_or(|chosen| chosen == wanted);
            self.is_meant(name) && need.value.is_none_or(is_chosen)
        })
    }

    /// Reports that `key` lacks what it needs. Unless that is let through, it is read no further.
    pub(super) fn refuse_needless(&mut self, key: &Key) {
        let Some(need) = key.needs.filter(|_| self.has(key.name)) else {
            return;
        };
        if self.lenient && key.field.is_some() {
            return self.warn(key.name, |_| Some(Fault::new("needs", need.complaint())));
        }
        self.refuse(key.name, Fault::new("needs", need.complaint()));
        self.found.retain(|(name, _)| *name != key.name);
        self.excuse(key.name);
    }

    /// Reports what `doubt` has to say about the value of `key`, if anything.
    pub fn warn<D: Into<Fault>>(&mut self, key: &str, doubt: impl FnOnce(&'a Value) -> Option<D>) {
        if let Some((key, entry)) = self.entry(key)
            && let Some(doubt) = doubt(&entry.value)
        {
            self.report.warning_in(Some(key), entry.at, doubt);
        }
    }

    /// Reports a mistake at `key`, if it is there.
    pub fn refuse(&mut self, key: &str, cause: impl Into<Fault>) {
        if let Some(at) = self.place(key) {
            self.refuse_part(key, at, cause);
        }
    }

    /// Likewise, for what stands at the position `part` of its value.
    pub(super) fn refuse_part(&mut self, key: &str, part: usize, cause: impl Into<Fault>) {
        if let Some((key, entry)) = self.entry(key) {
            self.report.mistake_in(Some(key), (entry.at, part), cause);
        }
    }

    /// Reports a mistake in the table as a whole.
    pub fn refuse_table(&mut self, cause: impl Into<Fault>) {
        (self.report).mistake_in(self.outer, (self.at, self.at), cause);
    }
}
