//! The page's files, built into the binary. They hold no data, so they need no sign-in.

use std::sync::LazyLock;

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_bytes!(concat!("../assets/", $name)))),*]
    };
}

const INDEX: &str = "index.html";

const FILES: &[(&str, &[u8])] = embed! {
    "app/api.js"
    "app/dom.js"
    "app/json.js"
    "app/keyboard.js"
    "app/links.js"
    "app/preferences.js"
    "app/refresh.js"
    "app/rights.js"
    "app/router.js"
    "app/shell.js"
    "app/state.js"
    "app/types.js"
    "css/base.css"
    "css/controls.css"
    "css/layout.css"
    "css/pages.css"
    "css/status.css"
    "editor/draft.js"
    "editor/form.js"
    "editor/keys.js"
    "editor/offers.js"
    "editor/page.js"
    "editor/preview.js"
    "icon.svg"
    "index.html"
    "main.js"
    "pages/access.js"
    "pages/audit.js"
    "pages/job.js"
    "pages/jobs.js"
    "pages/locks.js"
    "pages/nodes.js"
    "pages/overview.js"
    "pages/run.js"
    "pages/runs.js"
    "pages/sign-in.js"
    "pages/tasks.js"
    "text/en.js"
    "text/language.js"
    "text/time.js"
    "text/zh-refusals.js" "text/zh-schedule.js" "text/zh-server.js"
    "text/zh.js"
    "ui/actions.js"
    "ui/ansi.js"
    "ui/backfill.js"
    "ui/bulk.js" "ui/changes.js"
    "ui/controls.js"
    "ui/dialog.js"
    "ui/durations.js"
    "ui/firings.js"
    "ui/form.js"
    "ui/icons.js"
    "ui/maintenance.js" "ui/node-trouble.js" "ui/notes.js" "ui/output.js"
    "ui/overrides.js"
    "ui/pager.js"
    "ui/parts.js"
    "ui/runs-table.js"
    "ui/silence.js" "ui/status.js"
    "ui/switches.js"
    "ui/task-actions.js"
    "ui/task-trouble.js"
    "ui/timeline.js"
    "ui/toast.js"
    "ui/trouble-actions.js"
    "ui/trouble.js"
};

/// One for each of `FILES`.
static ETAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let etag = |bytes| format!("\"{}\"", hex::encode(&Sha256::digest(bytes)[..12]));
    FILES.iter().map(|(_, bytes)| etag(bytes)).collect()
});

/// Serves the page at `/` and its files under `/assets/`.
pub(crate) fn router() -> Router {
    let asset = async |Path(name): Path<String>, headers: HeaderMap| match name.as_str() {
        // Its relative links hold only at the root.
        INDEX => StatusCode::NOT_FOUND.into_response(),
        name => serve(name, &headers),
    };
    Router::new()
        .route("/", get(async |headers: HeaderMap| serve(INDEX, &headers)))
        .route("/assets/{*name}", get(asset))
}

fn serve(name: &str, request: &HeaderMap) -> Response {
    let Some(index) = FILES.iter().position(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let etag = ETAGS[index].as_str();
    // The names carry no version, so a browser must ask each time, or it would mix two releases.
    let caching = [(header::ETAG, etag), (header::CACHE_CONTROL, "no-cache")];
    // A proxy that compresses may have made the tag weak, and a client may send several.
    let is_cached = (request.get_all(header::IF_NONE_MATCH).iter())
        .any(|tags| tags.to_str().is_ok_and(|tags| tags.contains(etag)));
    if is_cached {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    let content_type = [(header::CONTENT_TYPE, content_type(name))];
    (caching, content_type, FILES[index].1).into_response()
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::path::Path;

    use axum::body::Body;
    use http::Request;
    use tower::ServiceExt;

    use super::*;

    async fn fetch(path: &str, etag: Option<&str>) -> Response {
        let mut request = Request::get(path);
        if let Some(etag) = etag {
            request = request.header(header::IF_NONE_MATCH, etag);
        }
        let request = request.body(Body::empty()).unwrap();
        router().oneshot(request).await.unwrap()
    }

    fn files_under(folder: &Path, prefix: &str) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for entry in folder.read_dir().unwrap().map(Result::unwrap) {
            let name = format!("{prefix}{}", entry.file_name().display());
            if entry.path().is_dir() {
                names.extend(files_under(&entry.path(), &format!("{name}/")));
            } else {
                names.insert(name);
            }
        }
        names
    }

    #[test]
    fn every_file_in_the_folder_is_embedded_with_a_type() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
        let embedded: BTreeSet<_> = FILES.iter().map(|(name, _)| name.to_string()).collect();
        assert_eq!(embedded, files_under(&folder, ""));
        for name in embedded {
            assert_ne!(content_type(&name), "application/octet-stream", "{name}");
        }
    }

    #[tokio::test]
    async fn a_cached_file_is_not_sent_again() {
        let first = fetch("/", None).await;
        assert_eq!(first.status(), StatusCode::OK);
        let etag = first.headers()[header::ETAG].to_str().unwrap();
        for sent in [etag.to_owned(), format!("\"other\", W/{etag}")] {
            let again = fetch("/", Some(&sent)).await;
            assert_eq!(again.status(), StatusCode::NOT_MODIFIED);
        }
        assert_eq!(fetch("/", Some("\"other\"")).await.status(), StatusCode::OK);
    }

    #[tokio::test]
    async fn only_listed_files_are_served() {
        for path in [
            "/assets/none.js",
            "/assets/../Cargo.toml",
            "/assets/index.html",
        ] {
            assert_eq!(fetch(path, None).await.status(), StatusCode::NOT_FOUND);
        }
    }
}
