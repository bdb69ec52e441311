use std::path::Path;

use crate::page::{self, Page};

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    let kept = |letter: &char| letter.is_alphanumeric() || " -_".contains(*letter);
    String::from_iter(heading.to_lowercase().chars().filter(kept)).replace(' ', "-")
}

fn leads_somewhere(from: &Page, link: &str) -> bool {
    let (file, heading) = link.split_once('#').unwrap_or((link, ""));
    let name = match file {
        "" => from.name.clone().into(),
        _ => Path::new(&from.name).with_file_name(file),
    };
    let has_heading = || (Page::read(&name).headings().iter()).any(|text| anchor(text) == heading);
    page::root().join(&name).exists() && (heading.is_empty() || has_heading())
}

#[test]
fn every_link_within_the_repository_leads_somewhere() {
    let mut broken = Vec::new();
    for page in page::all() {
        let links = page.links().into_iter();
        let links = links.filter(|link| !link.contains("://") && !leads_somewhere(&page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.name)));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let pages = page::all();
    let links_of = |name: &str| Page::read(Path::new(name)).links();
    let stores = links_of("docs/stores.md").into_iter();
    let mut reached = links_of("README.md");
    reached.extend(stores.map(|link| format!("docs/{link}")));
    for page in pages.iter().filter(|page| page.name.starts_with("docs/")) {
        assert!(reached.contains(&page.name), "{}", page.name);
    }
}
