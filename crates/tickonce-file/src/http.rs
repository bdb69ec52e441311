//! A job's `http`.

use tickonce_core::keys::{self, Fault, Fields, Value};

use crate::work::http::{self as spec, Http, Spec};
use crate::work::variables::expand;
use crate::work::{choices_of, keys_of};

pub(super) fn read(job: &mut Fields<'_, '_>) -> Option<Spec> {
    let (payload_key, payload) = job.json("payload").unwrap_or_default();
    let known = keys::names(keys_of("http"));
    let mut fields = job.table("http", &known, r#"{ url = "https://example.org/path" }"#)?;
    if !fields.is_meant("url") {
        fields.refuse_table(Fault::new("incomplete", "it needs a `url`"));
    }
    let url = fields.get("url", url);
    let method = fields.get("method", |value| value.one_of(choices_of("http", "method")));
    let unreadable = method.is_none() && fields.is_meant("method");
    let headers = fields.get("headers", |headers| headers.entries(header));
    let body =
        fields.get("body", |body| {
            let text = body.text();
            template(text.map_err(|cause| {
                format!("{cause}; to send it as JSON, make it the job's `payload`")
            })?)
        });
    let timeout = fields.get("timeout", |value| match value.duration()?.as_millis() {
        0 => Err("it must be at least 1 ms".into()),
        milliseconds => Ok(crate::time::duration(milliseconds)),
    });
    fields.refuse_empty("success", "list a status, or remove it for any 2xx");
    let success = fields.list("success", status);
    let ca = fields.get("ca", |value| ca(value, url.as_deref()));
    let http = Http {
        url: url?,
        method: method.map(str::to_owned),
        headers: headers.unwrap_or_default(),
        body,
        timeout,
        success,
        ca,
    };
    if fields.is_meant("body") {
        job.refuse(
            payload_key,
            Fault::new(
                "payload_unsent",
                "it has no effect, since `body` is sent instead; keep one",
            ),
        );
    } else if !unreadable && !spec::takes_body(&http.method().ok()?) {
        job.refuse(
            payload_key,
            Fault::new("payload_unsent", "it is sent only with POST, PUT and PATCH; give `http` such a `method`, or remove it"),
        );
    }
    Some(Spec { http, payload })
}

/// The variables themselves are not looked at: they are the running node's.
fn template(text: &str) -> Result<String, String> {
    expand(text, |_| Ok(String::new())).map(|_| text.to_owned())
}

fn url(value: &Value) -> Result<String, String> {
    let text = template(value.text()?.trim())?;
    match text.split_once("${") {
        None => spec::url(&text).map(drop)?,
        // Only the scheme can be judged before the variables are known.
        Some((start, _)) if start.contains('/') => {
            let scheme = start.split_once("://").map_or("", |(scheme, _)| scheme);
            spec::url(&format!("{scheme}://host")).map(drop)?;
        }
        Some(_) => {}
    }
    Ok(text)
}

fn ca(value: &Value, url: Option<&str>) -> Result<String, String> {
    let path = value.text()?.trim();
    let scheme = url.and_then(|url| url.split_once(':'));
    if path.is_empty() || path.contains("-----BEGIN") {
        Err("it must be the path of a PEM file, such as \"/etc/ssl/ca.pem\"".into())
    } else if scheme.is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("http")) {
        Err(spec::CA_NEEDS_TLS.into())
    } else {
        template(path)
    }
}

fn header(name: &str, value: &Value) -> Result<String, String> {
    spec::header_name(name)?;
    spec::header_value(value.text()?)?;
    template(value.text()?)
}

fn status(value: &Value) -> Result<String, String> {
    let text = value.text()?.trim().to_ascii_lowercase();
    match text.as_bytes() {
        [b'1'..=b'5', b'x', b'x'] | [b'1'..=b'5', b'0'..=b'9', b'0'..=b'9'] => Ok(text),
        _ => Err(format!(
            "{text:?} is not a status; write one such as 200, or a class such as \"2xx\""
        )),
    }
}
