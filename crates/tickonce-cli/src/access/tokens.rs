//! `tickonce tokens`.

use std::time::Duration;

use serde_json::json;
use tickonce::parse_duration;
use tickonce_file::time;
use tickonce_web::{Role, Token};

use super::access;
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the tokens, oldest first
    List,
    /// Make a token and print it, this once
    Add {
        /// What it is for
        name: String,
        /// viewer, operator, admin, or worker for a Java or Python program
        #[arg(long)]
        role: Role,
        /// How long it lasts [default: until it is removed]
        #[arg(long, value_name = "DUR", value_parser = parse_duration)]
        expires_in: Option<Duration>,
    },
    /// Revoke a token, on every node
    Remove {
        /// Its id, from `tickonce tokens list`
        id: String,
    },
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let access = access(common, matches!(command, Command::Add { .. })).await?;
    match command {
        Command::List if common.json => Ok(text::print_json(&access.tokens().await?)?),
        Command::List => {
            let tokens = access.tokens().await?;
            let header = ["ID", "NAME", "ROLE", "MADE", "BY", "EXPIRES"].map(String::from);
            let rows = [header].into_iter().chain(tokens.iter().map(row));
            Ok(text::print_table(rows)?)
        }
        Command::Add {
            name,
            role,
            expires_in,
        } => {
            let (token, secret) = access.add_token(&name, role, expires_in).await?;
            let mut json = json!(token);
            json["token"] = secret.as_str().into();
            text::print_result(common.json, &json, secret)
        }
        Command::Remove { id } => {
            access.remove_token(&id).await?;
            let json = json!({ "id": id, "result": "removed" });
            text::print_result(common.json, &json, format!("revoked token {id}"))
        }
    }
}

fn row(token: &Token) -> [String; 6] {
    [
        token.id().into(),
        token.name().into(),
        token.role().to_string(),
        time::show(token.created()),
        token.created_by().into(),
        token.expires().map_or("never".into(), time::show),
    ]
}
