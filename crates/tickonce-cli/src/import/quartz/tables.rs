//! Quartz's tables, as jobs with their triggers.
//!
//! They are joined here: a server with stale statistics may take quadratic time over it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use crate::failure::Failure;
use crate::import::sql::{Row, Source};

const DETAILS: [&str; 3] = ["CRON_TRIGGERS", "SIMPLE_TRIGGERS", "SIMPROP_TRIGGERS"];

/// Of a job or a trigger.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id {
    pub(super) scheduler: String,
    group: String,
    pub(super) name: String,
}

impl Id {
    fn of(row: &Row, what: &str) -> Self {
        let text = |column: &str| row.text(column).unwrap_or_default().to_owned();
        Self {
            scheduler: text("sched_name"),
            group: text(&format!("{what}_group")),
            name: text(&format!("{what}_name")),
        }
    }

    /// What to name it after.
    pub(super) fn words(&self) -> String {
        match self.group.as_str() {
            "DEFAULT" => self.name.clone(),
            group => format!("{group} {}", self.name),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.group, self.name)
    }
}

pub(super) struct QuartzJob {
    pub(super) id: Id,
    /// None if only triggers name it.
    pub(super) row: Option<Row>,
    pub(super) triggers: Vec<Trigger>,
}

pub(super) struct Trigger {
    pub(super) id: Id,
    pub(super) row: Row,
    /// Its row in the table for its type.
    pub(super) detail: Option<Row>,
}

/// It goes into queries unquoted, as it does in Quartz.
pub(super) fn prefix(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_.".contains(c);
    match text.trim() {
        text if text.chars().all(plain) => Ok(text.into()),
        _ => Err("a prefix has only letters, digits, _ and ., as in QRTZ_ or quartz.QRTZ_"),
    }
}

/// In order of scheduler, group and name.
pub(super) async fn read(
    source: &mut Source,
    prefix: &str,
    scheduler: Option<&str>,
) -> Result<Vec<QuartzJob>, Failure> {
    let installed = installed(source).await?;
    // MySQL tells case apart, and tables that have been on Windows are in lower case.
    let has = |prefix: &str, table: &str| {
        let name = format!("{}{table}", prefix.rsplit('.').next().unwrap_or_default());
        installed.iter().any(|(_, found)| *found == name)
    };
    let lower = !has(prefix, DETAILS[0]) && has(&prefix.to_lowercase(), "cron_triggers");
    let mut table = async |name: &str| {
        let name = format!("{prefix}{name}");
        let name = if lower { name.to_lowercase() } else { name };
        match source.rows(&format!("SELECT * FROM {name}")).await {
            Err(Failure::BadInput(cause)) => Err(not_found(&cause, &installed)),
            rows => rows,
        }
    };

    let mut jobs = BTreeMap::new();
    let new = |id: &Id, row| QuartzJob {
        id: id.clone(),
        row,
        triggers: Vec::new(),
    };
    for row in table("JOB_DETAILS").await? {
        let id = Id::of(&row, "job");
        jobs.insert(id.clone(), new(&id, Some(row)));
    }
    let mut details = HashMap::new();
    for name in DETAILS {
        details.extend((table(name).await?.into_iter()).map(|row| (Id::of(&row, "trigger"), row)));
    }
    for row in table("TRIGGERS").await? {
        let id = Id::of(&row, "trigger");
        let job = jobs
            .entry(Id::of(&row, "job"))
            .or_insert_with_key(|id| new(id, None));
        let detail = details.remove(&id);
        job.triggers.push(Trigger { id, row, detail });
    }

    let mut jobs: Vec<_> = jobs.into_values().collect();
    if let Some(wanted) = scheduler {
        let names: BTreeSet<_> = jobs.iter().map(|job| job.id.scheduler.as_str()).collect();
        if !names.contains(wanted) {
            return Err(Failure::bad_input(format_args!(
                "the tables hold no job of scheduler {wanted:?}; their schedulers are {:?}",
                Vec::from_iter(names)
            )));
        }
        jobs.retain(|job| job.id.scheduler == wanted);
    }
    for job in &mut jobs {
        job.triggers.sort_by(|a, b| a.id.cmp(&b.id));
    }
    Ok(jobs)
}

/// The schema and name of every table of cron triggers that can be seen.
async fn installed(source: &mut Source) -> Result<Vec<(String, String)>, Failure> {
    let query = "SELECT table_schema, table_name FROM information_schema.tables \
        WHERE LOWER(table_name) LIKE '%cron_triggers' ORDER BY 1, 2";
    let name = |row: &Row| {
        Some((
            row.text("table_schema")?.into(),
            row.text("table_name")?.into(),
        ))
    };
    Ok(source.rows(query).await?.iter().filter_map(name).collect())
}

fn not_found(cause: &str, installed: &[(String, String)]) -> Failure {
    let prefixes = installed.iter().filter_map(|(schema, table)| {
        let prefix = table.get(..table.len().checked_sub(DETAILS[0].len())?)?;
        Some(format!("--prefix {schema}.{prefix}"))
    });
    let fix = match Vec::from_iter(prefixes).join(" or ") {
        none if none.is_empty() => {
            "this user sees no tables of Quartz's here; name the database that has them".into()
        }
        prefixes => format!("try {prefixes}"),
    };
    Failure::bad_input(format_args!("{cause}; {fix}"))
}
