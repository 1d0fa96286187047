//! `/api/v1/openapi.json`: what the routes say of themselves, and what is true of them all.

use axum::{Router, http::Method, routing::get};
use utoipa::{
    OpenApi, PartialSchema, ToSchema,
    openapi::{
        Content, KnownFormat, ObjectBuilder, Ref, RefOr, Required, ResponseBuilder, Schema, SchemaFormat, Type,
        schema::SchemaType,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};
use utoipa_axum::router::OpenApiRouter;

use super::{app::App, error::ErrorBody, guard, rights};
use crate::{Json, Time, config::Right};

const OPTIONAL_BODY: [&str; 9] =
    ["/close", "/pause", "/resume", "/claim", "/collect", "/reload", "}/retry", "}/cancel", "}/delete"];

#[derive(OpenApi)]
#[openapi(
    info(title = "workrole", description = "Jobs, calls and workflows of a background worker host."),
    components(schemas(ErrorBody))
)]
struct Document;

/// Gives the routes, with one more that serves their description.
pub(super) fn publish(routes: OpenApiRouter<App>) -> Router<App> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi()).merge(routes).split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let error = ResponseBuilder::new().description("An error.");
    let error = error.content("application/json", Content::new(Some(Ref::from_schema_name("Error")))).build();
    for (path, item) in &mut document.paths.paths {
        for (method, operation) in [(Method::GET, &mut item.get), (Method::POST, &mut item.post)] {
            let Some(operation) = operation else { continue };
            operation.responses.responses.insert("default".into(), error.clone().into());
            if let Some(RefOr::T(body)) = &mut operation.request_body
                && OPTIONAL_BODY.iter().any(|verb| path.ends_with(verb))
            {
                body.required = Some(Required::False);
            }
            if !guard::OPEN.contains(&path.as_str()) {
                let with = |set: &&[Right]| SecurityRequirement::new("token", set.iter().map(|right| right.name()));
                operation.security = Some(rights::needs(&method, path).iter().map(with).collect());
            }
        }
    }
    router.route("/api/v1/openapi.json", get(async || axum::Json(document)))
}

impl ToSchema for Json {}

impl PartialSchema for Json {
    fn schema() -> RefOr<Schema> {
        let description = "Any JSON value, up to 4 MiB and 100 levels. It is kept as written, every digit included.";
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).description(Some(description)).into()
    }
}

impl ToSchema for Time {}

impl PartialSchema for Time {
    fn schema() -> RefOr<Schema> {
        let format = SchemaFormat::KnownFormat(KnownFormat::DateTime);
        ObjectBuilder::new().schema_type(Type::String).format(Some(format)).into()
    }
}
