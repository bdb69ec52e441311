//! What runs have written.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use tickonce::{OutputPart, RunId};
use utoipa::{IntoParams, ToSchema};

use super::input::{Path, Query, bad_parameter, given};
use super::runs::{missing, parse};
use crate::Error;
use crate::app::App;
use crate::error::Result;
use crate::guard::Viewer;

const TEXT: &str = "text/plain; charset=utf-8";
const FOUND_LINES: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Part {
    /// Only the next part, of up to 4 MiB, from this position on: 0, or the `Tickonce-Next` of the part before.
    #[param(value_type = Option<u64>)]
    from: Option<String>,
    /// Only a part that begins this many bytes before the present end.
    #[param(value_type = Option<u64>)]
    last: Option<String>,
}

fn bytes(name: &str, parameter: &Option<String>) -> Result<Option<u64>> {
    let wrong = |_| bad_parameter(name, format_args!("`{name}` is a number of bytes"));
    given(parameter).map(str::parse).transpose().map_err(wrong)
}

/// What a run has written so far
///
/// All that is kept, unless a part is asked for. Where bytes are missing, a line says how many.
#[utoipa::path(get, path = "/api/v1/runs/{id}/output", tag = "runs", params(("id" = String, Path), Part),
    responses((status = 200, description = "The bytes as they were written. Only a part has the headers", body = String, headers(
        ("Tickonce-Start" = u64, description = "The part's position"),
        ("Tickonce-Next" = u64, description = "The position from which to read on"),
        ("Tickonce-More" = String, description = "`now`, `later` while the run may write more, or `never`")))))]
pub(super) async fn get_output(
    _: Viewer,
    State(app): State<App>,
    Path(id): Path,
    Query(part): Query<Part>,
) -> Result<Response> {
    let run = parse(&id)?;
    let (from, last) = (bytes("from", &part.from)?, bytes("last", &part.last)?);
    let part = match (from, last) {
        (Some(_), Some(_)) => return Err(bad_parameter("last", "give either `from` or `last`")),
        (_, Some(last)) => app.client.end_of_output(run, last).await?,
        _ => app.client.output_from(run, from.unwrap_or(0)).await?,
    };
    let part = part.ok_or_else(|| missing(&id))?;
    if from.or(last).is_none() {
        return Ok(([(CONTENT_TYPE, TEXT)], whole(app, run, part)).into_response());
    }
    let more = match (part.has_more(), part.is_last()) {
        (true, _) => "now",
        (_, false) => "later",
        _ => "never",
    };
    let headers = [
        ("tickonce-start", part.start().to_string()),
        ("tickonce-next", part.end().to_string()),
        ("tickonce-more", more.into()),
    ];
    Ok(([(CONTENT_TYPE, TEXT)], headers, part.bytes().to_vec()).into_response())
}

/// Each further part takes a turn of its own, so that a slow reader holds nobody up. A failure cuts the answer off.
fn whole(app: App, run: RunId, first: OutputPart) -> Body {
    let next = |part: &OutputPart| part.has_more().then(|| part.end());
    let rest = stream::try_unfold((app, next(&first)), move |(app, position)| async move {
        let Some(position) = position else {
            return Ok(None);
        };
        let _turn = app.work.enter().await?;
        let part = app.client.output_from(run, position).await?;
        let part = part.ok_or_else(|| missing(&run.to_string()))?;
        Ok::<_, Error>(Some((part.bytes().to_vec(), (app, next(&part)))))
    });
    Body::from_stream(stream::iter([Ok(first.bytes().to_vec())]).chain(rest))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    /// The text that a line holds, in either letter case.
    search: String,
}

#[derive(Serialize, ToSchema)]
struct Line {
    /// From 1, among the lines that are kept.
    number: u64,
    /// Of a long line, only what is around the first find.
    text: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct FoundLines {
    /// The first 1,000.
    items: Vec<Line>,
    /// More lines hold the text.
    more: bool,
    /// How many bytes could not be searched, since they were not kept.
    left_out: u64,
}

/// Search what a run has written
#[utoipa::path(get, path = "/api/v1/runs/{id}/lines", tag = "runs", params(("id" = String, Path), Wanted),
    responses((status = 200, description = "In their order", body = FoundLines)))]
pub(super) async fn search_output(
    _: Viewer,
    State(app): State<App>,
    Path(id): Path,
    Query(wanted): Query<Wanted>,
) -> Result<Json<FoundLines>> {
    let found = app
        .client
        .search_output(parse(&id)?, &wanted.search, FOUND_LINES + 1);
    let found = found.await?.ok_or_else(|| missing(&id))?;
    let lines = found.lines().iter().take(FOUND_LINES).map(|line| Line {
        number: line.number(),
        text: line.text().into(),
    });
    Ok(Json(FoundLines {
        items: lines.collect(),
        more: found.lines().len() > FOUND_LINES,
        left_out: found.left_out(),
    }))
}
