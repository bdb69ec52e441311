//! From TOML's values to those that keys are read from.

use serde_json::{Number, Value as Json};
use tickonce_core::keys::{Content, Entry, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::outline::Origins;

/// The text that was parsed, and where its pieces are in the file.
#[derive(Clone, Copy)]
pub(super) struct Source<'a>(pub(super) &'a str, pub(super) &'a Origins);

impl Source<'_> {
    /// Its places are offsets in the file.
    pub(super) fn value(self, value: Spanned<DeValue<'_>>) -> Value {
        let span = value.span();
        let bare = |json| Content::Bare {
            typed: self.0[span.clone()].into(),
            json,
        };
        let content = match value.into_inner() {
            DeValue::String(text) => Content::Text(text.into_owned()),
            DeValue::Boolean(flag) => bare(Ok(flag.into())),
            DeValue::Datetime(time) => bare(Ok(time.to_string().into())),
            DeValue::Integer(number) => bare(
                i64::from_str_radix(number.as_str(), number.radix())
                    .map(Json::from)
                    .map_err(|_| "the number needs more than 64 bits; put it in quotes"),
            ),
            DeValue::Float(number) => bare(
                (number.as_str().parse().ok())
                    .and_then(Number::from_f64)
                    .map(Json::from)
                    .ok_or("JSON has no infinity or NaN; put it in quotes"),
            ),
            DeValue::Array(items) => {
                Content::List(items.into_iter().map(|item| self.value(item)).collect())
            }
            DeValue::Table(table) => self.table(table).content,
        };
        let at = self.1.in_file(span.start);
        Value { at, content }
    }

    pub(super) fn table(self, table: DeTable<'_>) -> Value {
        let entries = table.into_iter().map(|(name, value)| Entry {
            at: self.1.in_file(name.span().start),
            name: name.into_inner().into_owned(),
            value: self.value(value),
        });
        let content = Content::Table(entries.collect());
        Value { at: 0, content }
    }
}
