//! Checks the manual. Its Rust examples are this crate's doctests.

#[cfg(test)]
mod flags;
#[cfg(test)]
mod keys;
#[cfg(test)]
mod links;
#[cfg(test)]
mod page;
#[cfg(test)]
mod repository;
#[cfg(test)]
mod schema;
#[cfg(test)]
mod tables;
#[cfg(test)]
mod tomls;

macro_rules! pages_with_rust {
    ($($name:ident: $path:literal,)*) => {
        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../", $path))]
            mod $name {}
        )*

        #[test]
        fn every_page_with_rust_is_a_doctest() {
            let pages = page::all();
            let with_rust = pages.iter().filter(|page| !page.blocks("rust").is_empty());
            let paths = Vec::from_iter(with_rust.map(|page| page.name.as_str()));
            assert_eq!(paths, [$($path),*]);
        }
    };
}

pages_with_rust! {
    readme: "README.md",
    alerts: "docs/alerts.md",
    api: "docs/api.md",
    locks: "docs/locks.md",
    rust: "docs/rust.md",
    tasks: "docs/tasks.md",
}
