//! The OpenAPI description, against the routes themselves.

use std::process::Command;

use super::*;

/// Whatever a viewer may do is a question, and these are all the changes that an operator may make.
const OPERATORS_CHANGES: [&str; 6] = [
    "DELETE /api/v1/bans",
    "POST /api/v1/bans",
    "DELETE /api/v1/clients/{id}",
    "POST /api/v1/publish",
    "DELETE /api/v1/delayed/{id}",
    "POST /api/v1/rules/try",
];

#[test]
fn every_route_declares_its_role_and_admits_just_that_and_those_above() {
    let broker = fleet("");
    let roles = ["viewer", "operator", "admin"];
    let tokens = roles.map(|role| add_token(&broker, role, role));
    let description = call(&broker, "GET", "openapi.json", Value::Null).1;
    let paths = description["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 50);
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            let (method, declared) = (method.to_uppercase(), operation["security"][0]["token"][0].as_str());
            let route = format!("{method} {path}");
            let needed = roles.iter().position(|&role| Some(role) == declared);
            assert_eq!(needed.is_none(), ["/healthz", "/readyz"].contains(&&**path), "{route} declares no role");
            if method != "GET" {
                assert_eq!(needed, Some(if OPERATORS_CHANGES.contains(&&*route) { 1 } else { 2 }), "{route}");
            }
            // The unknown parameter keeps a trace from starting.
            let path = path[1..].replace("{id}", "x").replace("{name}", "x") + "?unknown=1";
            let request =
                |credentials: &[&str]| broker.http_without_token(&path, &[&["-X", &method], credentials].concat());
            for credentials in [&[][..], &["--oauth2-bearer", "wrong"], &["-H", "Authorization: Bearer "]] {
                assert_eq!(request(credentials).0, if needed.is_some() { 401 } else { 200 }, "{route}");
            }
            for (rank, token) in tokens.iter().enumerate().chain([(2, &broker.token())]) {
                let (status, body) = request(&["--oauth2-bearer", token]);
                assert_eq!(status == 403, Some(rank) < needed, "{route} as {}: {body}", roles[rank]);
                assert!(![401, 405, 500].contains(&status) && !body.contains("404 Not Found"), "{route}: {body}");
            }
        }
    }
    for (path, status) in [("", 200), ("app.js", 200), ("api/v1/openapi.json", 401), ("elsewhere", 401)] {
        assert_eq!(broker.http_without_token(path, &["-H", "Authorization: Bearer "]).0, status, "{path}");
    }
    for (method, path) in [("GET", "directory/1"), ("DELETE", "sessions-of/m1")] {
        assert_eq!(broker.http(path, &["-X", method]).0, 404, "{path} is for other nodes alone");
    }
}

#[test]
fn the_description_is_valid_and_the_answers_follow_it() {
    let broker = fleet("[dead_letters]");
    broker.write("openapi.json", broker.http("api/v1/openapi.json", &[]).1);
    let python = |arguments: &[&str]| {
        let output =
            Command::new(PYTHON).args(arguments).env("NO_PROXY", "*").current_dir(broker.folder()).output().unwrap();
        assert!(
            output.status.success(),
            "{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
    };
    python(&["-m", "openapi_spec_validator", "openapi.json"]);
    let (url, header) = (broker.dashboard(), format!("Authorization: Bearer {}", broker.token()));
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    // The first two can go on for ever, and the last would have /readyz fail as it should.
    let options = format!(
        "-m schemathesis.cli run openapi.json --url {url} --checks {checks} --phases examples,fuzzing --max-examples 8 \
         --seed 1 --no-shrink --suppress-health-check all --exclude-path-regex /trace$|/messages$|/drain$"
    );
    python(&[&Vec::from_iter(options.split(' '))[..], &["--header", &header]].concat());
}
