//! Reading one TOML value as what its key calls for. An error is the cause and the fix.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::fields::{fold, same_word};
use crate::nearest::nearest;

type Result<T> = std::result::Result<T, String>;

/// A name, its place, and what stands under it.
pub(super) type Named<'a> = (&'a str, usize, Value<'a>);

#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub(super) source: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub(super) fn new(source: &'a str, value: &'a Spanned<DeValue<'a>>) -> Self {
        Self { source, value }
    }

    fn expected<T>(self, what: &str) -> Result<T> {
        let found = match self.value.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "an array",
            DeValue::Table(_) => "a table",
        };
        Err(format!("expected {what}, but this is {found}"))
    }

    /// A string, or any other single value just as it was typed: `PORT = 8080` means "8080".
    pub(super) fn text(self) -> Result<&'a str> {
        match self.value.get_ref() {
            DeValue::String(text) => Ok(text),
            DeValue::Array(_) | DeValue::Table(_) => self.expected("text in quotes"),
            _ => Ok(&self.source[self.value.span()]),
        }
    }

    /// Text that can be given to a program as an argument or a variable.
    pub(super) fn argument(self) -> Result<String> {
        match self.text()? {
            text if text.contains('\0') => {
                Err("a program cannot be given a NUL character; remove it".into())
            }
            text => Ok(text.to_owned()),
        }
    }

    /// An argument that is not blank.
    pub(super) fn word(self) -> Result<String> {
        match self.argument()? {
            text if text.trim().is_empty() => Err("it is empty; fill it in".into()),
            text => Ok(text),
        }
    }

    pub(super) fn duration(self) -> Result<Duration> {
        tickonce::parse_duration(self.text()?).map_err(|error| error.to_string())
    }

    pub(super) fn number<T: FromStr>(self) -> Result<T> {
        let text = self.text()?.trim();
        let whole = text.strip_suffix(".0").unwrap_or(text).replace('_', "");
        whole
            .parse()
            .map_err(|_| format!("expected a small whole number, such as 10, but this is {text:?}"))
    }

    /// None unless it is a bare `true` or `false`.
    pub(super) fn boolean(self) -> Option<bool> {
        self.value.get_ref().as_bool()
    }

    pub(super) fn flag(self) -> Result<bool> {
        match fold(self.text()?).as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("write true or false".into()),
        }
    }

    pub(super) fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.text()?;
        let plain = fold(text);
        if let Some((_, value)) = choices.iter().find(|(name, _)| same_word(name, &plain)) {
            return Ok(*value);
        }
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        let all = names.join(", ");
        Err(match nearest(&plain, names) {
            Some(name) => {
                format!("unknown value {text:?}; did you mean {name:?}? The choices are {all}")
            }
            None => format!("unknown value {text:?}; the choices are {all}"),
        })
    }

    pub(super) fn array(self) -> Option<impl Iterator<Item = Self>> {
        let items = self.value.get_ref().as_array()?;
        Some(items.iter().map(move |item| Self::new(self.source, item)))
    }

    /// An array's items, or else the value itself.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let array = self.value.get_ref().as_array();
        let items = array.map_or(std::slice::from_ref(self.value), |items| &items[..]);
        items.iter().map(move |item| Self::new(self.source, item))
    }

    pub(super) fn place(self) -> usize {
        self.value.span().start
    }

    pub(super) fn table(self) -> Result<&'a DeTable<'a>> {
        match self.value.get_ref() {
            DeValue::Table(table) => Ok(table),
            _ => self.expected("a table, such as { NAME = \"value\" }"),
        }
    }

    /// A table's entries by key, so that the order they were written in makes no difference.
    pub(super) fn entries<T>(
        self,
        read: impl Fn(&str, Self) -> Result<T>,
    ) -> Result<BTreeMap<String, T>> {
        let entries = self.table()?.iter().map(|(key, value)| {
            let key = key.get_ref();
            let value = read(key, Self::new(self.source, value))
                .map_err(|cause| format!("{key:?}: {cause}"))?;
            Ok((key.to_string(), value))
        });
        entries.collect()
    }

    pub(super) fn json(self) -> Result<serde_json::Value> {
        Ok(match self.value.get_ref() {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(flag) => (*flag).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|_| "the number needs more than 64 bits; put it in quotes")?
                .into(),
            DeValue::Float(number) => (number.as_str().parse().ok())
                .and_then(serde_json::Number::from_f64)
                .ok_or("JSON has no infinity or NaN; put it in quotes")?
                .into(),
            DeValue::Array(_) => self
                .array()
                .into_iter()
                .flatten()
                .map(Self::json)
                .collect::<Result<_>>()?,
            DeValue::Table(_) => self.entries(|_, value| value.json())?.into_iter().collect(),
        })
    }
}
