//! The cluster's key, and the credentials that it seals. Pure but for chance.
//!
//! The seal only shows that a credential was once given out here, so that made-up
//! ones cost the store nothing. What lets its holder in is its hash in the store.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Lets scanners for leaked secrets know one.
const PREFIX: &str = "tko_";
pub(super) const ID_BYTES: usize = 8;
const SECRET_BYTES: usize = 24;
const SEAL_BYTES: usize = 8;

pub(crate) fn random<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).expect("the system has no source of randomness");
    hex::encode(bytes)
}

/// Enough for a secret that was drawn at random; a password needs more.
pub(crate) fn hash(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

pub(super) fn same(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}

/// What may be stored of a token, a session or a setup code.
#[derive(Clone)]
pub(crate) struct Credential {
    /// Of the token, or of the session's owner. No secret.
    pub(super) id: String,
    pub(crate) hash: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Key {
    key: String,
}

impl Key {
    pub(super) fn new() -> Self {
        Self {
            key: random::<32>(),
        }
    }

    /// The start of an HMAC-SHA256, in hex. Every token that was ever given out depends on it.
    pub(crate) fn digest<const BYTES: usize>(&self, purpose: &str, text: &str) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(self.key.as_bytes());
        let mac = mac.expect("HMAC takes a key of any length");
        let digest = mac.chain_update(format!("{purpose}\0{text}")).finalize();
        hex::encode(&digest.into_bytes()[..BYTES])
    }

    /// A number that nobody without the key can make another `text` give.
    pub(crate) fn number(&self, purpose: &str, text: &str) -> u64 {
        u64::from_str_radix(&self.digest::<8>(purpose, text), 16).expect("it is hex")
    }

    /// Text that its holder can keep and send back, but cannot change.
    pub(crate) fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        let body = BASE64_URL_SAFE_NO_PAD
            .encode(serde_json::to_vec(value).expect("its maps have text keys"));
        format!("{body}.{}", self.digest::<16>(purpose, &body))
    }

    pub(crate) fn unseal<T: DeserializeOwned>(&self, purpose: &str, text: &str) -> Option<T> {
        let (body, _) = text
            .split_once('.')
            .filter(|(body, seal)| same(seal, &self.digest::<16>(purpose, body)))?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(body).ok()?).ok()
    }

    /// The text for its holder, and what is kept of it.
    pub(super) fn issue(&self, id: &str) -> (String, Credential) {
        let body = format!("{id}{}", random::<SECRET_BYTES>());
        let text = format!("{PREFIX}{body}{}", self.digest::<SEAL_BYTES>("seal", &body));
        let (id, hash) = (id.to_owned(), hash(&text));
        (text, Credential { id, hash })
    }

    pub(crate) fn open(&self, text: &str) -> Option<Credential> {
        let sealed = text.strip_prefix(PREFIX)?;
        let (body, seal) = sealed.split_at_checked(2 * (ID_BYTES + SECRET_BYTES))?;
        let id = body.get(..2 * ID_BYTES)?.to_owned();
        let hash = hash(text);
        same(seal, &self.digest::<SEAL_BYTES>("seal", body)).then_some(Credential { id, hash })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected value comes from Python's `hmac`.
    #[test]
    fn the_digest_is_hmac_sha256() {
        let key = Key { key: "00ff".into() };
        assert_eq!(key.digest::<12>("seal", "text"), "288e59aac6f624ea359c8b0e");
    }

    #[test]
    fn only_the_very_text_opens_and_only_with_its_own_key() {
        let (key, id) = (Key::new(), random::<ID_BYTES>());
        let (text, kept) = key.issue(&id);
        let opened = key.open(&text).unwrap();
        assert_eq!((opened.id, opened.hash), (id, kept.hash));
        assert!(Key::new().open(&text).is_none());
        for at in 0..text.len() {
            assert!(key.open(&text[..at]).is_none());
            let changed = format!("{}é{}", &text[..at], &text[at + 1..]);
            assert!(key.open(&changed).is_none());
        }
    }
}
