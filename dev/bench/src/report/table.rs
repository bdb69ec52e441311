//! Markdown tables, printed a row at a time so that a long run shows its progress.

pub fn head(titles: &[&str]) {
    println!("\n| {} |", titles.join(" | "));
    println!("{}|", "|---".repeat(titles.len()));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// Rounded, with commas between the thousands.
pub fn whole(number: f64) -> String {
    if number == f64::INFINITY {
        return "∞".into();
    }
    let mut text = format!("{number:.0}");
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// With three digits or more.
pub fn figure(number: f64) -> String {
    match number.abs() {
        100.0.. => whole(number),
        10.0.. => format!("{number:.1}"),
        _ => format!("{number:.2}"),
    }
}

pub fn millis(millis: f64) -> String {
    match millis.is_finite() {
        true => format!("{} ms", figure(millis)),
        false => "never".into(),
    }
}

pub fn mib(mib: f64) -> String {
    format!("{} MiB", figure(mib))
}

/// Each round's value, to show the spread behind a median.
pub fn each(values: impl IntoIterator<Item = f64>) -> String {
    Vec::from_iter(values.into_iter().map(figure)).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_set_apart() {
        let texts = [0.4, 999.0, 999.6, 123_456.0, 1_234_567.0].map(whole);
        assert_eq!(texts, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
