//! The SQL that an administrator runs for a role that may not create tables.

use super::address::{Address, Params};
use super::url;
use crate::{Error, Result};

const TABLES: [&str; 6] = [
    "tickonce_schema",
    "tickonce_records",
    "tickonce_runs",
    "tickonce_output",
    "tickonce_locks",
    "tickonce_inbox",
];

pub(super) fn write(store: &str, role: Option<&str>) -> Result<String> {
    let role = || checked(role.map(String::from).or_else(|| user(store)));
    match url::scheme(store).as_deref() {
        Some("postgres" | "postgresql") => Ok(postgres(&role()?)),
        Some("mysql" | "mariadb") => Ok(mysql(&role()?)),
        Some("sqlite") => Ok(format!(
            "-- SQLite has no grants. A node must be able to write the file and its folder.\n\
             BEGIN IMMEDIATE;\n\n{}\nCOMMIT;\n",
            include_str!("sqlite/schema.sql")
        )),
        _ => Err(Error::invalid(format_args!(
            "store {} has no tables; name a store that starts with postgres:, mysql: or sqlite:",
            url::redact(store)
        ))),
    }
}

fn user(store: &str) -> Option<String> {
    let parameter = Params::split(store).ok()?.1.take("user");
    parameter.or_else(|| Address::parse(store, 0).ok()?.user)
}

/// A name that means the same in every kind of quotes, and cannot end a comment.
fn checked(role: Option<String>) -> Result<String> {
    let role = role.unwrap_or_else(|| "tickonce".into());
    if role.is_empty() || role.contains(|c: char| c.is_control() || "'\"`\\$".contains(c)) {
        return Err(Error::invalid(
            "the role's name is empty, or has a quote, $, \\ or a control character; \
             give another, and replace it in the output",
        ));
    }
    Ok(role)
}

fn postgres(role: &str) -> String {
    format!(
        "-- The tables go into the first schema of this session's search path,\n\
         -- which must be on the search path of the role too.\n\
         BEGIN;\n\n{}\n\
         DO $$ BEGIN\n    \
             EXECUTE format('GRANT USAGE ON SCHEMA %I TO %I', current_schema(), '{role}');\n\
         END $$;\n{}\nCOMMIT;\n",
        concat!(
            include_str!("postgres/upgrade.sql"),
            include_str!("postgres/schema.sql")
        ),
        grants(&format!("\"{role}\""))
    )
}

fn mysql(role: &str) -> String {
    let (user, host) = role.rsplit_once('@').unwrap_or((role, "%"));
    format!(
        "-- Run this in the database that the store's URL names.\n\n{}\n{};\n\n{}",
        include_str!("mysql/upgrade.sql"),
        include_str!("mysql/schema.sql").trim_end(),
        grants(&format!("'{user}'@'{host}'"))
    )
}

fn grants(grantee: &str) -> String {
    let grant = |table| match table {
        "tickonce_schema" => format!("GRANT SELECT ON {table} TO {grantee};\n"),
        _ => format!("GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {grantee};\n"),
    };
    format!(
        "{}-- To share locks with ShedLock, also, on Java's table:\n\
         -- GRANT SELECT, INSERT, UPDATE ON shedlock TO {grantee};\n",
        TABLES.map(grant).concat()
    )
}

#[cfg(test)]
mod tests {
    use super::write;

    #[test]
    fn the_grants_are_for_the_role_or_the_urls_user_and_hold_no_password() {
        for (store, role, grantee) in [
            ("postgres://My-App:s3cret@db/app", None, "\"My-App\""),
            (
                "postgresql:///app?user=app&password=s3cret",
                None,
                "\"app\"",
            ),
            ("postgres://u:s3cret/app", None, "\"tickonce\""),
            ("postgres:", Some("app"), "\"app\""),
            ("mysql://app:s3cret@db/app", None, "'app'@'%'"),
            ("mariadb:", Some("app@10.%"), "'app'@'10.%'"),
        ] {
            let script = write(store, role).unwrap();
            assert!(
                script.contains(&format!("tickonce_locks TO {grantee};")),
                "{script}"
            );
            assert!(!script.contains("s3cret"));
        }
    }

    #[test]
    fn a_store_without_tables_and_a_role_that_cannot_be_quoted_are_refused() {
        let error = write("redis://:s3cret@db", None).unwrap_err().to_string();
        assert!(
            error.contains("no tables") && !error.contains("s3cret"),
            "{error}"
        );
        for role in ["", "a'b", "a\"b", "a\nb", "a$$"] {
            write("postgres:", Some(role)).unwrap_err();
        }
    }
}
