//! The parts of a store's URL. URL crates do not take several hosts.
//!
//! No error here quotes the URL: any part of a malformed one may be a password.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

pub(super) const ESCAPE: &str = "in a password, write / ? # @ as %2F %3F %23 %40";

/// `scheme://[[user][:password]@]host[:port][,host[:port]…][/path][?key=value&…]`, decoded.
pub(super) struct Address {
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    /// At least one. An IPv6 address keeps its brackets.
    pub(super) hosts: Vec<(String, u16)>,
    /// Without slashes at its ends.
    pub(super) path: String,
    pub(super) params: Params,
}

impl Address {
    pub(super) fn parse(url: &str, default_port: u16) -> Result<Self> {
        let (url, params) = Params::split(url)?;
        let rest = url.split_once("://").map_or("", |(_, rest)| rest);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (account, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = account.split_once(':').unwrap_or((account, ""));
        let host = |text: &str| {
            let (host, port) = match text.rsplit_once(':') {
                Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
                _ => (text, default_port),
            };
            (!host.is_empty() && !path.contains('@')).then(|| (host.to_owned(), port))
        };
        let hosts = hosts
            .split(',')
            .map(str::trim)
            .map(host)
            .collect::<Option<_>>();
        let optional = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
        Ok(Self {
            user: optional(user)?,
            password: optional(password)?,
            hosts: hosts.ok_or_else(|| {
                Error::invalid(format_args!(
                    "expected HOST or HOST:PORT, with commas between several; {ESCAPE}"
                ))
            })?,
            path: decode(path.trim_matches('/'))?,
            params,
        })
    }
}

/// A URL's parameters. A backend takes those it knows, then calls `finish`.
pub(super) struct Params {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Params {
    /// The URL without its parameters, and those.
    pub(super) fn split(url: &str) -> Result<(&str, Self)> {
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let pairs = query.split_terminator('&').map(|pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            Ok((key.to_ascii_lowercase(), decode(value)?))
        });
        let (given, known) = (pairs.collect::<Result<_>>()?, Vec::new());
        Ok((url, Self { given, known }))
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<String> {
        self.known.push(key);
        self.given.remove(key)
    }

    /// Like `take`, for a parameter that is not worth suggesting.
    pub(super) fn take_unlisted(&mut self, key: &str) -> Option<String> {
        self.given.remove(key)
    }

    /// Those that are written `name[KEY]`, with their whole keys.
    pub(super) fn take_indexed(&mut self, name: &str) -> Vec<(String, String)> {
        let start = format!("{name}[");
        let is_one = |key: &String, _: &mut String| key.starts_with(&start) && key.ends_with(']');
        self.given.extract_if(.., is_one).collect()
    }

    /// Refuses what is left: a mistyped `sslmode` must not mean no TLS.
    pub(super) fn finish(self) -> Result<()> {
        if self.given.is_empty() {
            return Ok(());
        }
        Err(Error::invalid(format_args!(
            "the URL has a parameter other than {}; {ESCAPE}",
            self.known.join(", ")
        )))
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    let decoded = decoded.map_err(|_| Error::invalid("a %-escape in the URL is not UTF-8"))?;
    Ok(decoded.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read_and_decoded() {
        let url = "etcd://me:p%2F@ss@a:1,[::1], [::2]:3/app/?CA=%2Fa+b";
        let mut address = Address::parse(url, 9).unwrap();
        assert_eq!(
            (address.user.unwrap(), address.password.unwrap()),
            ("me".into(), "p/@ss".into())
        );
        assert_eq!(
            address.hosts,
            [("a".into(), 1), ("[::1]".into(), 9), ("[::2]".into(), 3)]
        );
        assert_eq!(
            (address.path, address.params.take("ca").unwrap()),
            ("app".into(), "/a+b".into())
        );
        address.params.finish().unwrap();
    }

    #[test]
    fn a_malformed_url_is_refused_without_being_quoted() {
        for url in [
            "x://u:s3/cret@h",
            "x://u:1/s3cret@h",
            "x://u:1?s3cret@h",
            "x://u:s3cret",
            "x://",
            "x://a,,b",
        ] {
            let error = Address::parse(url, 9).and_then(|address| address.params.finish());
            assert!(!error.unwrap_err().to_string().contains("s3"), "{url}");
        }
    }
}
