use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Problem};

/// What someone may do. An operator may do all that a worker and a viewer may, and an admin more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// For a program's token: takes locks, and adds, declares and runs the jobs and tasks of its own handlers.
    Worker,
    /// Reads jobs, runs, output, nodes, locks and metrics.
    Viewer,
    /// Also pauses, runs, stops and edits jobs, and releases locks.
    Operator,
    /// Also manages users and tokens, and sets commands where that is allowed.
    Admin,
}

impl Role {
    const ALL: [Self; 4] = [Self::Worker, Self::Viewer, Self::Operator, Self::Admin];

    /// Whether it is shown payloads, and the other data that jobs are given.
    pub(crate) fn sees_data(self) -> bool {
        self.includes(Self::Operator)
    }

    /// Whether it may do all that `other` may.
    pub(crate) fn includes(self, other: Self) -> bool {
        self >= other && (self, other) != (Self::Viewer, Self::Worker)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Worker => "worker",
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = |role: &Self| role.to_string().eq_ignore_ascii_case(text.trim());
        let unknown = || {
            Problem::invalid(
                "role",
                "a role is viewer, operator, admin or, for a token, worker",
            )
            .into()
        };
        Self::ALL.into_iter().find(named).ok_or_else(unknown)
    }
}

/// Who sent a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub(super) name: String,
    pub(super) role: Role,
}

impl Identity {
    /// `name` is what the page and the audit log call them.
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        let name = name.into();
        Self { name, role }
    }

    /// What they are called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What they may do.
    pub fn role(&self) -> Role {
        self.role
    }
}
