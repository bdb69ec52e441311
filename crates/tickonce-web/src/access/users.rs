//! Users. All are in one document, so that "the first admin" and "the last admin" are
//! each decided by one compare-and-set.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::key::{ID_BYTES, random, same};
use super::{Access, Caller, Role, check_name, folded};
use crate::audit::Change;
use crate::error::{Code, Error, Problem, Result};

const USERS: &str = "users";
/// They fit in one document. More people than this have a sign-in of their own.
const MOST_USERS: usize = 250;
const SETUP_LIFE: Duration = Duration::from_secs(3600);

/// Someone who signs in with a password.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    name: String,
    role: Role,
    created: Timestamp,
}

impl User {
    /// What they sign in with, in any letter case.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What they may do.
    pub fn role(&self) -> Role {
        self.role
    }

    /// When they were added.
    pub fn created(&self) -> Timestamp {
        self.created
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Account {
    /// New for each user, so that a name that is used again inherits no session.
    pub(super) id: String,
    /// New with each password. A session holds only while it has the same.
    pub(super) stamp: String,
    password: String,
    #[serde(flatten)]
    pub(super) user: User,
}

fn has_admin(accounts: &[Account]) -> bool {
    (accounts.iter()).any(|account| account.user.role == Role::Admin)
}

fn position(accounts: &[Account], name: &str) -> Result<usize> {
    let wanted = folded(name);
    let found = (accounts.iter()).position(|account| folded(&account.user.name) == wanted);
    found.ok_or_else(|| Problem::missing(format_args!("user {name:?}")))
}

fn insert(accounts: &mut Vec<Account>, new: &Account) -> Result<()> {
    let name = &new.user.name;
    if position(accounts, name).is_ok() {
        let message = format_args!("there is a user {name:?} already");
        return Err(Problem::new(Code::Conflict, message)
            .at("name")
            .because("taken"));
    }
    if accounts.len() >= MOST_USERS {
        let message = format_args!("there are {MOST_USERS} users already; remove one first");
        return Err(Problem::new(Code::Conflict, message));
    }
    accounts.push(new.clone());
    accounts.sort_by(|a, b| a.user.name.cmp(&b.user.name));
    Ok(())
}

fn check_role(role: Role) -> Result<()> {
    match role {
        Role::Worker => Err(Problem::invalid(
            "role",
            "the role worker is for tokens; a user is viewer, operator or admin",
        )),
        _ => Ok(()),
    }
}

impl Access {
    /// All users, by name.
    pub async fn users(&self) -> Result<Vec<User>, Error> {
        let accounts = self.accounts().await?.into_iter();
        Ok(accounts.map(|account| account.user).collect())
    }

    /// Adds a user, unless the name is taken. A password has 8 to 256 characters.
    pub async fn add_user(&self, name: &str, password: &str, role: Role) -> Result<User, Error> {
        let account = self.new_account(name, password, role).await?;
        (self.change_accounts(|accounts| insert(accounts, &account))).await?;
        self.record_new(&account.user).await;
        Ok(account.user)
    }

    /// Removes a user, ends their sessions and revokes their [tokens](crate::Token::owner). The last admin cannot be removed.
    pub async fn remove_user(&self, name: &str) -> Result<(), Error> {
        let mut accounts = self.accounts().await?;
        let Account { user, .. } = accounts.remove(position(&accounts, name)?);
        // First, so that a failure leaves a user to be removed again. And last, for one that was made meanwhile.
        if user.role != Role::Admin || has_admin(&accounts) {
            self.remove_tokens_of(&user, None).await?;
        }
        self.remove_user_keeping_tokens(name).await?;
        self.remove_tokens_of(&user, None).await
    }

    /// Like [`remove_user`](Self::remove_user), but their tokens go on working.
    pub async fn remove_user_keeping_tokens(&self, name: &str) -> Result<(), Error> {
        let remove = |accounts: &mut Vec<Account>| Ok(accounts.remove(position(accounts, name)?));
        let account = self.change_accounts(remove).await?;
        (self.record("user.remove", &account.user.name, Vec::new())).await;
        Ok(())
    }

    /// Gives a user a new password, ends their sessions and forgets the wrong guesses at the old.
    pub async fn set_password(&self, name: &str, password: &str) -> Result<User, Error> {
        Ok(self.edit_user(None, name, Some(password), None).await?.user)
    }

    /// Gives a user another role, from their next request on, and revokes their tokens of a higher one. The last admin stays one.
    pub async fn set_role(&self, name: &str, role: Role) -> Result<User, Error> {
        Ok(self.edit_user(None, name, None, Some(role)).await?.user)
    }

    /// While no user is an admin, a code with which a browser can add the first, at the
    /// dashboard's `#/setup/CODE`. It holds for an hour, on every node. Keep it out of logs.
    pub async fn setup_code(&self) -> Result<Option<String>, Error> {
        if has_admin(&self.accounts().await?) {
            return Ok(None);
        }
        let (code, kept) = self.key().await?.issue(&random::<ID_BYTES>());
        let key = format!("setup/{}", kept.id);
        (self.documents.put(&key, &kept.hash, Some(SETUP_LIFE))).await?;
        Ok(Some(code))
    }

    pub(crate) async fn set_up(&self, code: &str, name: &str, password: &str) -> Result<Caller> {
        let spent = || {
            let message = "this link has been used or has expired; sign in, or add an admin with `tickonce users add` (in an app, `Access::add_user`)";
            Problem::new(Code::Forbidden, message)
                .at("code")
                .because("link_spent")
        };
        let code = self.key().await?.open(code.trim()).ok_or_else(spent)?;
        let key = format!("setup/{}", code.id);
        let kept = self.read::<String>(&key).await?;
        if !kept.is_some_and(|hash| same(&hash, &code.hash)) {
            return Err(spent());
        }
        let account = self.new_account(name, password, Role::Admin).await?;
        // There is an admin for ever after, which spends this code and every other node's.
        let first = |accounts: &mut Vec<Account>| match has_admin(accounts) {
            true => Err(spent()),
            false => insert(accounts, &account),
        };
        self.change_accounts(first).await?;
        self.acting_as("(setup)").record_new(&account.user).await;
        Ok(account.into())
    }

    /// `None` whether the name or the password is wrong.
    pub(crate) async fn check_password(
        &self,
        name: &str,
        password: &str,
    ) -> Result<Option<Caller>> {
        self.count_attempt(name).await?;
        let mut accounts = self.accounts().await?;
        let account = position(&accounts, name).ok().map(|at| accounts.remove(at));
        let hash = account.as_ref().map(|account| &*account.password);
        if !self.hasher.verify(password, hash).await? {
            // What was typed as an unknown name may well be a password.
            let user = account.as_ref().map(|account| &account.user.name);
            tracing::warn!(user, "a sign-in was refused");
            return Ok(None);
        }
        self.forget_attempts(name).await?;
        Ok(account.map(Caller::from))
    }

    /// Changes both or neither. The session that `caller` is using outlives their old password.
    pub(crate) async fn edit_user_for(
        &self,
        caller: &Caller,
        name: &str,
        password: Option<&str>,
        role: Option<Role>,
    ) -> Result<User> {
        let access = self.acting_as(&caller.name);
        let account = access.edit_user(Some(caller), name, password, role).await?;
        self.keep_session(caller, &account).await?;
        Ok(account.user)
    }

    async fn edit_user(
        &self,
        caller: Option<&Caller>,
        name: &str,
        password: Option<&str>,
        role: Option<Role>,
    ) -> Result<Account> {
        role.map(check_role).transpose()?;
        let sets_role = role.is_some();
        let hash = match password {
            Some(password) => Some(self.hasher.hash(password).await?),
            None => None,
        };
        let edit = |accounts: &mut Vec<Account>| {
            // Hashing takes a while, and an edit that was under way must not undo a lock-out.
            if caller.is_some_and(|caller| caller.is_outdated(accounts)) {
                let message = "your own password or role has just been changed; sign in again";
                return Err(Problem::new(Code::Unauthenticated, message));
            }
            let at = position(accounts, name)?;
            let account = &mut accounts[at];
            let old_role = account.user.role;
            account.user.role = role.unwrap_or(old_role);
            if let Some(hash) = &hash {
                (account.password, account.stamp) = (hash.clone(), random::<ID_BYTES>());
            }
            Ok((account.clone(), old_role))
        };
        let (account, old_role) = self.change_accounts(edit).await?;
        let User { name, role, .. } = &account.user;
        let changes = [
            (*role != old_role).then(|| Change::new("role", old_role, role)),
            (hash.as_ref()).map(|_| Change::new("password", "[hidden]", "[hidden]")),
        ];
        let changes = changes.into_iter().flatten().collect();
        self.record("user.edit", name, changes).await;
        // Not only after a change, so that a failure here is mended by trying again.
        if sets_role {
            self.remove_tokens_of(&account.user, Some(*role)).await?;
        }
        if hash.is_some() {
            self.forget_attempts(name).await?;
        }
        Ok(account)
    }

    pub(super) async fn accounts(&self) -> Result<Vec<Account>> {
        Ok(self.read(USERS).await?.unwrap_or_default())
    }

    async fn change_accounts<R>(
        &self,
        change: impl Fn(&mut Vec<Account>) -> Result<R>,
    ) -> Result<R> {
        let keeping_an_admin = |accounts: &mut Vec<Account>| {
            let had_admin = has_admin(accounts);
            let result = change(accounts)?;
            if had_admin && !has_admin(accounts) {
                let message = "this is the last admin; make another user an admin first";
                return Err(Problem::new(Code::Conflict, message).because("last_admin"));
            }
            Ok(result)
        };
        self.change(USERS, None, keeping_an_admin).await
    }

    async fn new_account(&self, name: &str, password: &str, role: Role) -> Result<Account> {
        check_role(role)?;
        let name = check_name(name)?.to_owned();
        Ok(Account {
            id: random::<ID_BYTES>(),
            stamp: random::<ID_BYTES>(),
            password: self.hasher.hash(password).await?,
            user: User {
                name,
                role,
                created: self.client.now().await?,
            },
        })
    }

    async fn record_new(&self, user: &User) {
        let role = Change::new("role", (), user.role);
        self.record("user.add", &user.name, vec![role]).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_edit_that_is_under_way_undoes_no_new_password_or_role() {
        let access = Access::new(tickonce::Store::memory());
        for name in ["keeper", "rogue"] {
            (access.add_user(name, "a password", Role::Admin).await).unwrap();
        }
        for (password, role) in [(Some("a new password"), None), (None, Some(Role::Viewer))] {
            let rogue = Caller::from(access.accounts().await.unwrap().remove(1));
            (access.edit_user(None, "rogue", password, role).await).unwrap();
            let late = access.edit_user_for(&rogue, "rogue", Some("mine again"), Some(Role::Admin));
            assert_eq!(late.await.unwrap_err().code, Code::Unauthenticated);
        }
        let kept = access.check_password("rogue", "a new password").await;
        assert_eq!(kept.unwrap().unwrap().role, Role::Viewer);
    }

    #[tokio::test]
    async fn there_is_room_for_250_users_of_the_longest_names() {
        let access = Access::new(tickonce::Store::memory());
        let model = access.new_account("a", "long enough", Role::Operator);
        let mut account = model.await.unwrap();
        let mut accounts = Vec::new();
        for n in 0..249 {
            account.user.name = format!("{n:064}");
            insert(&mut accounts, &account).unwrap();
        }
        access.documents.put(USERS, &accounts, None).await.unwrap();
        let add = |name| access.add_user(name, "long enough", Role::Viewer);
        add("last").await.unwrap();
        let refusal = add("one more").await.unwrap_err().to_string();
        assert!(refusal.contains("250 users"), "{refusal}");
    }
}
