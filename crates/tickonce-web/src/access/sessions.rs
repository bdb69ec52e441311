//! From a credential to a caller, and browsers' sessions.
//!
//! A session holds no role. It names its owner, a user or a token, and is worth
//! what that owner is worth now.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::{Credential, ID_BYTES, hash, same};
use super::users::Account;
use super::{Access, Identity, Role, Token, folded};
use crate::error::Result;

/// Who signed in during the week is not asked for a password in the night.
pub(crate) const SESSION_LIFE: Duration = Duration::from_secs(7 * 86_400);
/// Of one owner. One more ends the oldest.
const MOST_SESSIONS: usize = 20;

/// A credential that looks right, before the store has been asked.
pub(crate) enum Claim {
    Known(Caller),
    Token(Credential),
    Session(Credential),
}

#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// `None` if the host vouches for them.
    owner: Option<Owner>,
    session: Option<Credential>,
    /// Whose token they use, if they use one.
    pub(super) token_owner: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Owner {
    User { id: String, stamp: String },
    Token { id: String },
    AdminToken,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    hash: String,
    owner: Owner,
    expires: Timestamp,
}

impl Caller {
    fn new(name: String, role: Role, owner: Option<Owner>) -> Self {
        Self {
            name,
            role,
            owner,
            session: None,
            token_owner: None,
        }
    }

    pub(crate) fn vouched(identity: Identity) -> Self {
        Self::new(identity.name, identity.role, None)
    }

    fn admin_token() -> Self {
        Self::new("(admin token)".into(), Role::Admin, Some(Owner::AdminToken))
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity::new(&self.name, self.role)
    }

    /// Whether they are a user who has since been removed, or given another password or role.
    pub(super) fn is_outdated(&self, accounts: &[Account]) -> bool {
        let is_same = |user: Self| (&user.owner, user.role) == (&self.owner, self.role);
        let mut users = accounts.iter().cloned().map(Self::from);
        matches!(self.owner, Some(Owner::User { .. })) && !users.any(is_same)
    }

    pub(crate) fn is_user(&self, name: &str) -> bool {
        matches!(self.owner, Some(Owner::User { .. })) && folded(&self.name) == folded(name)
    }
}

impl From<Account> for Caller {
    fn from(
        Account {
            id, stamp, user, ..
        }: Account,
    ) -> Self {
        let owner = Owner::User { id, stamp };
        Self::new(user.name().into(), user.role(), Some(owner))
    }
}

impl From<Token> for Caller {
    fn from(token: Token) -> Self {
        let id = token.id().into();
        let name = format!("token:{}", token.name());
        Self {
            token_owner: Some(token.owner().into()),
            ..Self::new(name, token.role(), Some(Owner::Token { id }))
        }
    }
}

fn sessions_of(owner_id: &str) -> String {
    format!("sessions/{owner_id}")
}

impl Access {
    pub(crate) async fn claim_token(&self, text: &str) -> Result<Option<Claim>> {
        if (self.admin_token.as_ref()).is_some_and(|admin| same(&admin.hash, &hash(text))) {
            return Ok(Some(Claim::Known(Caller::admin_token())));
        }
        Ok(self.key().await?.open(text).map(Claim::Token))
    }

    pub(crate) async fn confirm(&self, claim: Claim) -> Result<Option<Caller>> {
        match claim {
            Claim::Known(caller) => Ok(Some(caller)),
            Claim::Token(shown) => {
                let stored = self.token(&shown.id).await?;
                let stored = stored.filter(|stored| same(&stored.hash, &shown.hash));
                Ok(stored.map(|stored| stored.token.into()))
            }
            Claim::Session(shown) => self.confirm_session(shown).await,
        }
    }

    /// Fails if the caller's user or token has been removed or changed since they were confirmed.
    pub(super) async fn confirm_again(&self, caller: &Caller) -> Result<()> {
        let holds = match &caller.owner {
            Some(Owner::Token { id }) => self.token(id).await?.is_some(),
            _ => !caller.is_outdated(&self.accounts().await?),
        };
        holds
            .then_some(())
            .ok_or_else(crate::guard::unauthenticated)
    }

    async fn confirm_session(&self, shown: Credential) -> Result<Option<Caller>> {
        let sessions: Option<Vec<Session>> = self.read(&sessions_of(&shown.id)).await?;
        let holds = |one: &Session| same(&one.hash, &shown.hash) && Timestamp::now() < one.expires;
        let Some(Session { owner, .. }) = sessions.into_iter().flatten().find(holds) else {
            return Ok(None);
        };
        let caller = match &owner {
            Owner::User { .. } => (self.accounts().await?.into_iter().map(Caller::from))
                .find(|user| user.owner.as_ref() == Some(&owner)),
            Owner::Token { id } => self.token(id).await?.map(|stored| stored.token.into()),
            Owner::AdminToken => {
                (self.owner_id(&owner).await? == Some(shown.id.clone())).then(Caller::admin_token)
            }
        };
        let session = Some(shown);
        Ok(caller.map(|caller| Caller { session, ..caller }))
    }

    /// The admin token's follows from its text, so its sessions hold only where it does.
    async fn owner_id(&self, owner: &Owner) -> Result<Option<String>> {
        Ok(match (owner, &self.admin_token) {
            (Owner::User { id, .. } | Owner::Token { id }, _) => Some(id.clone()),
            (Owner::AdminToken, Some(token)) => {
                Some((self.key().await?).digest::<ID_BYTES>("admin", &token.hash))
            }
            (Owner::AdminToken, None) => None,
        })
    }

    /// The cookie's value; `None` for a caller whom the host signs in.
    pub(crate) async fn open_session(&self, caller: &Caller) -> Result<Option<String>> {
        let Some(owner) = &caller.owner else {
            return Ok(None);
        };
        let Some(id) = self.owner_id(owner).await? else {
            return Ok(None);
        };
        let ((text, kept), now) = (self.key().await?.issue(&id), Timestamp::now());
        let add = |sessions: &mut Vec<Session>| {
            sessions.drain(..sessions.len().saturating_sub(MOST_SESSIONS - 1));
            sessions.push(Session {
                hash: kept.hash.clone(),
                owner: owner.clone(),
                expires: now + SESSION_LIFE,
            });
        };
        self.change_sessions(&id, add).await?;
        let name = &caller.name;
        (self.audit.record(name, "session.open", name, Vec::new())).await;
        Ok(Some(text))
    }

    pub(crate) async fn close_session(&self, caller: &Caller) -> Result<()> {
        let Some(ours) = &caller.session else {
            return Ok(());
        };
        let close = |sessions: &mut Vec<Session>| sessions.retain(|one| one.hash != ours.hash);
        self.change_sessions(&ours.id, close).await?;
        let name = &caller.name;
        (self.audit.record(name, "session.close", name, Vec::new())).await;
        Ok(())
    }

    pub(super) async fn keep_session(&self, caller: &Caller, account: &Account) -> Result<()> {
        let Some(ours) = caller.session.as_ref().filter(|ours| ours.id == account.id) else {
            return Ok(());
        };
        let restamp = |sessions: &mut Vec<Session>| {
            for session in sessions.iter_mut().filter(|one| one.hash == ours.hash) {
                let (id, stamp) = (account.id.clone(), account.stamp.clone());
                session.owner = Owner::User { id, stamp };
            }
        };
        self.change_sessions(&ours.id, restamp).await
    }

    async fn change_sessions(&self, id: &str, change: impl Fn(&mut Vec<Session>)) -> Result<()> {
        let change = |sessions: &mut Vec<Session>| {
            change(sessions);
            Ok(())
        };
        (self.change(&sessions_of(id), Some(SESSION_LIFE), change)).await
    }
}
