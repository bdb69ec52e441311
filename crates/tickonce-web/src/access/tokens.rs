//! Tokens, for programs.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::{ID_BYTES, hash, random};
use super::{Access, Caller, Role, User, check_name};
use crate::audit::Change;
use crate::error::{Code, Error, Problem, Result};

/// They fit in one page of documents.
const MOST_TOKENS: usize = 500;
const SHORTEST_ADMIN_TOKEN: usize = 16;
const LIFE: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(36_500 * 86_400);

/// A token that the host chooses, for [`Dashboard::admin_token`](crate::Dashboard::admin_token).
///
/// It is parsed from at least 16 visible ASCII characters. Draw them at random, as
/// `openssl rand -hex 32` does: guesses at a token are not counted.
#[derive(Clone)]
pub struct AdminToken {
    pub(super) hash: String,
}

impl FromStr for AdminToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.len() >= SHORTEST_ADMIN_TOKEN && text.bytes().all(|c| c.is_ascii_graphic()) {
            return Ok(Self { hash: hash(text) });
        }
        let message = format_args!(
            "an admin token has at least {SHORTEST_ADMIN_TOKEN} ASCII characters and no spaces; make one with `openssl rand -hex 32`"
        );
        Err(Problem::new(Code::Invalid, message).into())
    }
}

impl fmt::Debug for AdminToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AdminToken").finish_non_exhaustive()
    }
}

/// What is known of a token, which is all but its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    id: String,
    name: String,
    role: Role,
    created: Timestamp,
    created_by: String,
    /// If it was made with another token: whose that was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
    expires: Option<Timestamp>,
}

impl Token {
    /// What it is [removed](Access::remove_token) by.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What it is for. Two may share a name, as while one replaces the other.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What its holder may do.
    pub fn role(&self) -> Role {
        self.role
    }

    /// When it was made.
    pub fn created(&self) -> Timestamp {
        self.created
    }

    /// Who made it.
    pub fn created_by(&self) -> &str {
        &self.created_by
    }

    /// The user with whom it is [removed](Access::remove_user): who made it, or made the token that did.
    pub fn owner(&self) -> &str {
        self.owner.as_ref().unwrap_or(&self.created_by)
    }

    /// When it stops working, by the store's clock.
    pub fn expires(&self) -> Option<Timestamp> {
        self.expires
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    pub(super) hash: String,
    #[serde(flatten)]
    pub(super) token: Token,
}

impl Access {
    /// The tokens that have not expired, oldest first.
    pub async fn tokens(&self) -> Result<Vec<Token>, Error> {
        let stored = self
            .documents
            .list::<Stored>("token/", None, 2 * MOST_TOKENS);
        let stored = stored.await?.into_iter();
        let mut tokens: Vec<Token> = stored.map(|one| one.into_value().token).collect();
        tokens.sort_by_key(Token::created);
        Ok(tokens)
    }

    /// Makes a token, and gives its secret, which cannot be had again.
    pub async fn add_token(
        &self,
        name: &str,
        role: Role,
        expires_in: Option<Duration>,
    ) -> Result<(Token, String), Error> {
        self.add_token_of(None, name, role, expires_in).await
    }

    pub(crate) async fn add_token_for(
        &self,
        caller: &Caller,
        name: &str,
        role: Role,
        expires_in: Option<Duration>,
    ) -> Result<(Token, String), Error> {
        let owner = caller.token_owner.clone();
        let access = self.acting_as(&caller.name);
        let (token, secret) = access.add_token_of(owner, name, role, expires_in).await?;
        // Whoever has removed the caller meanwhile may have looked for their tokens before this one was stored.
        if let Err(refusal) = self.confirm_again(caller).await {
            access.remove_token(&token.id).await?;
            return Err(refusal.into());
        }
        Ok((token, secret))
    }

    async fn add_token_of(
        &self,
        owner: Option<String>,
        name: &str,
        role: Role,
        expires_in: Option<Duration>,
    ) -> Result<(Token, String), Error> {
        let name = check_name(name)?.to_owned();
        if expires_in.is_some_and(|life| !LIFE.contains(&life)) {
            let message = "a token lasts between a second and 100 years";
            return Err(Problem::invalid("expires_in", message)
                .because("bad_expires_in")
                .into());
        }
        if self.tokens().await?.len() >= MOST_TOKENS {
            let message = format!("there are {MOST_TOKENS} tokens already; remove one first");
            return Err(Problem::new(Code::Conflict, message).into());
        }
        let (secret, kept) = self.key().await?.issue(&random::<ID_BYTES>());
        let (key, created) = (format!("token/{}", kept.id), self.client.now().await?);
        let token = Token {
            id: kept.id,
            name,
            role,
            created,
            created_by: self.actor.clone(),
            owner,
            expires: expires_in.and_then(|life| created.checked_add(life).ok()),
        };
        let hash = kept.hash;
        let stored = Stored { hash, token };
        self.documents.put(&key, &stored, expires_in).await?;
        let token = stored.token;
        let changes = vec![
            Change::new("id", (), &token.id),
            Change::new("role", (), role),
        ];
        self.record("token.add", &token.name, changes).await;
        Ok((token, secret))
    }

    /// Revokes a token, and the sessions that were opened with it, on every node at once.
    pub async fn remove_token(&self, id: &str) -> Result<(), Error> {
        // Not repeated, since it may be the secret.
        let missing = || Problem::missing("token with that id");
        let Stored { token, .. } = self.token(id).await?.ok_or_else(missing)?;
        self.documents.remove(&format!("token/{id}")).await?;
        let changes = vec![Change::new("id", id, ())];
        self.record("token.remove", &token.name, changes).await;
        Ok(())
    }

    /// Those with more than the role `kept`. Any that an earlier user of this name was allowed to leave behind stay.
    pub(super) async fn remove_tokens_of(
        &self,
        user: &User,
        kept: Option<Role>,
    ) -> Result<(), Error> {
        for token in self.tokens().await? {
            if token.owner() == user.name()
                && token.created >= user.created()
                && !kept.is_some_and(|kept| kept.includes(token.role))
            {
                self.documents
                    .remove(&format!("token/{}", token.id))
                    .await?;
                self.record(
                    "token.remove",
                    &token.name,
                    vec![Change::new("id", &token.id, ())],
                )
                .await;
            }
        }
        Ok(())
    }

    pub(super) async fn token(&self, id: &str) -> Result<Option<Stored>> {
        if id.len() != 2 * ID_BYTES || !id.bytes().all(|c| c.is_ascii_hexdigit()) {
            return Ok(None);
        }
        self.read(&format!("token/{id}")).await
    }
}
