//! `tickonce users`.

use serde_json::json;
use tickonce_file::time;
use tickonce_web::{Role, User};

use super::{access, password};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the users, by name
    List,
    /// Add a user; the password is asked for, or read from standard input
    Add {
        /// What they sign in with
        name: String,
        /// viewer, operator or admin
        #[arg(long)]
        role: Role,
    },
    /// Give a user a new password, which ends their sessions
    Password {
        /// The user's name
        name: String,
    },
    /// Give a user another role
    Role {
        /// The user's name
        name: String,
        /// viewer, operator or admin
        role: Role,
    },
    /// Remove a user, which ends their sessions and revokes their tokens
    Remove {
        /// The user's name
        name: String,
        /// Let their tokens go on working
        #[arg(long)]
        keep_tokens: bool,
    },
}

pub(crate) async fn run(common: &Common, command: Command) -> Result<(), Failure> {
    let access = access(common, matches!(command, Command::Add { .. })).await?;
    match command {
        Command::List if common.json => Ok(text::print_json(&access.users().await?)?),
        Command::List => {
            let (users, header) = (access.users().await?, ["USER", "ROLE", "ADDED"]);
            let rows = [header.map(String::from)].into_iter();
            Ok(text::print_table(rows.chain(users.iter().map(row)))?)
        }
        Command::Add { name, role } => {
            let user = access.add_user(&name, &password::read()?, role).await?;
            text::print_result(
                common.json,
                &user,
                format!("added {role} {:?}", user.name()),
            )
        }
        Command::Password { name } => {
            let user = access.set_password(&name, &password::read()?).await?;
            text::print_result(
                common.json,
                &user,
                format!("changed the password of {name:?}"),
            )
        }
        Command::Role { name, role } => {
            let user = access.set_role(&name, role).await?;
            text::print_result(
                common.json,
                &user,
                format!("the role of {name:?} is {role}"),
            )
        }
        Command::Remove { name, keep_tokens } => {
            match keep_tokens {
                true => access.remove_user_keeping_tokens(&name).await?,
                false => access.remove_user(&name).await?,
            }
            let json = json!({ "name": name, "result": "removed" });
            text::print_result(common.json, &json, format!("removed user {name:?}"))
        }
    }
}

fn row(user: &User) -> [String; 3] {
    [
        user.name().into(),
        user.role().to_string(),
        time::show(user.created()),
    ]
}
