//! `tickonce runs logs`.

use std::io::{self, IsTerminal, Write};

use futures_util::StreamExt;
use indicatif::HumanBytes;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Api, Call, Refusal};
use crate::common::Common;
use crate::control::wait;
use crate::failure::Failure;
use crate::text;

#[derive(clap::Args)]
#[group(id = "how", multiple = false)]
pub(crate) struct Args {
    /// Go on printing until the run has ended
    #[arg(long, short, conflicts_with = "json")]
    follow: bool,
    /// Print only the lines that hold this text, in either letter case, with their numbers
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
}

/// Writes the very bytes to a file or a pipe, but nothing that a terminal would obey.
pub(crate) struct Printer {
    out: Box<dyn Write>,
    /// For a terminal: the line that has yet to end.
    line: Option<Vec<u8>>,
    /// What has been written does not end in a line break.
    is_in_line: bool,
    /// After a failure nothing more is written.
    result: io::Result<()>,
}

impl Printer {
    pub(crate) fn new(out: impl Write + IsTerminal + 'static) -> Self {
        Self {
            line: out.is_terminal().then(Vec::new),
            out: Box::new(out),
            is_in_line: false,
            result: Ok(()),
        }
    }

    fn print(&mut self, bytes: &[u8]) {
        let mut lines = String::new();
        let bytes = match &mut self.line {
            None => bytes,
            Some(open) => {
                let whole = bytes
                    .iter()
                    .rposition(|byte| *byte == b'\n')
                    .map_or(0, |last| open.len() + last + 1);
                open.extend(bytes);
                for line in String::from_utf8_lossy(open.drain(..whole).as_slice()).lines() {
                    lines += &Vec::from_iter(line.split('\t').map(text::printable)).join("\t");
                    lines.push('\n');
                }
                lines.as_bytes()
            }
        };
        self.is_in_line = bytes.last().map_or(self.is_in_line, |last| *last != b'\n');
        if self.result.is_ok() {
            self.result = self.out.write_all(bytes).and_then(|()| self.out.flush());
        }
    }

    /// Writes to standard error, on a line of its own even where the two streams are shown as one.
    pub(crate) fn note(&mut self, note: &str) {
        self.end_held_line();
        if std::mem::take(&mut self.is_in_line) {
            text::note("");
        }
        text::note(note);
    }

    fn end_held_line(&mut self) {
        if self.line.as_ref().is_some_and(|open| !open.is_empty()) {
            self.print(b"\n");
        }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.end_held_line();
        self.result
    }
}

/// How far one run's output has been printed.
pub(crate) struct Reader {
    route: String,
    /// `None` once that is all of it.
    position: Option<u64>,
}

impl Reader {
    pub(crate) fn new(id: &str) -> Self {
        Self {
            route: format!("runs/{id}/output"),
            position: Some(0),
        }
    }

    /// Prints what is new, and says whether that was the last.
    pub(crate) async fn catch_up(
        &mut self,
        api: &Api,
        printer: &mut Printer,
    ) -> Result<bool, Refusal> {
        while let Some(position) = self.position {
            let (head, body) = api
                .stream(Call::get(&self.route).with("from", Some(position)))
                .await?
                .into_parts();
            let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
            let next: u64 = api::read(&json!(
                header("tickonce-next").and_then(|next| next.parse::<u64>().ok())
            ))?;
            printer.print(&api::bytes(body).await?);
            self.position = Some(next).filter(|_| header("tickonce-more") != Some("never"));
            if header("tickonce-more") == Some("later") {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(super) async fn run(common: &Common, api: &Api, id: &str, args: Args) -> Result<(), Failure> {
    if let Some(text) = args.search {
        return search(common, api, id, text).await;
    }
    let mut printer = Printer::new(io::stdout());
    if args.follow {
        let mut reader = Reader::new(id);
        wait::poll(async || {
            Ok(
                (reader.catch_up(api, &mut printer).await? || printer.result.is_err())
                    .then_some(()),
            )
        })
        .await?;
        return Ok(printer.finish()?);
    }
    let body = api
        .stream(Call::get(format!("runs/{id}/output")))
        .await?
        .into_body();
    if common.json {
        let output = api::bytes(body).await?;
        return Ok(text::print_json(
            &json!({ "id": id, "output": String::from_utf8_lossy(&output) }),
        )?);
    }
    let mut parts = body.into_data_stream();
    while printer.result.is_ok()
        && let Some(bytes) = parts.next().await
    {
        printer.print(&bytes.map_err(|error| api::cut_off(&error))?);
    }
    Ok(printer.finish()?)
}

async fn search(common: &Common, api: &Api, id: &str, text: String) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Line {
        number: u64,
        text: String,
    }
    let found: Value = api
        .call(Call::get(format!("runs/{id}/lines")).with("search", Some(text)))
        .await?;
    let lines: Vec<Line> = api::read(&found["items"])?;
    if common.json {
        text::print_json(&found["items"])?;
    } else {
        let mut printer = Printer::new(io::stdout());
        lines
            .iter()
            .for_each(|line| printer.print(format!("{}:{}\n", line.number, line.text).as_bytes()));
        printer.finish()?;
    }
    if let Some(bytes @ 1..) = found["left_out"].as_u64() {
        text::note(&format!(
            "warning: {} of the output was not kept, and so not searched; a job's `output_mib` says how much is",
            HumanBytes(bytes)
        ));
    }
    if found["more"] == true {
        text::note(&format!(
            "These are the first {}; for all, pipe the whole output to grep.",
            lines.len()
        ));
    } else if lines.is_empty() {
        text::note("No line that was kept holds that text.");
    }
    Ok(())
}
