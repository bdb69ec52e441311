//! Benchmarks, through the public API, on servers that they start themselves.
//!
//! The arguments pick among `firings`, `scale`, `locks` and `pages`; with none, all run.

mod firings;
mod locks;
mod pages;
mod raw;
mod scale;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result<()> {
    let mut picked: Vec<String> = std::env::args().skip(1).collect();
    if picked.is_empty() {
        // First, so that the memory it reports is its own.
        picked = ["scale", "firings", "locks", "pages"]
            .map(String::from)
            .into();
    }
    for name in picked {
        match name.as_str() {
            "firings" => firings::run().await?,
            "scale" => scale::run().await?,
            "locks" => locks::run().await?,
            "pages" => pages::run().await?,
            _ => {
                return Err(
                    format!("no benchmark {name:?}; use firings, scale, locks or pages").into(),
                );
            }
        }
    }
    Ok(())
}
