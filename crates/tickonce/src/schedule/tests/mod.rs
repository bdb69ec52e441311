mod due;
mod reference;

use jiff::Timestamp;

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}
