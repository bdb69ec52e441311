//! A node as the benchmark sees it.

use std::io::{BufReader, Read};
use std::ops::Range;
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Engine, Spec};
use crate::Result;
use crate::clock::Micros;
use crate::firings::Firing;
use crate::process::Process;

const PATIENCE: Duration = Duration::from_secs(180);

pub struct Node {
    pub process: Process,
    engine: Engine,
    input: ChildStdin,
    heard: Arc<Mutex<Heard>>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Heard {
    is_ready: bool,
    firings: Vec<Firing>,
}

impl Node {
    /// The node numbered 0 prepares the store, so it must be ready before others start.
    pub fn start(engine: Engine, spec: &Spec, number: usize) -> Result<Self> {
        let mut command = engine.command();
        command.envs(spec.environment());
        command.env("BENCH_NODE", number.to_string());
        let (process, input, output) = Process::start(&mut command)?;
        let heard = Arc::<Mutex<Heard>>::default();
        Ok(Self {
            process,
            engine,
            input,
            heard: heard.clone(),
            listener: thread::spawn(move || listen(output, &heard)),
        })
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        self.wait_for("start", |heard| heard.is_ready.then_some(()))
    }

    /// Waits for it. They are numbered from 0, in the order in which they were heard.
    pub fn firing(&mut self, number: usize) -> Result<Firing> {
        self.wait_for("fire", |heard| heard.firings.get(number).copied())
    }

    pub fn count_due_in(&self, window: &Range<Micros>) -> usize {
        let firings = &self.heard.lock().unwrap().firings;
        let is_due = |firing: &&Firing| window.contains(&firing.due);
        firings.iter().filter(is_due).count()
    }

    fn wait_for<T>(&mut self, what: &str, look: impl Fn(&Heard) -> Option<T>) -> Result<T> {
        let began = Instant::now();
        while began.elapsed() < PATIENCE && !self.process.has_ended()? {
            if let Some(found) = look(&self.heard.lock().unwrap()) {
                return Ok(found);
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err(format!("a node of {} did not {what}", self.engine.name()).into())
    }

    /// Tells it to stop. The closure waits for that, and gives all that it fired.
    pub fn stop(mut self) -> Result<impl FnOnce() -> Vec<Firing>> {
        if self.process.has_ended()? {
            return Err(format!("a node of {} ended by itself", self.engine.name()).into());
        }
        drop(self.input);
        Ok(move || {
            self.listener.join().expect("listening does not panic");
            drop(self.process);
            std::mem::take(&mut self.heard.lock().unwrap().firings)
        })
    }
}

fn listen(output: ChildStdout, heard: &Mutex<Heard>) {
    let (mut output, mut bytes) = (
        BufReader::with_capacity(1 << 16, output),
        [0; Firing::BYTES],
    );
    while output.read_exact(&mut bytes).is_ok() {
        let mut heard = heard.lock().unwrap();
        match Firing::decode(&bytes) {
            Firing::READY => heard.is_ready = true,
            firing => heard.firings.push(firing),
        }
    }
}
