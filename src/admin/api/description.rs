//! What the OpenAPI description says of all routes alike.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::admin::error::Failure;
use crate::admin::lines::Format;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Darter",
        description = "Times are RFC 3339 in UTC. A refusal has a Failure as its body. \
        Each route names the role that its token needs: a viewer, an operator, who may also do all that a viewer may, \
        or an admin, who may do everything. \
        A large request or answer is refused with 429 while too many others are in progress."
    ),
    components(schemas(Failure, Format))
)]
struct Description;

pub(super) fn start() -> utoipa::openapi::OpenApi {
    Description::openapi()
}

/// Adds the refusals that any route can give, and the meaning of each status.
pub(super) fn complete(description: utoipa::openapi::OpenApi) -> Value {
    let mut description = serde_json::to_value(description).expect("its keys are text");
    description["components"]["securitySchemes"] = json!({ "token": { "type": "http", "scheme": "bearer" } });
    let failure =
        json!({ "content": { "application/json": { "schema": { "$ref": "#/components/schemas/Failure" } } } });
    for operation in values(&mut description["paths"]).flat_map(values) {
        let statuses = match operation["security"][0]["token"][0].as_str() {
            None => &["default"][..],
            Some("viewer") => &["default", "401"],
            Some(_) => &["default", "401", "403"],
        };
        let Some(responses) = operation["responses"].as_object_mut() else { continue };
        responses.extend(statuses.iter().map(|&status| (status.into(), failure.clone())));
        for (status, response) in responses {
            response["description"] = meaning(status).into();
        }
    }
    description
}

fn values(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|fields| fields.values_mut())
}

fn meaning(status: &str) -> &'static str {
    match status {
        "200" => "The answer.",
        "201" => "It was made, and is stored.",
        "204" => "It is done.",
        "400" => "A parameter or a field is not valid.",
        "401" => "The token is missing, wrong or expired.",
        "403" => "The token's role does not allow this.",
        "404" => "There is no such thing.",
        "409" => "The broker's configuration or state does not allow this.",
        "422" => "The body, or a file that the broker has to read, is not valid.",
        "429" => "Too many such requests are in progress.",
        "503" => "The broker cannot serve at present.",
        "507" => "There is no room for it.",
        _ => "Any other refusal or failure.",
    }
}
