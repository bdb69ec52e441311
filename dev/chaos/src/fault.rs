//! The faults. Each waits for proof that it has taken effect, and is then healed.

use std::thread::sleep;

use serde::{Deserialize, Serialize};
use tickonce_testkit::history::Time;
use tickonce_testkit::{Proxy, wait_until};

use crate::round::Round;
use crate::site::Site;
use crate::takeover::Absence;
use crate::workload::{NODES, own_lock};

/// How long a store goes on acknowledging what it is about to lose, in leases.
const AT_RISK: f64 = 0.6;
/// A key in the namespace's slot of a Redis Cluster.
const HOME: &str = "{default}";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Fault {
    Kill,
    Freeze,
    /// Each node and worker in turn restarts with the next version of the jobs.
    Deploy,
    KillWorker,
    FreezeWorker,
    /// A node comes back with a wrong clock, and keeps it until its next restart.
    Skew,
    /// Nothing passes either way, and it all arrives late.
    Partition,
    StallRequests,
    DropReplies,
    Cut,
    Crash,
    /// A crash that lasts until every node has lost its leases.
    Outage,
    FullDisk,
    /// The leader or primary crashes, and the others choose a new one.
    LoseLeader,
    /// A standby takes over from a primary that has writes which it lacks.
    Failover,
}

impl Fault {
    pub(crate) const OF_WORKERS: [Self; 2] = [Self::KillWorker, Self::FreezeWorker];
}

impl Round {
    /// A fault of one node is `long` if it lasts until the others have taken all its work over.
    pub(crate) fn inflict(&mut self, fault: Fault, victim: usize, long: bool) {
        self.begin(fault, victim);
        match fault {
            Fault::Kill | Fault::Freeze => {
                self.without(fault, victim, |round| {
                    round.endure(fault, victim, long, round.clock.now())
                });
            }
            Fault::Partition => self.separate(fault, Proxy::stall, victim, long),
            Fault::StallRequests => self.separate(fault, Proxy::stall_requests, victim, long),
            Fault::DropReplies => self.separate(fault, Proxy::drop_replies, victim, long),
            Fault::Cut => self.separate(fault, Proxy::cut, victim, long),
            Fault::Deploy => self.deploy(),
            Fault::KillWorker | Fault::FreezeWorker => self.do_without_worker(fault, victim, long),
            Fault::Skew => {
                // Where nodes go by their own clocks, one that is ahead holds jobs up for that long.
                let seconds = match self.workload.setup.holds_jobs() {
                    true => self.random.i64(3..100_000),
                    false => self.random.i64(2..4),
                };
                let sign = if self.random.bool() { 1 } else { -1 };
                self.restart(victim, sign * seconds);
            }
            Fault::Crash | Fault::Outage => {
                if let (Site::Redis(redis, _), Fault::Crash) = (&self.site, fault) {
                    redis.cli(&["save"]);
                    sleep(self.workload.leases(AT_RISK));
                }
                self.site.stop();
                if fault == Fault::Outage {
                    sleep(self.workload.lease);
                    self.wait_for_losses();
                }
                self.site.restart();
            }
            Fault::FullDisk => self.fill_disk(),
            Fault::LoseLeader => self.lose_leader(),
            Fault::Failover => self.fail_over(victim),
        }
    }

    /// Does something while a node is dead or frozen.
    pub(crate) fn without(&mut self, fault: Fault, node: usize, during: impl FnOnce(&mut Self)) {
        match fault {
            Fault::Kill => self.nodes[node].kill(&mut self.seen),
            _ => self.nodes[node].freeze(),
        }
        self.unwell.push(self.nodes[node].name);
        during(self);
        self.unwell.pop();
        match fault {
            Fault::Kill => self.start(node, 0),
            _ => self.nodes[node].thaw(),
        }
    }

    fn endure(&mut self, fault: Fault, victim: usize, long: bool, began: Time) {
        if !long {
            sleep(self.workload.lease.mul_f64(self.random.f64()));
        } else if let (Fault::Freeze, Site::Sqlite(_)) = (fault, &self.site) {
            // It may be in the middle of a write, and then nobody can take over.
            sleep(self.workload.lease * 2);
        } else {
            // By then no lease is left that the victim had.
            let what = format!("others to take over from node {}", NODES[victim]);
            self.wait_for_work(&what, began + self.workload.lease.as_micros() as Time);
            // A node that only misses the replies still renews its lease, until it gives up.
            if fault != Fault::DropReplies {
                let others = NODES.into_iter().filter(|node| !self.unwell.contains(node));
                self.absences.push(Absence {
                    node: NODES[victim],
                    began,
                    others: others.collect(),
                });
            }
        }
    }

    fn separate(&mut self, fault: Fault, how: fn(&Proxy), victim: usize, long: bool) {
        let before = self.nodes[victim].disturbed();
        self.nodes[victim].proxies.iter().for_each(how);
        let began = self.clock.now();
        self.wait("the proxy to disturb its node", |round| {
            round.nodes[victim].disturbed() > before
        });
        self.unwell.push(NODES[victim]);
        self.endure(fault, victim, long, began);
        self.unwell.pop();
        self.nodes[victim].proxies.iter().for_each(Proxy::heal);
    }

    fn deploy(&mut self) {
        self.workload.version += 1;
        for node in 0..self.nodes.len() {
            self.nodes[node].deploy(self.workload);
            self.restart(node, 0);
            // So that old and new work side by side.
            sleep(self.workload.lease.mul_f64(self.random.f64() / 2.0));
        }
    }

    fn do_without_worker(&mut self, fault: Fault, victim: usize, long: bool) {
        let fault = if fault == Fault::KillWorker {
            Fault::Kill
        } else {
            Fault::Freeze
        };
        self.without(fault, victim, |round| match long {
            true => {
                let free = round.clock.now() + round.workload.lease.as_micros() as Time;
                round.wait_for_work("the other worker to take over", free);
            }
            false => sleep(round.workload.lease.mul_f64(round.random.f64())),
        });
    }

    fn restart(&mut self, node: usize, skew: i64) {
        self.nodes[node].shut_down(&mut self.seen);
        self.start(node, skew);
    }

    /// Waits until no node has had its own lock for half a lease.
    fn wait_for_losses(&mut self) {
        self.wait("every node to lose its lock", |round| {
            let since = round.clock.now() - round.workload.lease.as_micros() as Time / 2;
            let has_lock = |node| round.seen.was_alive(&own_lock(node), since);
            !NODES.into_iter().any(has_lock)
        });
    }

    fn fill_disk(&mut self) {
        let pids = Vec::from_iter(
            self.nodes[..NODES.len()]
                .iter()
                .filter_map(|node| node.pid()),
        );
        let failures = |round: &Self| {
            let texts = ["disk is full", "disk I/O error"];
            let counts = round
                .nodes
                .iter()
                .flat_map(|node| texts.map(|t| node.logged(t)));
            counts.sum::<usize>()
        };
        let before = failures(self);
        self.disk().fill(&pids);
        // The log is written over in place, so the lack of room takes a while to tell.
        self.wait("a write to fail", |round| failures(round) > before);
        sleep(self.workload.lease * 3 / 2);
        self.disk().free(&pids);
    }

    fn disk(&self) -> &crate::disk::Disk {
        match &self.site {
            Site::Sqlite(disk) => disk,
            _ => unreachable!("only SQLite has a disk"),
        }
    }

    fn lose_leader(&mut self) {
        match &self.site {
            Site::Sentinel(sentinel, _) => {
                sentinel.wait_for_replica();
                let old = sentinel.primary();
                old.stop();
                assert_ne!(sentinel.primary().port(), old.port());
                old.restart();
                sentinel.wait_for_replica();
            }
            Site::Cluster(cluster) => cluster.lose_primary(HOME),
            Site::Ensemble(ensemble) => {
                let old = ensemble.leader();
                ensemble.stop_member(old);
                assert_ne!(ensemble.leader(), old);
                self.wait_for_work("work to go on with two members", self.clock.now());
                if let Site::Ensemble(ensemble) = &self.site {
                    ensemble.restart_member(old);
                }
            }
            _ => unreachable!("it has no leader"),
        }
    }

    fn fail_over(&mut self, victim: usize) {
        let at_risk = self.workload.leases(AT_RISK);
        let fall_behind = |link: &Proxy| {
            let before = link.disturbed();
            link.stall();
            wait_until("the standby to fall behind", || {
                (link.disturbed() > before).then_some(())
            });
            sleep(at_risk);
        };
        match &mut self.site {
            Site::Pair(pair) => {
                fall_behind(&pair.link);
                pair.promote();
            }
            Site::MySqlPair(pair) => {
                fall_behind(pair.link());
                pair.promote();
            }
            Site::Cluster(cluster) => cluster.fail_over(HOME),
            Site::Sentinel(sentinel, _) => {
                sentinel.fail_over();
                // This node finds the new primary, while the others still have the old.
                let proxies = &self.nodes[victim].proxies;
                proxies.iter().for_each(Proxy::cut);
                proxies.iter().for_each(Proxy::heal);
                sentinel.wait_for_replica();
            }
            _ => unreachable!("it has no standby"),
        }
    }
}
