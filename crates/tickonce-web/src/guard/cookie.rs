//! The session's cookie.

use axum_extra::extract::cookie::{Cookie, CookieJar};
use http::HeaderMap;
use http::header::{FORWARDED, HeaderName, ORIGIN, SET_COOKIE};

use crate::access::{Key, SESSION_LIFE};

pub(crate) type SetCookie = [(HeaderName, String); 1];

/// Browsers do not keep ports apart, so each cluster has a name of its own.
fn name(key: &Key) -> String {
    format!("tickonce-{}", key.digest::<4>("cookie", ""))
}

pub(crate) fn read(key: &Key, headers: &HeaderMap) -> Option<String> {
    let jar = CookieJar::from_headers(headers);
    jar.get(&name(key)).map(Cookie::value).map(str::to_owned)
}

/// `None` deletes it. Only for answers to `api/v1/NAME`: with no `Path`, a browser scopes
/// the cookie to that folder as the browser sees it, whatever prefix a proxy has cut off.
pub(crate) fn write(key: &Key, headers: &HeaderMap, session: Option<&str>) -> SetCookie {
    let cookie = format!(
        "{}={}; Max-Age={}; HttpOnly; SameSite=Strict{}",
        name(key),
        session.unwrap_or_default(),
        session.map_or(0, |_| SESSION_LIFE.as_secs()),
        if came_by_tls(headers) { "; Secure" } else { "" }
    );
    [(SET_COOKIE, cookie)]
}

/// These need no trust: one who forges them only narrows their own cookie.
fn came_by_tls(headers: &HeaderMap) -> bool {
    let text = |name: &str| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.unwrap_or_default().to_ascii_lowercase()
    };
    text(ORIGIN.as_str()).starts_with("https://")
        || text("x-forwarded-proto").starts_with("https")
        || text(FORWARDED.as_str()).contains("proto=https")
}
