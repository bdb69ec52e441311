//! Prints a crate's public API from rustdoc's JSON, an item a line. For scripts/rust-api.

use std::collections::HashSet;
use std::process::ExitCode;

use public_api::{Builder, PublicItem};

fn main() -> ExitCode {
    let json = std::env::args().nth(1).expect("the path of a JSON file");
    match list(&json) {
        Ok(lines) => {
            println!("{}", lines.join("\n"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{json}: {error}");
            eprintln!("dev/snapshots/lister/Cargo.toml says which versions of Rust this can read.");
            ExitCode::FAILURE
        }
    }
}

fn list(json: &str) -> public_api::Result<Vec<String>> {
    let builder = Builder::from_rustdoc_json(json).omit_blanket_impls(true);
    let all = builder.clone().build()?;
    let written = builder.omit_auto_trait_impls(true).build()?;
    let written: HashSet<_> = written.items().map(PublicItem::to_string).collect();

    let kept = all.items().filter(|item| {
        let line = item.to_string();
        // Of the auto traits, these are what users lean on. The rest come and go with the compiler.
        let promised = ["::Send for ", "::Sync for "];
        written.contains(&line) || promised.iter().any(|name| line.contains(name))
    });
    // The compiler's own marker, which comes with a derived `PartialEq`.
    let lines = kept.map(PublicItem::to_string);
    Ok(lines
        .filter(|line| !line.contains("::StructuralPartialEq for "))
        .collect())
}
