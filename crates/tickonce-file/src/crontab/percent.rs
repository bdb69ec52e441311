//! What cron makes of `%` in a command.

/// What the shell receives, and its standard input.
pub(super) struct Cut {
    pub(super) command: String,
    /// There is a bare `%`, and this follows it.
    pub(super) input: Option<String>,
}

impl Cut {
    pub(super) fn new(text: &str) -> Self {
        let mut command = String::new();
        let mut characters = text.chars();
        while let Some(c) = characters.next() {
            match c {
                '%' => {
                    let input = Some(input(characters.as_str()));
                    return Self { command, input };
                }
                // A backslash takes the next character with it, so `\\%` cuts.
                '\\' => match characters.next() {
                    Some('%') => command.push('%'),
                    next => command.extend(['\\'].into_iter().chain(next)),
                },
                _ => command.push(c),
            }
        }
        let input = None;
        Self { command, input }
    }

    /// Whether the `%` looks like part of the command, and not like the start of its input.
    pub(super) fn is_suspect(&self) -> bool {
        let Some(input) = &self.input else {
            return false;
        };
        let last_word = self.command.rsplit([' ', '\t']).next().unwrap_or_default();
        let first_letters = input.chars().take_while(char::is_ascii_alphabetic).count();
        let next = input.chars().next().unwrap_or('\n');
        is_unfinished(&self.command)
            // A date's format, an option's value, a URL or a percentage.
            || last_word.starts_with(['+', '-'])
            || last_word.contains("://")
            || last_word.ends_with('=')
            || (last_word.parse::<f64>().is_ok() && first_letters == 0)
            // A format such as `%s` or `%{code}`, or an operator.
            || (first_letters == 1 && (last_word.is_empty() || !input[1..].starts_with(' ')))
            || (last_word.is_empty() && "{ -".contains(next))
            || input.is_empty()
            || ["2>&1", "/dev/null", ">>"].iter().any(|shell| input.contains(shell))
    }
}

fn input(text: &str) -> String {
    let parts = text.split("\\%").map(|part| part.replace('%', "\n"));
    let mut input = parts.collect::<Vec<_>>().join("%");
    if !input.is_empty() && !input.ends_with('\n') {
        input.push('\n');
    }
    input
}

/// Whether a quote or a bracket is still open at the end.
fn is_unfinished(command: &str) -> bool {
    let mut open = Vec::new();
    let mut characters = command.chars();
    while let Some(c) = characters.next() {
        match (open.last(), c) {
            (Some(&closer), _) if closer == c => drop(open.pop()),
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (Some('"'), _) => {}
            (_, '\'' | '"' | '`') => open.push(c),
            (_, '(') => open.push(')'),
            (_, '{') => open.push('}'),
            _ => {}
        }
    }
    !open.is_empty()
}
