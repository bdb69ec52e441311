//! The access tokens, which exist only in this node's environment and memory.

use std::collections::BTreeMap;

use subtle::ConstantTimeEq;
use tickonce_core::secrets::Secrets;
use tickonce_file::work::xxl_job::Settings;

use crate::variables;

pub(super) struct Token(String);

pub(super) struct Tokens {
    common: Token,
    of_apps: BTreeMap<String, Token>,
    secrets: Secrets,
}

impl Token {
    fn read(variable: &str) -> Result<Self, String> {
        let fault = match variables::read_secret(variable) {
            Ok(token) if token.trim().bytes().all(|c| matches!(c, b' '..=b'~')) => {
                return Ok(Self(token.trim().to_owned()));
            }
            Ok(_) => format!("the variable {variable} holds more than printable ASCII"),
            Err(fault) => fault,
        };
        Err(format!(
            "[xxl_job]: {fault}; set it to the executors' access token"
        ))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    pub(super) fn is(&self, given: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(given).into()
    }
}

impl Tokens {
    pub(super) fn read(settings: &Settings) -> Result<Self, String> {
        let mut of_apps = BTreeMap::new();
        for (name, app) in &settings.apps {
            if let Some(variable) = &app.token {
                of_apps.insert(name.clone(), Token::read(variable)?);
            }
        }
        let common = Token::read(&settings.token)?;
        let mut secrets = Secrets::default();
        for token in of_apps.values().chain([&common]) {
            secrets.add(token.reveal());
        }
        Ok(Self {
            common,
            of_apps,
            secrets,
        })
    }

    /// An executor's words, fit to be stored.
    pub(super) fn hide(&self, text: &str) -> String {
        self.secrets.hide(text)
    }

    pub(super) fn of(&self, app: &str) -> &Token {
        self.of_apps.get(app).unwrap_or(&self.common)
    }

    /// Whether it is the token of any app. All are compared, so the time tells nothing.
    pub(super) fn know(&self, given: &[u8]) -> bool {
        let any = |known, token: &Token| known | token.is(given);
        self.of_apps.values().fold(self.common.is(given), any)
    }
}
