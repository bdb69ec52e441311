//! Copying a run's log from its executor into the run's output.

use std::time::Duration;

use tickonce::RunContext;

use super::executor::{Executor, Fault};
use super::ledger::Dispatch;
use super::protocol::LogPage;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A run whose result is known waits no longer for the end of its log.
const LAST_LOOK: Duration = Duration::from_secs(2);

pub(super) struct Tail<'a> {
    cx: &'a RunContext,
    executor: Executor<'a>,
    dispatch: &'a Dispatch,
    /// From 1. None once the log has proved too long to fetch.
    next_line: Option<i64>,
}

impl<'a> Tail<'a> {
    pub(super) fn new(cx: &'a RunContext, executor: Executor<'a>, dispatch: &'a Dispatch) -> Self {
        Self {
            cx,
            executor,
            dispatch,
            next_line: Some(1),
        }
    }

    pub(super) async fn follow(&mut self) -> std::convert::Infallible {
        let mut pause = FIRST_PAUSE;
        loop {
            tokio::time::sleep(pause).await;
            pause = match self.copy(false).await {
                true => FIRST_PAUSE,
                false => (pause * 2).min(LONGEST_PAUSE),
            };
        }
    }

    pub(super) async fn finish(&mut self) {
        let rest = async { while self.copy(true).await {} };
        if tokio::time::timeout(LAST_LOOK, rest).await.is_err() {
            self.cx.write("[the rest of the log is on the executor]\n");
        }
    }

    /// Says whether there may be more at once.
    async fn copy(&mut self, ended: bool) -> bool {
        let Some(from) = self.next_line else {
            return false;
        };
        let (log_id, sent) = (self.dispatch.log_id, self.dispatch.sent.as_millisecond());
        let page = match self.executor.log(log_id, sent, from).await {
            Ok(page) => page.unwrap_or_default(),
            Err(fault) => {
                if ended || matches!(fault, Fault::TooLong) {
                    self.cx
                        .write(format!("[no more of the log: the executor {fault}]\n"));
                    self.next_line = None;
                }
                return false;
            }
        };
        let Some((lines, whole)) = news(&page, from).filter(|(_, whole)| *whole || ended) else {
            return false;
        };
        // The Java executor writes for a web page.
        self.cx
            .write(self.executor.hide(lines).replace("<br>", "\n"));
        if !lines.ends_with('\n') {
            self.cx.write("\n");
        }
        self.next_line = page.to_line_num.checked_add(1);
        whole
    }
}

/// The new lines, and whether they are sure to be whole ones. For a log that
/// does not exist yet, executors send a note in its place, with no line break.
fn news(page: &LogPage, from: i64) -> Option<(&str, bool)> {
    let lines = page
        .log_content
        .as_deref()
        .filter(|lines| !lines.is_empty())?;
    (page.to_line_num >= from).then(|| (lines, lines.contains('\n')))
}
