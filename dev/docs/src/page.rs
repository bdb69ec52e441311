//! The pages of the manual, and their parts.

use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub(crate) struct Page {
    /// Its path in the repository.
    pub(crate) name: String,
    pub(crate) text: String,
}

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

pub(crate) fn all() -> Vec<Page> {
    let root = root().canonicalize().unwrap();
    let folder = glob::Pattern::escape(root.to_str().unwrap());
    let matching = |pattern| glob::glob(&format!("{folder}/{pattern}")).unwrap();
    let paths = ["*.md", "dev/*.md", "docs/**/*.md"]
        .into_iter()
        .flat_map(matching);
    let names = paths.map(|path| path.unwrap().strip_prefix(&root).unwrap().to_owned());
    names.map(|name| Page::read(&name)).collect()
}

impl Page {
    pub(crate) fn read(name: &Path) -> Self {
        Self {
            name: name.display().to_string(),
            text: std::fs::read_to_string(root().join(name)).unwrap(),
        }
    }

    fn events(&self) -> Parser<'_> {
        Parser::new_ext(&self.text, Options::ENABLE_TABLES)
    }

    /// The text within each element that `chosen` picks. They hold no element of their kind.
    fn texts(&self, chosen: impl Fn(&Tag) -> bool) -> Vec<String> {
        let (mut texts, mut end) = (Vec::<String>::new(), None::<TagEnd>);
        for event in self.events() {
            match event {
                Event::Start(tag) if chosen(&tag) => {
                    end = Some(tag.to_end());
                    texts.push(String::new());
                }
                Event::End(tag) if end == Some(tag) => end = None,
                Event::Text(text) | Event::Code(text) if end.is_some() => {
                    texts.last_mut().unwrap().push_str(&text);
                }
                _ => {}
            }
        }
        texts
    }

    pub(crate) fn blocks(&self, language: &str) -> Vec<String> {
        self.texts(|tag| {
            matches!(tag, Tag::CodeBlock(CodeBlockKind::Fenced(about))
                if about.split(',').next() == Some(language))
        })
    }

    pub(crate) fn code_spans(&self) -> Vec<String> {
        let code = |event| match event {
            Event::Code(code) => Some(code.to_string()),
            _ => None,
        };
        self.events().filter_map(code).collect()
    }

    pub(crate) fn headings(&self) -> Vec<String> {
        self.texts(|tag| matches!(tag, Tag::Heading { .. }))
    }

    pub(crate) fn links(&self) -> Vec<String> {
        let link = |event| match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                Some(dest_url.to_string())
            }
            _ => None,
        };
        self.events().filter_map(link).collect()
    }
}
