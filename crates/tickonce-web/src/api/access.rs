//! Users, tokens and the audit log.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tickonce::limits::PAGE;
use utoipa::{IntoParams, ToSchema};

use super::input::{Body, OfJob, Paging, Path, Query, given};
use super::view::{Page, Role};
use crate::app::App;
use crate::audit::Entry;
use crate::error::{Code, Problem, Result};
use crate::guard::{Admin, Viewer};
use crate::time::Time;

/// Someone who signs in with a password.
#[derive(Serialize, ToSchema)]
pub(super) struct User {
    name: String,
    role: Role,
    created: Time,
}

impl From<crate::User> for User {
    fn from(user: crate::User) -> Self {
        Self {
            name: user.name().into(),
            role: Role(user.role()),
            created: Time(user.created()),
        }
    }
}

/// List the users (admin)
#[utoipa::path(get, path = "/api/v1/users", tag = "access", params(Paging),
    responses((status = 200, description = "By name", body = Page<User>)))]
pub(super) async fn list_users(
    _: Admin,
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<User>>> {
    let users = app.access.users().await?.into_iter().map(User::from);
    Page::of_all(users.collect(), &paging, |user| user.name.clone()).map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewUser {
    name: String,
    /// 8 to 256 characters.
    password: String,
    role: Role,
}

/// Add a user (admin)
#[utoipa::path(post, path = "/api/v1/users", tag = "access", request_body = NewUser,
    responses((status = 201, description = "Added", body = User)))]
pub(super) async fn add_user(
    caller: Admin,
    State(app): State<App>,
    Body(new): Body<NewUser>,
) -> Result<(StatusCode, Json<User>)> {
    let access = app.access.acting_as(&caller.name);
    let user = access
        .add_user(&new.name, &new.password, new.role.0)
        .await?;
    Ok((StatusCode::CREATED, Json(user.into())))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct UserEdit {
    /// It ends the user's other sessions.
    password: Option<String>,
    /// Needed to change one's own.
    current_password: Option<String>,
    role: Option<Role>,
}

/// Change one's own password, or as an admin anyone's password or role
#[utoipa::path(patch, path = "/api/v1/users/{name}", tag = "access", request_body = UserEdit,
    params(("name" = String, Path)),
    responses((status = 200, description = "Changed", body = User)))]
pub(super) async fn edit_user(
    caller: Viewer,
    State(app): State<App>,
    Path(name): Path,
    Body(edit): Body<UserEdit>,
) -> Result<Json<User>> {
    let (password, role) = (edit.password.as_deref(), edit.role.map(|role| role.0));
    if role.is_some() || !caller.is_user(&name) {
        caller.require(crate::Role::Admin)?;
    }
    if password.is_none() && role.is_none() {
        return Err(Problem::invalid("password", "give `password` or `role`"));
    }
    // An open browser must not be enough to take the account.
    if password.is_some() && caller.is_user(&name) {
        let missing = || Problem::invalid("current_password", "give your current password too");
        let current = edit.current_password.ok_or_else(missing)?;
        if app.access.check_password(&name, &current).await?.is_none() {
            let wrong = Problem::new(Code::Forbidden, "that is not your current password")
                .because("wrong_password");
            return Err(wrong.at("current_password"));
        }
    }
    let user = app.access.edit_user_for(&caller, &name, password, role);
    Ok(Json(user.await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Removal {
    /// Let their tokens go on working.
    #[serde(default)]
    keep_tokens: bool,
}

/// Remove a user, end their sessions and revoke their tokens (admin)
#[utoipa::path(delete, path = "/api/v1/users/{name}", tag = "access",
    params(("name" = String, Path), Removal),
    responses((status = 204, description = "Removed; the last admin gives 409")))]
pub(super) async fn remove_user(
    caller: Admin,
    State(app): State<App>,
    Path(name): Path,
    Query(removal): Query<Removal>,
) -> Result<StatusCode> {
    let access = app.access.acting_as(&caller.name);
    match removal.keep_tokens {
        true => access.remove_user_keeping_tokens(&name).await?,
        false => access.remove_user(&name).await?,
    }
    Ok(StatusCode::NO_CONTENT)
}

/// A token, for a program.
#[derive(Serialize, ToSchema)]
pub(super) struct Token {
    id: String,
    name: String,
    role: Role,
    created: Time,
    created_by: String,
    /// The user with whom it is removed: who made it, or made the token that did.
    owner: String,
    expires: Option<Time>,
    /// The secret. Only the answer that makes the token has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl From<crate::Token> for Token {
    fn from(token: crate::Token) -> Self {
        Self {
            id: token.id().into(),
            name: token.name().into(),
            role: Role(token.role()),
            created: Time(token.created()),
            created_by: token.created_by().into(),
            owner: token.owner().into(),
            expires: token.expires().map(Time),
            token: None,
        }
    }
}

/// List the tokens (admin)
#[utoipa::path(get, path = "/api/v1/tokens", tag = "access", params(Paging),
    responses((status = 200, description = "By name", body = Page<Token>)))]
pub(super) async fn list_tokens(
    _: Admin,
    State(app): State<App>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>> {
    let tokens = app.access.tokens().await?.into_iter().map(Token::from);
    let cursor = |token: &Token| format!("{}\t{}", token.name, token.id);
    Page::of_all(tokens.collect(), &paging, cursor).map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: String,
    role: Role,
    /// A duration such as `90d`. Default: it lasts until it is removed.
    expires_in: Option<String>,
}

/// Make a token (admin)
#[utoipa::path(post, path = "/api/v1/tokens", tag = "access", request_body = NewToken,
    responses((status = 201, description = "With its secret, this once", body = Token)))]
pub(super) async fn add_token(
    caller: Admin,
    State(app): State<App>,
    Body(new): Body<NewToken>,
) -> Result<(StatusCode, Json<Token>)> {
    let life = given(&new.expires_in)
        .map(tickonce::parse_duration)
        .transpose();
    let life = life.map_err(Problem::about("expires_in"))?;
    let (token, secret) = app
        .access
        .add_token_for(&caller, &new.name, new.role.0, life)
        .await?;
    let token = Token {
        token: Some(secret),
        ..token.into()
    };
    Ok((StatusCode::CREATED, Json(token)))
}

/// Revoke a token (admin)
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "access", params(("id" = String, Path)),
    responses((status = 204, description = "Revoked, on every node")))]
pub(super) async fn remove_token(
    caller: Admin,
    State(app): State<App>,
    Path(id): Path,
) -> Result<StatusCode> {
    app.access.acting_as(&caller.name).remove_token(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Mention {
    /// Only entries whose user, action or subject holds this text, in either letter case.
    search: Option<String>,
}

/// Who changed what (admin)
///
/// With `job`, any role may ask.
#[utoipa::path(get, path = "/api/v1/audit", tag = "access", params(OfJob, Mention, Paging),
    responses((status = 200, description = "Newest first", body = Page<Entry>)))]
pub(super) async fn list_audit(
    caller: Viewer,
    State(app): State<App>,
    Query(of): Query<OfJob, false>,
    Query(mention): Query<Mention, false>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>> {
    let (job, limit) = (given(&of.job), paging.limit()?);
    if job.is_none() {
        caller.require(crate::Role::Admin)?;
    }
    let (search, mut after) = (
        given(&mention.search).map(str::to_lowercase),
        paging.after()?,
    );
    let (size, mut entries) = (if search.is_some() { PAGE } else { limit + 1 }, Vec::new());
    // The log is capped, so this ends.
    while entries.len() <= limit {
        let page = app.access.audit.list(job, after, size).await?;
        after = page
            .last()
            .filter(|_| page.len() == size)
            .and_then(|last| last.id.parse().ok());
        entries.extend(
            page.into_iter()
                .filter(|entry| search.as_ref().is_none_or(|text| entry.mentions(text))),
        );
        if after.is_none() {
            break;
        }
    }
    if !caller.role.sees_data() {
        entries.iter_mut().for_each(Entry::hide_data);
    }
    Ok(Json(Page::new(entries, limit, |entry| entry.id.clone())))
}
