//! Names with `*`, which stands for any text.

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = (name.strip_prefix(start)).and_then(|name| name.strip_suffix(end));
    let mut parts = middle.split('*');
    inner
        .and_then(|inner| parts.try_fold(inner, |left, part| Some(left.split_once(part)?.1)))
        .is_some()
}
