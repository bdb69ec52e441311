//! Parameters as literals, for the simple protocol.

use crate::store::sql::{Access, Column, Param, server};

/// What one `$n` stands for.
enum Value<'a> {
    Int(i64),
    Text(&'a str),
    Array(&'a Column<'a>),
}

pub(super) fn inline(access: Access, query: &str, params: &[Param<'_>]) -> String {
    let values = params.iter().flat_map(|param| match param {
        Param::Int(int) => vec![Value::Int(*int)],
        Param::Text(text) => vec![Value::Text(text)],
        Param::Table(columns) => columns.iter().map(Value::Array).collect(),
    });
    let sql = server::inline(query, &Vec::from_iter(values), |sql, value| match value {
        // Quoted, because a cast binds tighter than a minus sign.
        Value::Int(int) => *sql += &format!("'{int}'::bigint"),
        Value::Text(value) => *sql += &format!("{}::text", text(value)),
        Value::Array(Column::Ints(ints)) => array(sql, "bigint", ints, |int| format!("'{int}'")),
        Value::Array(Column::Texts(texts)) => array(sql, "text", texts, text),
        Value::Array(Column::Blobs(blobs)) => array(sql, "bytea", blobs, |blob| {
            format!(r"E'\\x{}'", hex::encode(blob))
        }),
    });
    match access {
        // Rows come back as text, and sqlx reads bytes in this form only.
        Access::Read => format!("SET LOCAL bytea_output = hex; {sql}"),
        Access::Write => sql,
    }
}

/// The `E` form reads the same whatever `standard_conforming_strings` is. The
/// server refuses an escaped NUL as it does a bound one; a bare one would cut the query.
pub(in crate::store) fn text(text: &str) -> String {
    let text = text.replace('\\', r"\\").replace('\'', "''");
    format!("E'{}'", text.replace('\0', r"\000"))
}

fn array<T: Copy>(sql: &mut String, of: &str, cells: &[Option<T>], literal: impl Fn(T) -> String) {
    let cells = cells.iter().map(|c| c.map_or("NULL".into(), &literal));
    *sql += &format!("ARRAY[{}]::{of}[]", Vec::from_iter(cells).join(","));
}
