//! Sends and hears announcements through a store's channel. They are hints, so
//! nothing here fails: what is lost is found by the next poll.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::{Announcement, Flags, Head, TIMEOUT};
use crate::job::task;
use crate::{Error, Result, locked};

/// PostgreSQL takes less than 8,000.
const PAYLOAD_BYTES: usize = 7900;
/// A payload that stands for [`Announcement::Poll`]. Any other lists jobs.
const POLL: &str = "poll";
/// More than a payload can hold.
const MOST_WAITING: usize = 1000;
/// The least time between two messages of a process. Each takes a lock of the whole server's.
const SPACING: Duration = Duration::from_millis(10);
/// Short, since a client's call waits for it.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// For how long nothing is sent after a failure.
const SILENCE: Duration = Duration::from_secs(5);

/// How often a listener makes sure of its connection, and how long that may take.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
/// The first and the longest pause before a listener connects again.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(30));

/// A backend's way to tell all of a namespace's listeners.
#[async_trait]
pub(super) trait Channel: Send + Sync {
    async fn send(&self, payload: &str) -> Result<()>;

    /// Opens a connection of its own. `None` if nothing can be heard here.
    async fn subscribe(&self) -> Result<Option<Box<dyn Subscription>>>;
}

#[async_trait]
pub(super) trait Subscription: Send {
    /// The next payload. Nothing is lost if this is cancelled.
    async fn next(&mut self) -> Result<Vec<u8>>;

    /// Asks the server whether it is still there.
    async fn check(&mut self) -> Result<()>;
}

/// A job's name, version, wake, route and flags.
type Listed = (Arc<str>, i64, Option<i64>, i64, i64);

fn encode(announcements: &[Announcement]) -> String {
    let listed = |announcement: &Announcement| -> Option<Listed> {
        let Announcement::Job(name, head) = announcement else {
            return None;
        };
        let wake = head.wake.map(Timestamp::as_microsecond);
        Some((
            name.clone(),
            head.version,
            wake,
            head.route,
            head.flags.bits(),
        ))
    };
    let jobs: Option<Vec<Listed>> = announcements.iter().map(listed).collect();
    let json = jobs.and_then(|jobs| serde_json::to_string(&jobs).ok());
    (json.filter(|json| json.len() <= PAYLOAD_BYTES)).unwrap_or_else(|| POLL.into())
}

/// Nothing, of a payload that is malformed.
fn decode(payload: &[u8]) -> Vec<Announcement> {
    if payload == POLL.as_bytes() {
        return vec![Announcement::Poll];
    }
    let job = |(name, version, wake, route, flags): Listed| {
        match task::split(&name) {
            Some((handler, key)) => task::name(handler, key).map(drop).ok()?,
            None => crate::limits::check_name("job", &name).ok()?,
        }
        let head = Head {
            version,
            wake: wake.map(Timestamp::from_microsecond).transpose().ok()?,
            route,
            flags: Flags::from_bits_retain(flags),
        };
        Some(Announcement::Job(name, head))
    };
    let jobs: Vec<Listed> = serde_json::from_slice(payload).unwrap_or_default();
    jobs.into_iter().filter_map(job).collect()
}

/// Sends one message at a time, and gathers what is announced meanwhile into the next.
pub(super) struct Announcer {
    pub(super) channel: Arc<dyn Channel>,
    outbox: Mutex<Outbox>,
}

struct Outbox {
    waiting: Vec<Announcement>,
    /// A task will send what is waiting.
    has_sender: bool,
    next_send: Instant,
}

/// The turn to send. It is given up when it is dropped, as it is with its runtime.
struct Turn(Option<Arc<Announcer>>);

impl Announcer {
    pub(super) fn new(channel: Arc<dyn Channel>) -> Arc<Self> {
        let outbox = Mutex::new(Outbox {
            waiting: Vec::new(),
            has_sender: false,
            next_send: Instant::now(),
        });
        Arc::new(Self { channel, outbox })
    }

    /// Waits for the sending only if that can begin at once, so that a program's
    /// one change is announced before it exits, and its many are not slowed down.
    pub(super) async fn announce(self: &Arc<Self>, announcements: &[Announcement]) {
        let is_quiet = {
            let mut outbox = locked(&self.outbox);
            match outbox.waiting.len() + announcements.len() {
                0 => return,
                1..=MOST_WAITING => outbox.waiting.extend_from_slice(announcements),
                _ => outbox.waiting = vec![Announcement::Poll],
            }
            if std::mem::replace(&mut outbox.has_sender, true) {
                return;
            }
            outbox.next_send <= Instant::now()
        };
        let turn = Turn(Some(self.clone()));
        if is_quiet {
            self.send_waiting().await;
        }
        tokio::spawn(turn.send_the_rest());
    }

    async fn send_waiting(&self) {
        let waiting = std::mem::take(&mut locked(&self.outbox).waiting);
        let sent = timeout(SEND_TIMEOUT, self.channel.send(&encode(&waiting))).await;
        let pause = match sent.map_err(silent).flatten() {
            Ok(()) => SPACING,
            Err(error) => {
                tracing::debug!("cannot announce a change, which polls will find: {error}");
                SILENCE
            }
        };
        locked(&self.outbox).next_send = Instant::now() + pause;
    }
}

impl Turn {
    async fn send_the_rest(mut self) {
        while let Some(announcer) = self.0.clone() {
            let next_send = {
                let mut outbox = locked(&announcer.outbox);
                if outbox.waiting.is_empty() {
                    (outbox.has_sender, self.0) = (false, None);
                    return;
                }
                outbox.next_send
            };
            sleep_until(next_send).await;
            announcer.send_waiting().await;
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(announcer) = &self.0 {
            locked(&announcer.outbox).has_sender = false;
        }
    }
}

fn silent<E>(_: E) -> Error {
    Error::unavailable("no answer")
}

/// As [`JobStore::listen`](super::JobStore::listen).
pub(super) async fn listen(channel: &dyn Channel, heard: &(dyn Fn(Announcement) + Send + Sync)) {
    let mut pause = BACKOFF.0;
    loop {
        let subscribed = timeout(TIMEOUT, channel.subscribe()).await;
        let error = match subscribed.map_err(silent).flatten() {
            Ok(None) => return tracing::debug!("no changes can be heard of here; polls find them"),
            Ok(Some(subscription)) => {
                let began = Instant::now();
                heard(Announcement::Poll);
                let error = pass_on(subscription, heard).await;
                if began.elapsed() > CHECK_INTERVAL {
                    pause = BACKOFF.0;
                }
                error
            }
            Err(error) => error,
        };
        tracing::debug!("not hearing of changes for now, which polls find: {error}");
        // Nodes that lost their connections together do not come back together.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).min(BACKOFF.1);
    }
}

/// Until the connection fails.
async fn pass_on(
    mut subscription: Box<dyn Subscription>,
    heard: &(dyn Fn(Announcement) + Send + Sync),
) -> Error {
    loop {
        let next_check = Instant::now() + CHECK_INTERVAL;
        while Instant::now() < next_check {
            match timeout_at(next_check, subscription.next()).await {
                Ok(Ok(payload)) => decode(&payload).into_iter().for_each(heard),
                Ok(Err(error)) => return error,
                Err(_) => break,
            }
        }
        let checked = timeout(CHECK_TIMEOUT, subscription.check()).await;
        if let Err(error) = checked.map_err(silent).flatten() {
            return error;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Refuses every call if it is told to, and notes when each was made.
    #[derive(Default)]
    struct Log {
        refuses: bool,
        calls: Mutex<Vec<(Instant, String)>>,
    }

    #[async_trait]
    impl Channel for Log {
        async fn send(&self, payload: &str) -> Result<()> {
            locked(&self.calls).push((Instant::now(), payload.into()));
            (!self.refuses).then_some(()).ok_or_else(|| silent(()))
        }

        async fn subscribe(&self) -> Result<Option<Box<dyn Subscription>>> {
            self.send("").await.map(|()| None)
        }
    }

    fn job(number: i64) -> Announcement {
        decode(format!(r#"[["job",{number},null,0,0]]"#).as_bytes()).remove(0)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_changes_is_gathered_into_few_messages_and_none_is_lost() {
        let log = Arc::new(Log::default());
        let announcer = Announcer::new(log.clone());
        for number in 0..1000 {
            announcer.announce(&[job(number)]).await;
            assert!(!locked(&log.calls).is_empty(), "the first goes at once");
            sleep(Duration::from_millis(1)).await;
        }
        sleep(SPACING).await;
        let calls = locked(&log.calls);
        assert!(calls.windows(2).all(|two| two[1].0 - two[0].0 >= SPACING));
        let sent = calls.iter().flat_map(|(_, sent)| decode(sent.as_bytes()));
        assert!(sent.eq((0..1000).map(job)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_store_that_refuses_is_seldom_asked_again() {
        let log = Arc::new(Log {
            refuses: true,
            ..Log::default()
        });
        let announcer = Announcer::new(log.clone());
        let announce = async {
            for number in 0..6000 {
                announcer.announce(&[job(number)]).await;
                sleep(SPACING).await;
            }
        };
        let listen = listen(&*log, &|heard| panic!("{heard:?}"));
        tokio::select! { () = announce => {}, () = listen => panic!("it gave up") }
        assert!((15..=25).contains(&locked(&log.calls).len()));
    }

    #[test]
    fn what_is_malformed_says_nothing() {
        let far = format!(r#"[["a",1,{},0,0]]"#, i64::MAX);
        for payload in ["", "[", "{}", r#"[["a"]]"#, r#"[["\u0000",1,1,0,0]]"#, &far] {
            assert_eq!(decode(payload.as_bytes()), [], "{payload}");
        }
    }
}
