mod cron;
mod due;
mod pasted;
mod properties;
mod random;
mod reference;
mod scan;
mod text;

use jiff::Timestamp;

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}
