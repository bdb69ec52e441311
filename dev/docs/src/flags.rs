//! The tables of commands and flags, and the manual's command lines, against the snapshot of every `--help`.

use crate::page;

const HELP: &str = include_str!("../../snapshots/help.txt");

/// `command` is empty for the program's own help.
fn help_of(command: &str) -> Option<&'static str> {
    let title = format!("$ {} --help\n", format!("tickonce {command}").trim());
    HELP.split_once(&title)?.1.split("\n$ tickonce ").next()
}

/// The name and the description of each entry under a heading.
fn entries(help: &str, heading: &str) -> Vec<(String, String)> {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    let mut entries = Vec::<(String, String)>::new();
    for line in lines.take_while(|line| line.is_empty() || line.starts_with(' ')) {
        let text = line.trim();
        if line.starts_with("          ") && !text.is_empty() {
            entries.last_mut().unwrap().1 += &format!(" {text}");
        } else if !text.is_empty() {
            let (name, description) = text.split_once("  ").unwrap_or((text, ""));
            entries.push((name.into(), description.into()));
        }
    }
    entries
}

fn rows(title: &str, entries: Vec<(String, String)>) -> String {
    let row = |(name, description): (String, String)| {
        format!(
            "| `{name}` | {} |\n",
            description
                .trim()
                .replace("=]", "]")
                .replace(" Possible values: -", ":")
                .replace(" - ", "; ")
        )
    };
    let entries = entries
        .into_iter()
        .filter(|(name, _)| !name.ends_with("help"));
    format!("| {title} | Meaning |\n|---|---|\n") + &String::from_iter(entries.map(row))
}

pub(crate) fn commands() -> String {
    rows("Command", entries(help_of("").unwrap(), "Commands:"))
}

/// With no command, those that all have.
pub(crate) fn table(command: &str) -> String {
    let heading = if command.is_empty() {
        "Common options:"
    } else {
        "Options:"
    };
    rows("Option", entries(help_of(command).unwrap(), heading))
}

/// The first of the words after `tickonce` that its help does not know.
fn unknown_word(line: &str) -> Option<&str> {
    let is_ours = |word: &&str| !["--", "|", ">", "#"].contains(word);
    let mut words = line.split_whitespace().take_while(is_ours).peekable();
    let mut command = String::new();
    while help_of(&command).unwrap().contains("\nCommands:")
        && let Some(word) = words.next_if(|word| word.starts_with(char::is_lowercase))
    {
        command = format!("{command} {word}").trim().into();
        if help_of(&command).is_none() {
            return Some(word);
        }
    }
    let known = Vec::from_iter(help_of(&command).unwrap().split_whitespace());
    words.find(|word| word.starts_with("--") && !known.contains(word))
}

#[test]
fn every_command_line_has_only_commands_and_flags_that_exist() {
    assert_eq!(unknown_word("jobs walk x"), Some("walk"));
    assert_eq!(unknown_word("jobs run x --wait --follow"), Some("--follow"));
    let mut count = 0;
    for page in page::all() {
        let shell = [page.blocks("sh"), page.blocks("crontab"), page.code_spans()]
            .concat()
            .join("\n");
        for line in shell.lines() {
            let rest = line.strip_prefix("tickonce ").or_else(|| {
                ["| tickonce ", "$(tickonce ", "* tickonce ", "… tickonce "]
                    .iter()
                    .find_map(|start| Some(line.split_once(start)?.1))
            });
            // The guard is hidden from the help.
            if let Some(rest) = rest.filter(|rest| *rest != "guard") {
                assert_eq!(unknown_word(rest), None, "{}: {line}", page.name);
                count += 1;
            }
        }
    }
    assert!(count > 100, "{count}");
}
