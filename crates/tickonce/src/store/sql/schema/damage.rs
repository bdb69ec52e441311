//! Compares the tables that a database has with the SQL that makes them. Pure.
//!
//! Extra columns and indexes are the administrator's business.

use std::collections::BTreeSet;

use super::Tables;
use crate::Result;
use crate::store::sql::Cells;

/// A row of [`Tables::describe`], in lower case.
pub(super) struct Fact {
    table: String,
    kind: String,
    name: String,
    column_type: String,
}

impl Fact {
    pub(super) fn read(row: &impl Cells) -> Result<Self> {
        let cell = |at| row.shared(at).map(|text| text.to_lowercase());
        Ok(Self {
            table: cell(0)?,
            kind: cell(1)?,
            name: cell(2)?,
            column_type: cell(3)?,
        })
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Fault {
    /// They are as the first release makes them.
    Format1,
    Missing(String),
    /// The table, and what is wrong with it.
    Damaged(String, String),
}

/// A table as its `CREATE TABLE` has it.
#[derive(Debug, PartialEq)]
struct Table {
    name: String,
    /// With their types, less any length.
    columns: Vec<(String, String)>,
    key: Vec<String>,
}

/// The first damaged table, or else the first missing one.
pub(super) fn find(tables: &Tables, facts: &[Fact]) -> Option<Fault> {
    let is_route = |fact: &Fact| fact.table == "tickonce_records" && fact.name == "route";
    if facts.iter().any(is_route) {
        return Some(Fault::Format1);
    }
    let mut missing = None;
    for table in parse(tables.create) {
        let facts = Vec::from_iter(facts.iter().filter(|fact| fact.table == table.name));
        if facts.is_empty() {
            missing.get_or_insert(Fault::Missing(table.name));
        } else if let Some(cause) = compare(&table, tables, &facts) {
            return Some(Fault::Damaged(table.name, cause));
        }
    }
    missing
}

fn compare(table: &Table, tables: &Tables, facts: &[&Fact]) -> Option<String> {
    let all = |kind: &'static str| facts.iter().filter(move |fact| fact.kind == kind);
    for (column, wanted) in &table.columns {
        match all("column").find(|fact| fact.name == *column) {
            None => return Some(format!("it has no column {column}")),
            Some(Fact { column_type, .. }) if column_type != wanted => {
                return Some(format!("column {column} is {column_type}, not {wanted}"));
            }
            Some(_) => {}
        }
    }
    if BTreeSet::from_iter(all("key").map(|fact| &fact.name)) != BTreeSet::from_iter(&table.key) {
        return Some(format!(
            "it lacks the primary key ({})",
            table.key.join(", ")
        ));
    }
    if let Some(Fact { name, .. }) = all("engine").find(|fact| fact.name != "innodb") {
        return Some(format!("its engine is {name}, not InnoDB"));
    }
    let mut indexes = (tables.named_indexes.iter()).filter(|(of, _)| *of == table.name);
    let lacking = indexes.find(|(_, index)| !all("index").any(|fact| fact.name == *index));
    lacking.map(|(_, index)| format!("it has no index {index}"))
}

/// Reads our own `schema.sql` files, which have one column or key on each line.
fn parse(create: &str) -> Vec<Table> {
    let create = create.to_lowercase();
    let table = |definition: &str| {
        let (name, body) = definition.split_once(" (")?;
        let mut table = Table {
            name: name.into(),
            columns: Vec::new(),
            key: Vec::new(),
        };
        for line in body.split(';').next()?.lines() {
            let words = line
                .split([' ', ',', '(', ')'])
                .filter(|word| !word.is_empty());
            match &Vec::from_iter(words)[..] {
                _ if line.starts_with(')') => break,
                [] | ["--" | "index", ..] | [_] => {}
                ["primary", "key", key @ ..] => table.key.extend(key.iter().map(|&c| c.into())),
                [column, column_type, rest @ ..] => {
                    table
                        .columns
                        .push(((*column).into(), (*column_type).into()));
                    if rest.starts_with(&["primary", "key"]) {
                        table.key.push((*column).into());
                    }
                }
            }
        }
        Some(table)
    };
    let definitions = create.split("create table if not exists ").skip(1);
    definitions.filter_map(table).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dialects_tables_are_read_whole() {
        for (create, columns) in [
            (
                include_str!("../../postgres/schema.sql"),
                [1, 12, 12, 8, 7, 10],
            ),
            (
                include_str!("../../mysql/schema.sql"),
                [1, 11, 11, 8, 7, 10],
            ),
            (
                include_str!("../../sqlite/schema.sql"),
                [1, 11, 11, 8, 7, 10],
            ),
        ] {
            let tables = parse(create);
            let counts = tables.iter().map(|t| (t.columns.len(), t.key.len()));
            assert_eq!(
                Vec::from_iter(counts),
                Vec::from_iter(columns.into_iter().zip([1, 3, 3, 4, 2, 1]))
            );
        }
    }
}
