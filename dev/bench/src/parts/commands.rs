//! How many commands a node starts, guards and records in a second, against `xargs`.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use super::cost::serve::Serve;
use crate::Result;
use crate::clock::{self, micros};
use crate::options::Options;
use crate::report::ratios::Ratio;
use crate::report::table;
use crate::servers::{self, numbers};
use crate::stats::median;

const PROGRAM: &str = "/bin/true";
/// The jobs that run it again and again, and how many `xargs` runs at once.
const AT_ONCE: usize = 256;
const BY_XARGS: usize = 10_000;

type Measure = fn(&Options) -> Result<f64>;

pub fn run(options: &Options) -> Result<Vec<Ratio>> {
    let contenders: [(&str, Measure); 2] = [("tickonce", node), ("xargs", xargs)];
    let all = options.in_turn(&contenders, |(_, measure), _| measure(options))?;
    table::head(&["", "Commands/s", "Rounds"]);
    let mut medians = Vec::new();
    for ((name, _), rounds) in all {
        let rate = median(rounds.clone());
        table::row(&[name.into(), table::whole(rate), table::each(rounds)]);
        medians.push(rate);
    }
    let [ours, xargs] = medians[..] else {
        return Ok(Vec::new());
    };
    Ok(vec![Ratio::new("command_vs_shell", ours / xargs)?])
}

fn node(options: &Options) -> Result<f64> {
    let job = |number| format!("[jobs.busy-{number}]\ndelay = '1ms'\ncommand = ['{PROGRAM}']\n");
    let server = servers::postgres(&[]);
    let node = Serve::start(
        options,
        &server.url(),
        &String::from_iter((0..AT_ONCE).map(job)),
    )?;
    let from = clock::now() + micros(options.span / 2);
    let until = from + micros(options.span);
    // For the last outcomes to be stored.
    clock::sleep_until(until + micros(options.span / 6));
    drop(node);
    let [succeeded] = numbers(
        &server,
        &format!(
            "SELECT count(*) FROM tickonce_runs WHERE finished BETWEEN {from} AND {until} AND body LIKE '%succeeded%'"
        ),
    )?;
    Ok(succeeded / options.span.as_secs_f64())
}

fn xargs(_: &Options) -> Result<f64> {
    let (began, mut command) = (Instant::now(), Command::new("xargs"));
    command.args(["-n", "1", "-P", &AT_ONCE.to_string(), PROGRAM]);
    let mut xargs = command.stdin(Stdio::piped()).spawn()?;
    (xargs.stdin.take().ok_or("no pipe")?).write_all("x\n".repeat(BY_XARGS).as_bytes())?;
    match xargs.wait()?.success() {
        true => Ok(BY_XARGS as f64 / began.elapsed().as_secs_f64()),
        false => Err("xargs failed".into()),
    }
}
