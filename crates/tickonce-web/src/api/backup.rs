//! Downloading a backup.

use axum::body::Body;
use axum::extract::State;
use axum::response::IntoResponse;
use futures_util::stream;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

use crate::Error;
use crate::app::App;
use crate::error::Result;
use crate::guard::Admin;
use crate::policy::judge_backup;

/// Download a backup of the namespace (admin)
///
/// It has every secret that the store has, so it needs `--allow-commands`. A failure cuts the answer off.
#[utoipa::path(get, path = "/api/v1/backup", tag = "cluster",
    responses((status = 200, description = "The file that `tickonce restore` takes", body = Vec<u8>, content_type = "application/gzip")))]
pub(super) async fn get_backup(caller: Admin, State(app): State<App>) -> Result<impl IntoResponse> {
    judge_backup(app.allow_commands)?;
    let (backup, now) = (app.client.backup().await?, app.client.now().await?);
    let name = format!("tickonce-{}.backup.gz", now.strftime("%Y%m%d-%H%M%S"));
    app.record(&caller, "backup.download", &name, Vec::new())
        .await;
    // Each page takes a turn of its own, so that a slow reader holds nobody up.
    let file = stream::try_unfold((app, backup), async |(app, mut backup)| {
        let _turn = app.work.enter().await?;
        let bytes = backup
            .next()
            .await
            .inspect_err(|error| tracing::warn!("a backup is cut off: {error}"))?;
        Ok::<_, Error>(bytes.map(|bytes| (bytes, (app, backup))))
    });
    let headers = [
        (CONTENT_TYPE, "application/gzip".into()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ];
    Ok((headers, Body::from_stream(file)))
}
