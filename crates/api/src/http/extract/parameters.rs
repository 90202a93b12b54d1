//! Path, query and header parameters. Rejecting a malformed id here is the first mitigation of
//! cache penetration: the request reaches neither a cache nor the database.

use std::{
    future::{Ready, ready},
    str::FromStr,
};

use actix_web::{FromRequest, HttpRequest, dev::Payload, http::header::HeaderName, web::Query};
use flashmart_domain::{IdempotencyKey, OrderId, ProductId, SaleId, StockAdjustmentId, UserId};
use serde::Deserialize;
use strum::VariantNames;
use utoipa::{
    IntoParams,
    openapi::{
        ObjectBuilder, RefOr, Required, Schema, Type,
        path::{Parameter, ParameterBuilder, ParameterIn},
    },
};

use crate::error::{Error, Result};

const DEFAULT_PAGE_LIMIT: u32 = 20;
const MAX_PAGE_LIMIT: u32 = 100;
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// An id type that appears in URLs.
pub trait UrlId: FromStr + utoipa::PartialSchema {
    /// The error message for a malformed id.
    const EXPECTED_FORMAT: &str = "must be a whole number, 0 or more";
}

impl UrlId for String {}
impl UrlId for u64 {}
impl UrlId for ProductId {}
impl UrlId for SaleId {}
impl UrlId for StockAdjustmentId {}
impl UrlId for UserId {}
impl UrlId for OrderId {
    const EXPECTED_FORMAT: &str = "must be an order's id, which is a UUID";
}

fn parse_id<T: UrlId>(field: &str, text: &str) -> Result<T> {
    text.trim()
        .parse()
        .map_err(|_| Error::malformed(field, format!("{}, got {text:?}", T::EXPECTED_FORMAT)))
}

/// Parses the query parameter `limit`.
pub fn parse_limit(text: Option<String>, default: u32, max: u32) -> Result<u32> {
    let Some(text) = text else { return Ok(default) };
    let limit = text.trim().parse().ok().filter(|limit| (1..=max).contains(limit));
    limit.ok_or_else(|| {
        Error::malformed("limit", format!("must be between 1 and {max}, got {text:?}"))
    })
}

/// The `{id}` of the path.
pub struct PathId<T>(pub T);

impl<T: UrlId> FromRequest for PathId<T> {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(parse_id("id", request.match_info().query("id")).map(Self))
    }
}

impl<T: UrlId> IntoParams for PathId<T> {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let id = build_parameter("id", ParameterIn::Path).required(Required::True);
        vec![id.schema(Some(T::schema())).build()]
    }
}

/// The optional filters of a list. A blank value counts as absent, as an HTML form sends it.
pub struct QueryParameters(Vec<(String, String)>);

impl QueryParameters {
    /// Parses the parameter `name` as an id.
    pub fn parse_id<T: UrlId>(&self, name: &str) -> Result<Option<T>> {
        self.find_value(name)?.map(|text| parse_id(name, text)).transpose()
    }

    /// Parses the parameter `name` as a variant of an enum.
    pub fn parse_enum<T: FromStr + VariantNames>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                let names = T::VARIANTS.join(", ");
                Error::malformed(name, format!("must be one of {names}, got {text:?}"))
            })
        };
        self.find_value(name)?.map(parse).transpose()
    }

    fn find_value(&self, name: &str) -> Result<Option<&str>> {
        let mut values =
            self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.trim());
        match (values.next(), values.next()) {
            (value, None) => Ok(value.filter(|value| !value.is_empty())),
            _ => Err(Error::malformed(name, "must be sent only once")),
        }
    }
}

impl FromRequest for QueryParameters {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let query = Query::from_query(request.query_string());
        ready(query.map(|query| Self(query.0)).map_err(|error| Error::malformed("query", error)))
    }
}

/// Keyset pagination: `?after=&limit=`.
pub struct Paging<T> {
    pub after: Option<T>,
    pub limit: u32,
}

impl<T: UrlId> Paging<T> {
    fn parse(query: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct RawQuery {
            after: Option<String>,
            limit: Option<String>,
        }
        let Query(RawQuery { after, limit }) =
            Query::from_query(query).map_err(|error| Error::malformed("query", error))?;
        let is_present = |text: &String| !text.trim().is_empty();
        Ok(Self {
            after: after.filter(is_present).map(|text| parse_id("after", &text)).transpose()?,
            limit: parse_limit(limit.filter(is_present), DEFAULT_PAGE_LIMIT, MAX_PAGE_LIMIT)?,
        })
    }
}

impl<T: UrlId> FromRequest for Paging<T> {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::parse(request.query_string()))
    }
}

impl<T: UrlId> IntoParams for Paging<T> {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let limit = ObjectBuilder::new()
            .schema_type(Type::Integer)
            .default(Some(DEFAULT_PAGE_LIMIT.into()));
        vec![
            build_parameter("after", ParameterIn::Query)
                .description(Some("The `next` of the previous page."))
                .schema(Some(without_example(T::schema())))
                .build(),
            build_parameter("limit", ParameterIn::Query)
                .schema(Some(limit.minimum(Some(1)).maximum(Some(MAX_PAGE_LIMIT))))
                .build(),
        ]
    }
}

/// The `Idempotency-Key` header, if it was sent.
pub struct IdempotencyHeader(pub Option<IdempotencyKey>);

impl FromRequest for IdempotencyHeader {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let mut values = request.headers().get_all(IDEMPOTENCY_KEY);
        let key = values.next().map(|value| IdempotencyKey::from_header(value.as_bytes()));
        if values.next().is_some() {
            return ready(Err(Error::malformed("Idempotency-Key", "must be sent only once")));
        }
        ready(key.transpose().map(Self).map_err(|error| Error::malformed("Idempotency-Key", error)))
    }
}

impl IntoParams for IdempotencyHeader {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let text = ObjectBuilder::new().schema_type(Type::String);
        let key = build_parameter("Idempotency-Key", ParameterIn::Header).description(Some(
            "A unique value for this request. A retry with it returns the first result, with \
             `Idempotent-Replayed: true`.",
        ));
        vec![key.schema(Some(text.min_length(Some(1)).max_length(Some(128)))).build()]
    }
}

/// Swagger UI would send an optional parameter's example, and so skip the first items.
fn without_example(mut schema: RefOr<Schema>) -> RefOr<Schema> {
    if let RefOr::T(Schema::Object(object)) = &mut schema {
        object.example = None;
    }
    schema
}

fn build_parameter(name: &str, location: ParameterIn) -> ParameterBuilder {
    ParameterBuilder::new().name(name).parameter_in(location).required(Required::False)
}
