//! Copying a run's log from its executor into the run's output.

use std::time::{Duration, Instant};

use tickonce::RunContext;
use tokio::sync::watch;

use super::dispatches::Dispatch;
use super::executor::{Executor, Fault, LOG_PATIENCE};
use super::protocol::LogPage;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// What the Java executor writes before it calls a handler, and before it calls back.
const START_MARK: &str = "xxl-job job execute start";
const END_MARK: &str = "xxl-job job execute end";

/// What a log has shown of its run so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    pub(super) started: bool,
    pub(super) ended: bool,
    /// When it was last asked for and had nothing new.
    pub(super) read_out: Option<Instant>,
}

pub(super) struct Tail<'a> {
    cx: &'a RunContext,
    executor: Executor<'a>,
    dispatch: &'a Dispatch,
    /// From 1. None once the log has proved too long to fetch.
    next_line: Option<i64>,
    marks: watch::Sender<Marks>,
}

impl<'a> Tail<'a> {
    pub(super) fn new(cx: &'a RunContext, executor: Executor<'a>, dispatch: &'a Dispatch) -> Self {
        Self {
            cx,
            executor,
            dispatch,
            next_line: Some(1),
            marks: watch::Sender::default(),
        }
    }

    pub(super) fn marks(&self) -> watch::Receiver<Marks> {
        self.marks.subscribe()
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

    /// Copies the rest, unless `overdue` comes first.
    pub(super) async fn finish(&mut self, overdue: impl Future<Output = ()>) {
        let rest = async { while self.copy(true).await {} };
        let is_whole = tokio::select! {
            biased;
            () = overdue => false,
            copied = tokio::time::timeout(LOG_PATIENCE, rest) => copied.is_ok(),
        };
        if !is_whole {
            self.cx.write("[the rest of the log is on the executor]\n");
        }
    }

    /// Says whether there may be more at once.
    async fn copy(&mut self, ended: bool) -> bool {
        let Some(from) = self.next_line else {
            return false;
        };
        let (log_id, sent) = (self.dispatch.log_id, self.dispatch.sent.as_millisecond());
        let asked = Instant::now();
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
        let news = news(&page, from);
        self.marks.send_modify(|marks| match news {
            Some((lines, _)) => {
                marks.started |= lines.contains(START_MARK);
                marks.ended |= lines.contains(END_MARK);
            }
            None => marks.read_out = Some(asked),
        });
        let Some((lines, whole)) = news.filter(|(_, whole)| *whole || ended) else {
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
/// does not exist yet, executors send a note instead, with no line break.
fn news(page: &LogPage, from: i64) -> Option<(&str, bool)> {
    let lines = page
        .log_content
        .as_deref()
        .filter(|lines| !lines.is_empty())?;
    (page.to_line_num >= from).then(|| (lines, lines.contains('\n')))
}
