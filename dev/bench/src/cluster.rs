//! Nodes that share one work, and the ways of watching them.

use std::ops::Range;
use std::time::Duration;

use crate::Result;
use crate::clock::{self, Micros, micros};
use crate::firings::{Firing, Firings, Lateness, began_in};
use crate::node::{Engine, Node, Spec, Work};
use crate::options::Options;

/// How many jobs keep nodes saturated.
pub const SATURATING_JOBS: usize = 5000;

pub struct Cluster {
    engine: Engine,
    pub nodes: Vec<Node>,
}

/// What a cluster did in a window.
pub struct Watched {
    pub rate: f64,
    pub lateness: Lateness,
    /// Over the cluster's whole life.
    pub duplicates: usize,
    /// The firings of each node.
    pub loads: Vec<usize>,
    /// The mean of the nodes, at the end.
    pub resident_mib: f64,
}

impl Cluster {
    pub fn start(engine: Engine, spec: &Spec, count: usize) -> Result<Self> {
        let mut nodes = vec![Node::start(engine, spec, 0)?];
        nodes[0].wait_until_ready()?;
        for number in 1..count {
            nodes.push(Node::start(engine, spec, number)?);
        }
        nodes.iter_mut().try_for_each(Node::wait_until_ready)?;
        Ok(Self { engine, nodes })
    }

    pub fn saturated(options: &Options, engine: Engine, url: &str, count: usize) -> Result<Self> {
        let spec = Spec::new(options, url, Work::Saturated, SATURATING_JOBS);
        Self::start(engine, &spec, count)
    }

    /// Watches for `span`, after a warm-up of that length.
    pub fn watch(self, span: Duration) -> Result<Watched> {
        let from = clock::now() + micros(span);
        self.watch_over(from..from + micros(span))
    }

    pub fn watch_over(self, window: Range<Micros>) -> Result<Watched> {
        self.watch_for(0, window, Duration::ZERO)
    }

    /// The `expected` firings that are due in the window have `grace` after it to begin.
    pub fn watch_for(
        self,
        expected: usize,
        window: Range<Micros>,
        grace: Duration,
    ) -> Result<Watched> {
        clock::sleep_until(window.end);
        let delivered = || (self.nodes.iter()).map(|node| node.count_due_in(&window));
        while clock::now() < window.end + micros(grace) && delivered().sum::<usize>() < expected {
            std::thread::sleep(Duration::from_millis(500));
        }
        let residents = self.nodes.iter().map(|node| node.process.resident_mib());
        let resident_mib = residents.sum::<Result<f64>>()? / self.nodes.len() as f64;
        let (firings, by_node) = self.stop()?;
        let loads = by_node.iter().map(|firings| began_in(firings, &window));
        Ok(Watched {
            rate: firings.rate(&window),
            lateness: firings.lateness(&window, expected),
            duplicates: firings.duplicates,
            loads: loads.collect(),
            resident_mib,
        })
    }

    /// Gives the firings of all, and of each node. Fails if ours ran one twice.
    pub fn stop(self) -> Result<(Firings, Vec<Vec<Firing>>)> {
        let stopping: Result<Vec<_>> = self.nodes.into_iter().map(Node::stop).collect();
        let by_node = Vec::from_iter(stopping?.into_iter().map(|wait| wait()));
        let firings = Firings::new(by_node.concat());
        if self.engine == Engine::Tickonce && firings.duplicates > 0 {
            return Err(format!("tickonce ran {} firings twice", firings.duplicates).into());
        }
        Ok((firings, by_node))
    }
}
