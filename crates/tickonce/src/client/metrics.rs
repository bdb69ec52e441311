//! The process's metrics, and gauges of the whole namespace.

use std::time::Duration;

use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::{Client, JobFilter, JobStatus, NodeTrouble, NodeTroubleKind, TaskState};
use crate::Result;
use crate::limits::PAGE;
use crate::meter::{JOB, LABELLED_JOBS, METER};

/// How far to look for jobs that are not one-offs.
const PAGES: usize = 5;
/// For all the gauges. Prometheus waits 10 s, and the counters matter most while the store is silent.
const PATIENCE: Duration = Duration::from_secs(5);

fn gauges<'a>(
    registry: &mut Registry,
    (name, help, label): (&str, &str, &'static str),
    values: impl IntoIterator<Item = (&'a str, i64)>,
) {
    let family = Family::<[(&'static str, String); 1], Gauge>::default();
    for (key, value) in values {
        family.get_or_create(&[(label, key.into())]).set(value);
    }
    registry.register(name, help, family);
}

impl Client {
    /// Metrics for Prometheus, as OpenMetrics text: this process's counters,
    /// and gauges that are read from the store. If that does not answer within
    /// 5 s, the gauges are left out and `tickonce_store_up` is 0. So it is
    /// while the writes of a node in this process keep failing.
    pub async fn metrics(&self) -> String {
        let mut read = Registry::with_prefix("tickonce");
        let answer = tokio::time::timeout(PATIENCE, self.read_gauges(&mut read)).await;
        let cannot_write = |trouble: &NodeTrouble| trouble.kind() == NodeTroubleKind::CannotWrite;
        let up = matches!(answer, Ok(Ok(()))) && !self.local_troubles().iter().any(cannot_write);
        if self.store.holds_jobs() {
            let up = ConstGauge::new(i64::from(up));
            read.register(
                "store_up",
                "Whether the store answers, and takes writes",
                up,
            );
        }
        let mut text = String::new();
        (encode_registry(&mut text, &METER.registry))
            .and(encode_registry(&mut text, &read))
            .and(encode_eof(&mut text))
            .expect("a string takes any text");
        text
    }

    async fn read_gauges(&self, all: &mut Registry) -> Result<()> {
        let (census, lanes) = (self.census().await?, self.lanes().await?);
        let (jobs, nodes) = (self.lasting_jobs().await?, self.nodes().await?);

        all.register("nodes", "Live nodes", ConstGauge::new(nodes.len() as i64));
        let is_held = i64::from(self.maintenance().await?.is_some());
        all.register(
            "maintenance",
            "Whether a maintenance holds all runs",
            ConstGauge::new(is_held),
        );
        let counts = [
            ("any", census.jobs()),
            ("running", census.running()),
            ("pending", census.pending()),
            ("paused", census.paused()),
            ("unattended", census.unattended()),
        ];
        let counts = counts.map(|(condition, count)| (condition, count as i64));
        gauges(all, ("jobs", "Stored jobs", "condition"), counts);

        let lanes = &lanes[..lanes.len().min(LABELLED_JOBS)];
        let running = (lanes.iter()).map(|lane| (lane.name(), lane.running().len() as i64));
        gauges(all, ("lane_running", "Runs with a place", "lane"), running);
        let pending = (lanes.iter()).map(|lane| (lane.name(), lane.pending().len() as i64));
        gauges(all, ("lane_pending", "Runs in the queue", "lane"), pending);

        let mut handlers = self.task_handlers().await?;
        handlers.truncate(LABELLED_JOBS);
        let tasks = Family::<[(&str, String); 2], Gauge>::default();
        for handler in handlers {
            for state in [
                TaskState::Scheduled,
                TaskState::Pending,
                TaskState::Running,
                TaskState::Failed,
            ] {
                let labels = [
                    ("handler", handler.name().into()),
                    ("state", state.to_string()),
                ];
                tasks
                    .get_or_create(&labels)
                    .set(handler.count(state) as i64);
            }
        }
        all.register("tasks", "Tasks that are not done", tasks);

        let each = |value: fn(&JobStatus) -> i64| {
            (jobs.iter()).map(move |job| (job.job().name(), value(job)))
        };
        let success = each(|job| job.last_success().map_or(0, |time| time.as_second()));
        let name = "job_last_success_timestamp_seconds";
        gauges(all, (name, "0 if there was none", JOB), success);
        let pending = each(|job| job.pending() as i64);
        gauges(
            all,
            ("job_pending", "Runs that wait to start", JOB),
            pending,
        );
        Ok(())
    }

    async fn lasting_jobs(&self) -> Result<Vec<JobStatus>> {
        let (mut filter, mut jobs) = (JobFilter::new().limit(PAGE), Vec::new());
        for _ in 0..PAGES {
            let page = self.jobs(&filter).await?;
            let next = filter.next_page(&page);
            jobs.extend(page.into_iter().filter(|job| job.job().terms.is_lasting()));
            match next.filter(|_| jobs.len() < LABELLED_JOBS) {
                Some(next) => filter = next,
                None => break,
            }
        }
        jobs.truncate(LABELLED_JOBS);
        Ok(jobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Timestamp;
    use crate::store::faulty::{Fault, Server};

    #[tokio::test]
    async fn tasks_are_counted_by_handler_and_state() {
        let client = Client::new(crate::Store::memory());
        client
            .add_tasks([(); 3].map(|()| crate::Task::new("mail", ())))
            .await
            .unwrap();
        let text = client.metrics().await;
        assert!(
            text.contains(r#"tickonce_tasks{handler="mail",state="pending"} 3"#),
            "{text}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_or_slow_store_is_reported_before_a_scraper_gives_up() {
        for fault in [Fault::Stall, Fault::SlowReplies(Duration::from_secs(4))] {
            let (store, link) = Server::at(Timestamp::UNIX_EPOCH).connect();
            link.set(fault);
            let client = Client::new(store);
            let scrape = tokio::time::timeout(Duration::from_secs(6), client.metrics());
            let text = scrape.await.unwrap();
            assert!(text.contains("tickonce_store_up 0"), "{fault:?}");
            assert!(text.contains("tickonce_store_errors_total"));
        }
    }
}
