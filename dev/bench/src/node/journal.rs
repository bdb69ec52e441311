//! Sends a node's firings to the benchmark, so that they do not add to the node's memory.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::clock::{self, Micros};
use crate::firings::Firing;

const SEND_INTERVAL: Duration = Duration::from_millis(250);

/// A thread has one to itself, and a cache line too, so handlers do not wait for each other.
#[repr(align(128))]
struct Stripe(Mutex<Vec<u8>>);

static STRIPES: [Stripe; 64] = [const { Stripe(Mutex::new(Vec::new())) }; 64];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static OWN: &'static Stripe = &STRIPES[THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES.len()];
}

pub fn record(job: usize, due: Micros) {
    append(Firing {
        job: job as i64,
        due,
        began: clock::now(),
    });
}

fn append(firing: Firing) {
    OWN.with(|stripe| firing.encode(&mut stripe.0.lock().unwrap()));
}

pub fn send_until_input_ends() -> io::Result<()> {
    append(Firing::READY);
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    let (mut output, mut bytes) = (io::stdout(), Vec::new());
    loop {
        let is_last = input.is_finished();
        for stripe in &STRIPES {
            bytes.append(&mut stripe.0.lock().unwrap());
        }
        output.write_all(&bytes)?;
        output.flush()?;
        bytes.clear();
        if is_last {
            return Ok(());
        }
        thread::sleep(SEND_INTERVAL);
    }
}
