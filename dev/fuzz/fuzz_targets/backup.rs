//! Any bytes as the lines of a backup: they are refused, or give a store that can be read and backed up again.
#![no_main]

use std::io::{Cursor, Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use libfuzzer_sys::fuzz_target;
use tickonce::{
    Client, Job, JobError, JobFilter, Result, Retry, RunFilter, Schedule, Scheduler, Store, Task,
    TaskFilter, Timestamp,
};

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(future)
}

async fn backup_of(client: &Client) -> Result<Vec<u8>> {
    let (mut backup, mut file) = (client.backup().await?, Vec::new());
    while let Some(part) = backup.next().await? {
        file.extend(part);
    }
    Ok(file)
}

/// The lines of a real backup, with a retry that waits, a run that is running, output and a task.
async fn seed() -> Result<Vec<u8>> {
    let (store, hour) = (Store::memory_at(NOW), Duration::from_secs(3600));
    let job = |name| Job::new(name, Schedule::every(hour)).retry(Retry::attempts(2));
    let _node = Scheduler::builder(store.clone())
        .job(job("fails"), async |cx| {
            cx.write("x".repeat(5000));
            Err(JobError::new("no"))
        })
        .job(job("hangs"), async |_| std::future::pending().await)
        .start()
        .await?;
    let client = Client::new(store);
    client.add_task(Task::new("later", 7).delay(hour)).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut lines = Vec::new();
    GzDecoder::new(&backup_of(&client).await?[..])
        .read_to_end(&mut lines)
        .unwrap();
    Ok(lines)
}

async fn restore(lines: &[u8]) {
    let mut file = GzEncoder::new(Vec::new(), Compression::none());
    file.write_all(lines).unwrap();
    let (client, file) = (
        Client::new(Store::memory_at(NOW)),
        Cursor::new(file.finish().unwrap()),
    );
    if client.restore(file, |_, _| ()).await.is_err() {
        return;
    }
    // A backup keeps damaged records, so reading may fail. It must not panic or hang.
    client.jobs(&JobFilter::new()).await.ok();
    client.tasks(&TaskFilter::new()).await.ok();
    for run in client.runs(&RunFilter::new()).await.unwrap_or_default() {
        client.output(run.id()).await.ok();
    }
    if let Ok(again) = backup_of(&client).await {
        Client::check_backup(&again[..]).unwrap();
    }
}

fuzz_target!(
    init: std::fs::write("dev/fuzz/corpus/backup/seed", block_on(seed()).unwrap()).unwrap(),
    |lines: &[u8]| block_on(restore(lines))
);
