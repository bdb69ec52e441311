//! The year field.

use super::field::Field;
use crate::error::Fault;

/// Kept as its items, since a few bytes can name 8,000 years.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Years(Vec<Item>);

#[derive(Debug, PartialEq, Eq)]
struct Item {
    first: i16,
    last: i16,
    step: i16,
}

impl Years {
    /// `None` is every year.
    pub(super) fn read(field: Field) -> Result<Option<Self>, Fault> {
        if field.text == "*" {
            return Ok(None);
        }
        let mut items = Vec::new();
        for item in field.items() {
            let mut years = field.values(item)?.map(|year| year as i16);
            let Some(first) = years.next() else { continue };
            let second = years.next();
            items.push(Item {
                first,
                last: years.last().or(second).unwrap_or(first),
                step: second.map_or(1, |second| second - first),
            });
        }
        Ok(Some(Self(items)))
    }

    pub(super) fn contains(&self, year: i16) -> bool {
        let has = |item: &Item| {
            (item.first..=item.last).contains(&year) && (year - item.first) % item.step == 0
        };
        self.0.iter().any(has)
    }

    /// Each item as its first year, its last and its step.
    pub(super) fn parts(&self) -> Vec<[i16; 3]> {
        self.0
            .iter()
            .map(|item| [item.first, item.last, item.step])
            .collect()
    }

    pub(super) fn last(&self) -> i16 {
        self.0.iter().map(|item| item.last).max().unwrap_or(0)
    }

    /// Ascending.
    pub(super) fn iter(&self) -> impl Iterator<Item = i16> + Clone {
        let first = self.0.iter().map(|item| item.first).min().unwrap_or(0);
        (first..=self.last()).filter(|year| self.contains(*year))
    }
}
