//! A process that adds tasks, and prints how many seconds that took.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::Engine;
use crate::Result;
use crate::clock::{self, Micros};

/// What a task's handler notes as its job and its due time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "peers", derive(riverqueue::JobArgs), river(kind = "noted"))]
pub struct Payload {
    pub number: usize,
    pub added: Micros,
}

#[derive(Clone, Copy)]
pub struct Adding {
    pub count: usize,
    /// The tasks of one call.
    pub batch: usize,
    pub callers: usize,
    /// Before each call.
    pub pause: Duration,
}

impl Adding {
    /// Has a process of `engine` do it, and gives the tasks added per second.
    pub fn rate(self, engine: Engine, url: &str) -> Result<f64> {
        let numbers = [
            self.count,
            self.batch,
            self.callers,
            self.pause.as_millis() as usize,
        ];
        let mut command = engine.adder();
        command
            .args(numbers.map(|number| number.to_string()))
            .env("BENCH_URL", url);
        let printed = String::from_utf8(command.stderr(Stdio::inherit()).output()?.stdout)?;
        let seconds: f64 = (printed.trim().parse())
            .map_err(|_| format!("{} failed to add tasks", engine.name()))?;
        Ok(self.count as f64 / seconds)
    }

    pub fn parse(arguments: &[String]) -> Result<Self> {
        let numbers = Vec::from_iter(arguments.iter().flat_map(|text| text.parse()));
        let [count, batch, callers, pause] = numbers[..] else {
            return Err("an adder takes four numbers".into());
        };
        Ok(Self {
            count,
            batch,
            callers,
            pause: Duration::from_millis(pause as u64),
        })
    }

    pub async fn run<F>(
        self,
        add: impl Fn(Vec<Payload>) -> F + Clone + Send + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send,
    {
        let (next, began, mut callers) = (
            Arc::new(AtomicUsize::new(0)),
            Instant::now(),
            JoinSet::new(),
        );
        for _ in 0..self.callers {
            let (next, add) = (next.clone(), add.clone());
            callers.spawn(async move {
                while let first = next.fetch_add(self.batch, Ordering::Relaxed)
                    && first < self.count
                {
                    if !self.pause.is_zero() {
                        tokio::time::sleep(self.pause).await;
                    }
                    let payload = |number| Payload {
                        number,
                        added: clock::now(),
                    };
                    add((first..first + self.batch).map(payload).collect()).await?;
                }
                Result::Ok(())
            });
        }
        callers
            .join_all()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        println!("{}", began.elapsed().as_secs_f64());
        Ok(())
    }
}
