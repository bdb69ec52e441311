//! Doing one thing to the jobs that a command names.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::answers::Note;
use crate::api::{self, Api, Call, Refusal};
use crate::common::Common;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(crate) struct Jobs {
    /// The jobs' names
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// All jobs whose whole names match this, in which * stands for any text
    #[arg(long = "match", value_name = "PATTERN")]
    pattern: Option<String>,
}

#[derive(Deserialize)]
struct Done {
    job: String,
    run: Option<String>,
    earlier_pause: Option<Note>,
    error: Option<Refusal>,
}

/// What became of each job.
pub(super) struct Report {
    items: Vec<Done>,
    is_of_one: bool,
    is_a_pause: bool,
}

impl Jobs {
    /// The name, if it is just one.
    pub(super) fn one(&self) -> Option<&str> {
        match &self.names[..] {
            [name] => Some(name),
            _ => None,
        }
    }

    pub(super) async fn act(
        &self,
        api: &Api,
        action: &str,
        mut fields: Value,
    ) -> Result<Report, Failure> {
        fields["action"] = action.into();
        match &self.pattern {
            Some(pattern) => fields["pattern"] = json!(pattern),
            None => fields["jobs"] = json!(self.names),
        }
        let items = api.items(Call::fire("bulk", fields)).await?;
        Ok(Report {
            items: items.iter().map(api::read).collect::<Result<_, _>>()?,
            is_of_one: self.one().is_some(),
            is_a_pause: action == "pause",
        })
    }
}

impl Report {
    pub(super) fn done(&self) -> impl Iterator<Item = &str> {
        self.items
            .iter()
            .filter(|item| item.error.is_none())
            .map(|item| &*item.job)
    }

    /// `describe` gives the JSON and the line for a job and its new run. It fails if any job was refused.
    pub(super) fn print(
        self,
        common: &Common,
        describe: impl Fn(&str, Option<String>) -> (Value, String),
    ) -> Result<(), Failure> {
        let (mut results, mut lines, mut refused) = (Vec::new(), Vec::new(), 0);
        for Done {
            job,
            run,
            earlier_pause,
            error,
        } in self.items
        {
            if let Some(pause) = earlier_pause.filter(|_| self.is_a_pause) {
                text::note(&format!("warning: job {job:?} had been paused {pause}"));
            }
            match error {
                Some(refusal) if self.is_of_one && job.contains('*') => {
                    return Err(Refusal::advise("not_found", "give a pattern with --match")(
                        refusal,
                    )
                    .into());
                }
                Some(refusal) if self.is_of_one => return Err(refusal.into()),
                Some(refusal) => {
                    text::note(&format!("error: {job}: {}", refusal.message));
                    refused += 1;
                }
                None => {
                    let (result, line) = describe(&job, run);
                    results.push(result);
                    lines.push([line]);
                }
            }
        }
        let printed = match (common.json, &results[..]) {
            (true, [result]) if self.is_of_one => text::print_json(result),
            (true, _) => text::print_json(&results),
            (false, []) => Ok(()),
            (false, _) => text::print_table(lines),
        };
        // Before `printed` is judged: a closed pipe must not hide a job that was missed.
        match refused {
            0 => Ok(printed?),
            _ => Err(Failure::Failed(format!(
                "it was not done to {}",
                text::count(refused, "job")
            ))),
        }
    }
}
