//! Cutting a file into parts that are parsed one at a time: each job, and all the rest.
//!
//! TOML's parser needs from 30 to 500 times the size of its text, so it is never given a
//! whole large file. The lexer that finds the parts keeps nothing.

use std::borrow::Cow;
use std::collections::HashMap;
use std::iter::Peekable;
use std::ops::Range;

use tickonce_core::keys::fold;
use toml_parser::Source;
use toml_parser::lexer::{Lexer, Token, TokenKind};

use super::limits::{JOBS, PART_NESTS, PART_TOKENS};

pub(super) struct Outline<'t> {
    /// What is no job's: lanes, calendars, alerts, and a `jobs` table that is written inline.
    pub(super) rest: Part,
    /// By name, in file order.
    pub(super) jobs: Vec<(Cow<'t, str>, Part)>,
    /// Of the whole file.
    pub(super) size: Size,
    /// The place at which a limit was passed, and which. The parts end before it.
    pub(super) excess: Option<(usize, String)>,
}

/// Some of the file's statements, which are TOML on their own.
#[derive(Default)]
pub(super) struct Part {
    pieces: Vec<Piece>,
    size: Size,
}

struct Piece {
    range: Range<usize>,
    /// It stands under the heading `[jobs]`, which is in another part.
    is_under_jobs: bool,
}

/// What the parser's memory depends on.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    tokens: usize,
    /// Brackets and dots, each of which may open a table or an array.
    nests: usize,
}

impl Size {
    pub(super) fn can_be_parsed(self) -> bool {
        self.tokens <= PART_TOKENS && self.nests <= PART_NESTS
    }

    fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.nests += other.nests;
    }
}

/// Where each piece begins, in a part's text and in the file. With none, the text is the file.
#[derive(Clone, Default)]
pub(super) struct Origins(Vec<(usize, usize)>);

impl Origins {
    /// For a text that is all of one piece.
    pub(super) fn from(start: usize) -> Self {
        Self(vec![(0, start)])
    }

    pub(super) fn in_file(&self, at: usize) -> usize {
        let before = self.0.partition_point(|(start, _)| *start <= at);
        match self.0.get(before.saturating_sub(1)) {
            Some((start, origin)) => origin + at.saturating_sub(*start),
            None => at,
        }
    }
}

impl Part {
    /// Where it begins in the file.
    pub(super) fn start(&self) -> Option<usize> {
        self.pieces.first().map(|piece| piece.range.start)
    }

    /// Positions count from `base` at the file's start.
    pub(super) fn text(&self, file: &str, base: usize) -> (String, Origins) {
        let (mut text, mut origins, mut has_heading) = (String::new(), Vec::new(), false);
        for piece in &self.pieces {
            if piece.is_under_jobs && !std::mem::replace(&mut has_heading, true) {
                text += "[jobs]\n";
            }
            origins.push((text.len(), base + piece.range.start));
            text += &file[piece.range.clone()];
        }
        (text, Origins(origins))
    }

    fn push(&mut self, range: Range<usize>, is_under_jobs: bool) {
        match self.pieces.last_mut() {
            Some(last) if last.range.end == range.start && last.is_under_jobs == is_under_jobs => {
                last.range.end = range.end;
            }
            _ => self.pieces.push(Piece {
                range,
                is_under_jobs,
            }),
        }
    }
}

/// The table whose heading came last.
#[derive(Clone, Copy, PartialEq)]
enum Within {
    Root,
    Jobs,
    /// By its place in the outline.
    Job(usize),
    Other,
}

impl<'t> Outline<'t> {
    /// The limits hold for it together with the files of its folder that come `before` it.
    pub(super) fn of(file: &'t str, before: &[Self]) -> Self {
        let earlier_jobs: usize = before.iter().map(|it| it.jobs.len()).sum();
        let mut outline = Self {
            rest: Part {
                pieces: Vec::new(),
                size: before.last().map(|it| it.rest.size).unwrap_or_default(),
            },
            jobs: Vec::new(),
            size: Size::default(),
            excess: None,
        };
        let source = Source::new(file);
        let mut tokens = source.lex().peekable();
        let (mut places, mut within, mut start) = (HashMap::new(), Within::Root, 0);
        while let Some(statement) = Statement::read(source, &mut tokens) {
            let mut place_of = |name: &Cow<'t, str>| {
                *places.entry(name.clone()).or_insert_with(|| {
                    outline.jobs.push((name.clone(), Part::default()));
                    outline.jobs.len() - 1
                })
            };
            let is_jobs = |key: &str| fold(key) == "jobs";
            let is_heading = statement.brackets > 0;
            let job = match (&statement.keys[..], within) {
                ([section, name], _)
                    if (is_heading || within == Within::Root) && is_jobs(section) =>
                {
                    Some(place_of(name))
                }
                _ if is_heading => None,
                ([name, ..], Within::Jobs) => Some(place_of(name)),
                (_, Within::Job(place)) => Some(place),
                _ => None,
            };
            if is_heading {
                within = match (job, &statement.keys[..]) {
                    (Some(place), _) => Within::Job(place),
                    (None, [section]) if statement.brackets == 1 && is_jobs(section) => {
                        Within::Jobs
                    }
                    (None, _) => Within::Other,
                };
            }

            let is_too_many = earlier_jobs + outline.jobs.len() > JOBS;
            let part = job.map_or(&mut outline.rest, |place| &mut outline.jobs[place].1);
            part.size.add(statement.size);
            outline.size.add(statement.size);
            if is_too_many || !part.size.can_be_parsed() {
                outline.excess = Some((start, excess(is_too_many, job.is_some())));
                break;
            }
            part.push(
                start..statement.end,
                job.is_some() && within == Within::Jobs,
            );
            start = statement.end;
        }
        outline
    }
}

fn excess(is_too_many: bool, is_job: bool) -> String {
    if is_too_many {
        return format!("a file may hold at most {JOBS} jobs; split it between nodes");
    }
    let what = match is_job {
        true => "a job",
        false => "what is not under a job's own heading",
    };
    format!(
        "{what} may have at most {PART_TOKENS} words and signs, {PART_NESTS} of them brackets or dots; \
         look for a bracket that is not closed, or move the bulk to another file"
    )
}

/// A heading, a key and its value, or an empty line.
struct Statement<'t> {
    /// How many come before its keys: one or two for a heading.
    brackets: usize,
    /// The first two parts of its dotted key.
    keys: Vec<Cow<'t, str>>,
    size: Size,
    end: usize,
}

impl<'t> Statement<'t> {
    /// Mistakes are left for the parser. One that is too large is not read to its end.
    fn read(source: Source<'t>, tokens: &mut Peekable<Lexer<'t>>) -> Option<Self> {
        tokens
            .peek()
            .filter(|token| token.kind() != TokenKind::Eof)?;
        let mut statement = Self {
            brackets: 0,
            keys: Vec::new(),
            size: Size::default(),
            end: 0,
        };
        let (mut depth, mut is_in_key) = (0_usize, true);
        for token in tokens {
            statement.end = token.span().end();
            statement.size.tokens += 1;
            match token.kind() {
                TokenKind::Newline if depth == 0 => break,
                TokenKind::Whitespace => {}
                TokenKind::Dot => statement.size.nests += 1,
                kind @ (TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket) => {
                    depth += 1;
                    statement.size.nests += 1;
                    is_in_key &= kind == TokenKind::LeftSquareBracket && statement.keys.is_empty();
                    statement.brackets += usize::from(is_in_key);
                }
                TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                    (depth, is_in_key) = (depth.saturating_sub(1), false);
                }
                TokenKind::Atom | TokenKind::BasicString | TokenKind::LiteralString
                    if is_in_key && statement.keys.len() < 2 =>
                {
                    statement.keys.push(key(source, token));
                }
                _ => is_in_key = false,
            }
            if !statement.size.can_be_parsed() {
                break;
            }
        }
        Some(statement)
    }
}

fn key(source: Source<'_>, token: Token) -> Cow<'_, str> {
    let mut key = Cow::Borrowed("");
    if let Some(raw) = source.get(token) {
        raw.decode_key(&mut key, &mut ());
    }
    key
}
