//! The lines that a command with `report` writes to its descriptor 3.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use serde_json::Value;
use tickonce::limits::RESULT_BYTES;
use tickonce::{JobError, RunContext, parse_duration};

/// Room for a value with spaces in it.
const LINE_BYTES: usize = 2 * RESULT_BYTES;

pub(super) struct Report<'a> {
    cx: &'a RunContext,
    line: Vec<u8>,
    lines: usize,
    postponement: Option<Duration>,
    /// Of the first line that could not be followed.
    fault: Option<String>,
}

impl<'a> Report<'a> {
    pub(super) fn new(cx: &'a RunContext) -> Self {
        Self {
            cx,
            line: Vec::new(),
            lines: 0,
            postponement: None,
            fault: None,
        }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            let room = (LINE_BYTES + 1).saturating_sub(self.line.len());
            self.line.extend(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        self.lines += 1;
        if let Err(cause) = self.follow(&line)
            && self.fault.is_none()
        {
            let fault = format!("line {} on descriptor 3: {cause}", self.lines);
            self.cx.write(format!("[{fault}]\n"));
            self.fault = Some(fault);
        }
    }

    fn follow(&mut self, line: &[u8]) -> Result<(), JobError> {
        if line.len() > LINE_BYTES {
            return Err(format!("it is too long; a value may have {RESULT_BYTES} bytes").into());
        }
        let line = str::from_utf8(line)?.trim_start_matches('\u{feff}').trim();
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let json = || {
            let fix =
                |error| format!("the {word} is not JSON ({error}); put text in double quotes");
            serde_json::from_str::<Value>(rest).map_err(fix)
        };
        match &*word.to_ascii_lowercase() {
            "" => {}
            "result" => self.cx.set_result(json()?)?,
            "postpone" => self.postponement = Some(parse_duration(rest.trim())?),
            "checkpoint" => {
                // It is sent by the call, and stored no later than the run's end. The command cannot wait for that.
                let saving = pin!(self.cx.save_checkpoint(json()?));
                if let Poll::Ready(saved) = saving.poll(&mut Context::from_waker(Waker::noop())) {
                    saved?;
                }
            }
            _ => {
                return Err("write `checkpoint JSON`, `result JSON` or `postpone DURATION`".into());
            }
        }
        Ok(())
    }

    /// How a run ends whose command has succeeded. Only such a command is sure to have finished its last line.
    pub(super) fn finish(mut self) -> Result<(), JobError> {
        self.end_line();
        match (self.fault, self.postponement) {
            (Some(fault), _) => Err(JobError::permanent(fault)),
            (None, Some(wait)) => Err(JobError::postpone(wait)),
            (None, None) => Ok(()),
        }
    }
}
