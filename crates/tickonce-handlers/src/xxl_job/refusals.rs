//! Saying in the log that a token was refused, but never the token, and never so often that it floods.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tickonce_file::printable;

const REMINDER: Duration = Duration::from_secs(60);
/// Within one `REMINDER`.
const MOST_LINES: usize = 20;
const REMEDY: &str = "give the executor and `token` in [xxl_job] the same access token";

/// The lines that were logged lately.
#[derive(Default)]
pub(super) struct Refusals(Mutex<HashMap<String, Instant>>);

impl Refusals {
    /// For a request with the token of no app, or with none.
    pub(super) fn of_stranger(&self, path: &str, peer: Option<IpAddr>, has_token: bool) {
        let from = peer.map(|peer| format!(" from {peer}")).unwrap_or_default();
        let token = if has_token { "a wrong" } else { "no" };
        self.log(format!(
            "refused a request{from} to {path}: it has {token} access token; {REMEDY}"
        ));
    }

    pub(super) fn of_other_app(&self, request: &str, app: &str) {
        self.log(format!(
            "refused a {request} for app {app}: it has the access token of another app; {REMEDY}"
        ));
    }

    pub(super) fn by_executor(&self, app: &str, address: &str) {
        self.log(format!(
            "executor {address} of app {app} refuses this node's access token; {REMEDY}"
        ));
    }

    fn log(&self, line: String) {
        if self.is_news(&line, Instant::now()) {
            tracing::warn!("{}", printable(&line));
        }
    }

    fn is_news(&self, line: &str, now: Instant) -> bool {
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        logged.retain(|_, at| now < *at + REMINDER);
        let is_news = logged.len() < MOST_LINES && !logged.contains_key(line);
        if is_news {
            logged.insert(line.to_owned(), now);
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_logged_once_a_minute_and_no_more_than_twenty_are() {
        let (refusals, start) = (Refusals::default(), Instant::now());
        let logged_at = |now| {
            let lines = (0..100).map(|n| (n / 2).to_string());
            lines.filter(|line| refusals.is_news(line, now)).count()
        };
        let times = [start, start + REMINDER / 2, start + REMINDER];
        assert_eq!(times.map(logged_at), [20, 0, 20]);
    }
}
