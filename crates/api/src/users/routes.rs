//! The routes of users and tokens.

use actix_web::{
    HttpResponse, delete, get,
    http::StatusCode,
    patch, post, put,
    web::{Data, Json, Query},
};
use flashmart_domain::{Role, User, UserChange, UserId, Username};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::{
    authentication::{Admin, Authenticated, CachedUser},
    jwt::Token,
    passwords::Password,
    service::UserService,
};
use crate::{
    error::{Error, Result},
    http::{
        client_address::ClientAddress,
        extract::{JsonBody, NoFields, Paging, PathId},
        page::{Page, serialize_page},
        response,
    },
};

pub fn register(routes: &mut ServiceConfig) {
    routes
        .service(me)
        .service(sign_up)
        .service(log_in)
        .service(log_out)
        .service(change_password)
        .service(list_users)
        .service(change_user)
        .service(load_test_tokens);
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct Credentials {
    /// In any script. Case, width and surrounding whitespace are ignored.
    #[schema(value_type = String, min_length = 1, max_length = 64, example = "alice")]
    username: Username,
    #[schema(value_type = String, min_length = 8, max_length = 256, example = "correct horse battery")]
    password: Password,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct ChangePasswordRequest {
    #[schema(value_type = String, example = "correct horse battery")]
    current_password: Password,
    #[schema(value_type = String, min_length = 8, max_length = 256, example = "another long passphrase")]
    new_password: Password,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"disabled": false}))]
struct ChangeUserRequest {
    role: Option<Role>,
    disabled: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct UserFilter {
    /// Only the user with this name, ignoring case and width.
    username: Option<String>,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct LoadTestTokensRequest {
    #[validate(range(min = 1, max = 100_000, message = "must be between 1 and 100000"))]
    #[schema(minimum = 1, maximum = 100_000, example = 10)]
    count: u64,
}

#[derive(Serialize, ToSchema)]
struct LoadTestTokens {
    tokens: Vec<String>,
}

/// Sign up
#[utoipa::path(tag = "users", request_body = Credentials, responses(
    (status = 201, description = "The new user.", body = User),
    (status = 409, description = "`username_taken`: also if the name only looks like another."),
    (status = 429, description = "`rate_limited`: too many sign-ups from this address."),
))]
#[post("/users")]
async fn sign_up(
    users: Data<UserService>,
    client: ClientAddress,
    body: JsonBody<Credentials>,
) -> Result<HttpResponse> {
    let Credentials { username, password } = body.0;
    Ok(HttpResponse::Created().json(users.sign_up(client, username, password).await?))
}

/// Log in
#[utoipa::path(tag = "users", request_body = Credentials, responses(
    (status = 201, description = "A token that is valid for 24 hours.", body = Token),
    (status = 401, description = "`wrong_credentials`"),
    (status = 403, description = "`account_disabled`"),
    (status = 429, description = "`rate_limited`: too many failed logins from this address."),
))]
#[post("/tokens")]
async fn log_in(
    users: Data<UserService>,
    client: ClientAddress,
    body: JsonBody<Credentials>,
) -> Result<HttpResponse> {
    let Credentials { username, password } = body.0;
    Ok(HttpResponse::Created().json(users.log_in(client, username, password).await?))
}

/// Log out
///
/// Revokes all of your tokens, on every instance.
#[utoipa::path(tag = "account", security(("bearer" = [])), responses(
    (status = 204, description = "The tokens are revoked."),
))]
#[delete("/tokens")]
async fn log_out(
    users: Data<UserService>,
    user: Authenticated,
    _: JsonBody<NoFields>,
) -> Result<HttpResponse> {
    users.log_out(user.0).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Your profile
#[utoipa::path(tag = "users", security(("bearer" = [])), responses(
    (status = 200, description = "The token's user.", body = User),
    (status = 304, description = "`If-None-Match` has its ETag."),
))]
#[get("/me")]
async fn me(caller: CachedUser) -> Result<HttpResponse> {
    Ok(response::with_tier(response::with_etag(StatusCode::OK, &caller.user)?, caller.tier))
}

/// Change your password
///
/// Revokes all of your tokens, including this request's.
#[utoipa::path(tag = "account", security(("bearer" = [])), request_body = ChangePasswordRequest, responses(
    (status = 204, description = "The password is changed."),
    (status = 403, description = "`wrong_credentials`: `current_password` is wrong."),
))]
#[put("/me/password")]
async fn change_password(
    users: Data<UserService>,
    user: Authenticated,
    client: ClientAddress,
    body: JsonBody<ChangePasswordRequest>,
) -> Result<HttpResponse> {
    let ChangePasswordRequest { current_password, new_password } = body.0;
    users.change_password(client, user.0, current_password, new_password).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// All users, in id order
#[utoipa::path(tag = "admin", security(("bearer" = [])), params(UserFilter, Paging<UserId>), responses(
    (status = 200, description = "A page.", body = Page<User, UserId>),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[get("/admin/users")]
async fn list_users(
    users: Data<UserService>,
    _: Admin,
    filter: actix_web::Result<Query<UserFilter>>,
    paging: Paging<UserId>,
) -> Result<HttpResponse> {
    let name = filter.map_err(|error| Error::malformed("username", error))?.into_inner().username;
    let page = users
        .list_users(
            name.as_deref().filter(|name| !name.is_empty()),
            paging.after.unwrap_or(UserId(0)),
            paging.limit,
        )
        .await?;
    Ok(response::from_json_bytes(StatusCode::OK, serialize_page(page, |user| user.id)?))
}

/// Change a user's role, or disable the user
///
/// It applies to the user's existing tokens, on every instance. Disabling revokes them.
#[utoipa::path(
    tag = "admin", security(("bearer" = [])), params(PathId<UserId>), request_body = ChangeUserRequest,
    responses(
        (status = 200, description = "The updated user.", body = User),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
        (status = 409, description = "`own_account`: admins cannot demote or disable themselves."),
    )
)]
#[patch("/admin/users/{id}")]
async fn change_user(
    users: Data<UserService>,
    admin: Admin,
    id: PathId<UserId>,
    body: JsonBody<ChangeUserRequest>,
) -> Result<Json<User>> {
    let ChangeUserRequest { role, disabled } = body.0;
    users.update_user(admin.0, id.0, UserChange { role, disabled }).await.map(Json)
}

/// Tokens for a load test
///
/// They belong to buyers who have no password, and who are created if they are missing.
#[utoipa::path(tag = "admin", security(("bearer" = [])), request_body = LoadTestTokensRequest, responses(
    (status = 201, description = "One token for each buyer.", body = LoadTestTokens),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[post("/admin/load-test-tokens")]
async fn load_test_tokens(
    users: Data<UserService>,
    _: Admin,
    body: JsonBody<LoadTestTokensRequest>,
) -> Result<HttpResponse> {
    let tokens = users.issue_load_test_tokens(body.0.count as usize).await?;
    let json = serde_json::to_vec(&LoadTestTokens { tokens }).map_err(Error::internal)?;
    Ok(response::from_json_bytes(StatusCode::CREATED, json.into()))
}
