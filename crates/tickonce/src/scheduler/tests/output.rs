//! How much of what runs write is kept, and reading it.

use super::*;
use crate::RunId;
use crate::store::faulty::Fault;

const MIB: usize = 1 << 20;

/// Sixteen bytes that compress badly.
fn line(number: usize) -> String {
    format!(
        "{:06x} {:08x}\n",
        number,
        fastrand::Rng::with_seed(number as u64).u32(..)
    )
}

fn lines(range: std::ops::Range<usize>) -> Vec<u8> {
    range.map(line).collect::<String>().into()
}

/// Each run writes as many lines as its payload says, 4,096 in every tenth of a second.
async fn writer(rig: &Rig, job: Job) -> Node {
    let (store, link) = rig.server.connect();
    let builder = Scheduler::builder(store)
        .lease(LEASE)
        .job(job, |cx| async move {
            let count: usize = cx.payload()?;
            for from in (0..count).step_by(4096) {
                cx.write(lines(from..count.min(from + 4096)));
                tokio::time::sleep(secs(0.1)).await;
            }
            Ok(())
        });
    Node {
        scheduler: builder.start().await.unwrap(),
        link,
    }
}

fn chatty(mib: u32) -> Job {
    Job::new("job", Schedule::on_demand()).output_mib(mib)
}

async fn finished(client: &Client, lines: usize) -> RunId {
    client
        .wait_for(client.trigger_with("job", lines).await.unwrap())
        .await
        .unwrap()
        .id()
}

#[tokio::test(start_paused = true)]
async fn a_long_output_is_followed_searched_and_kept_whole_through_an_outage() {
    let (rig, count) = (Rig::new(), 3 * MIB / 16);
    let (node, client) = (writer(&rig, chatty(16)).await, rig.client());
    let id = client.trigger_with("job", count).await.unwrap();
    let (mut followed, mut position, mut parts) = (Vec::new(), 0, 0);
    loop {
        let part = client.output_from(id, position).await.unwrap().unwrap();
        followed.extend_from_slice(part.bytes());
        (position, parts) = (part.end(), parts + usize::from(!part.bytes().is_empty()));
        if part.is_last() {
            break;
        }
        let is_down = (2.0..3.5).contains(&rig.origin.elapsed().as_secs_f64());
        node.link
            .set(if is_down { Fault::Refuse } else { Fault::None });
        tokio::time::sleep(secs(0.2)).await;
    }
    assert!(parts > 1 && followed == lines(0..count));
    assert!(client.output(id).await.unwrap().unwrap() == followed);
    assert_eq!(
        client.end_of_output(id, 32).await.unwrap().unwrap().bytes(),
        lines(count - 2..count)
    );
    let found = client
        .search_output(id, &line(100_000).trim().to_uppercase(), 9)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        (
            Vec::from_iter(found.lines().iter().map(|line| line.number())),
            found.left_out()
        ),
        (vec![100_001], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn past_the_limit_the_beginning_and_the_end_are_kept_and_the_cut_is_marked() {
    let (rig, count) = (Rig::new(), 2 * MIB / 16);
    let (_node, client) = (writer(&rig, chatty(1)).await, rig.client());
    let output = client
        .output(finished(&client, count).await)
        .await
        .unwrap()
        .unwrap();
    let mark = format!("\n[{MIB} bytes left out]\n").into_bytes();
    assert!(output == [lines(0..MIB / 16 - 4096), mark, lines(count - 4096..count)].concat());
}

#[tokio::test(start_paused = true)]
async fn a_chatty_jobs_old_output_gives_way_to_its_new() {
    let rig = Rig::new();
    let (_node, client) = (writer(&rig, chatty(1)).await, rig.client());
    let mut ids = Vec::new();
    for _ in 0..36 {
        ids.push(finished(&client, MIB / 16).await);
    }
    let sizes = client
        .store
        .chunks()
        .await
        .unwrap()
        .sizes(RunId::job_key("job"), (RunId::LAST, 0), 9999)
        .await
        .unwrap();
    let stored = sizes.iter().map(|size| size.2 as usize).sum::<usize>();
    assert!((12 * MIB..19 * MIB).contains(&stored), "{stored}");
    assert_eq!(
        client.output(ids[0]).await.unwrap().unwrap(),
        format!("\n[{MIB} bytes left out]\n").as_bytes()
    );
    assert_eq!(client.output(ids[35]).await.unwrap().unwrap().len(), MIB);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_was_put_off_past_its_limit_keeps_its_whole_end() {
    let (rig, count) = (Rig::new(), 2 * MIB / 16);
    let builder = Scheduler::builder(rig.server.connect().0).job(chatty(1), move |cx| async move {
        if cx.checkpoint::<bool>()?.is_some() {
            cx.write(line(count));
            return Ok(());
        }
        cx.write(lines(0..count));
        cx.save_checkpoint(true).await?;
        Err(JobError::postpone(secs(5.0)))
    });
    let (_node, client) = (builder.start().await.unwrap(), rig.client());
    let output = client
        .output(finished(&client, 0).await)
        .await
        .unwrap()
        .unwrap();
    assert!(output.ends_with(&lines(count - 4095..count + 1)));
}
