//! Telling which word was meant.

/// Lower case, with `_` between words.
pub fn fold(word: &str) -> String {
    word.trim().to_ascii_lowercase().replace(['-', ' '], "_")
}

/// Whether two words differ only in letter case, and in how their parts are joined.
pub fn same_word(a: &str, b: &str) -> bool {
    fn letters(word: &str) -> impl Iterator<Item = u8> {
        let letters = word.bytes().filter(|c| !b"_-".contains(c));
        letters.map(|c| c.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

/// The choice that `word` most likely stands for.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Nothing long is a slip of the finger, and comparing it would be slow.
    let word = Some(word).filter(|word| word.len() <= 64)?;
    choices
        .into_iter()
        .filter(|choice| choice.len().abs_diff(word.len()) <= choice.len().div_ceil(3))
        .map(|choice| (strsim::osa_distance(word, choice), choice))
        .filter(|(distance, choice)| *distance <= choice.len().div_ceil(3))
        .min()
        .map(|(_, choice)| choice)
}

/// The known key that an unknown one most likely stands for.
pub(super) fn meant(word: &str, known: &[&'static str]) -> Option<&'static str> {
    // What other schedulers call the same thing.
    let ours = match word {
        "schedule" | "crontab" | "expression" => "cron",
        "interval" | "rate" | "period" | "fixed_rate" => "every",
        "fixed_delay" => "delay",
        "tz" | "zone" => "timezone",
        "cmd" | "run" | "script" | "exec" | "args" => "command",
        "environment" => "env",
        "dir" | "directory" | "workdir" | "working_dir" | "working_directory" => "cwd",
        "input" => "stdin",
        "lock_at_least_for" | "lockatleastfor" => "at_least",
        "lock_at_most_for" | "lockatmostfor" => "at_most",
        "tasks" => "jobs",
        "retries" => "retry",
        "max_attempts" | "tries" => "attempts",
        "depends_on" | "needs" | "parents" => "after",
        "topic" => "event",
        "node" | "nodes" | "labels" => "on",
        "calendar" | "exclude" => "except",
        "rename_from" | "renamed" | "old_name" | "former_name" => "renamed_from",
        "concurrency" => "limit",
        other => other,
    };
    // The word itself may be a slip for a key of this table.
    [ours, word]
        .into_iter()
        .find_map(|word| nearest(word, known.iter().copied()))
}
