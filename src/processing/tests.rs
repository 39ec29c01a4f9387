use std::fs;

use super::*;
use crate::base::Timestamp;
use crate::mqtt::codec::{Property, PropertyList, Value};
use crate::mqtt::{MessageRef, QoS};

#[test]
fn numbers_mix_whatever_their_types() {
    let cases = [
        ("payload.whole < payload.half && payload.half > 12 && payload.whole == 12.0", "true"),
        ("payload.whole + 0.5 == payload.half", "true"),
        ("[payload.whole / 8, payload.half * 2, payload.whole - payload.half, payload.half % 5]", "[1.5,25,-0.5,2.5]"),
        ("payload.large + 1", "9007199254740994"),
        ("payload.large * payload.large > 8e31", "true"),
        ("[1, 2.5].map(x, x * 2) + [payload.whole in [12.0]]", "[2,5,true]"),
        ("math.round(payload.half) + math.abs(-1)", "14"),
        ("payload.exact", "0.30000000000000004"),
    ];
    let payload = r#"{"whole": 12, "half": 12.5, "large": 9007199254740993, "exact": 0.30000000000000004}"#;
    for (expression, result) in cases {
        assert_eq!(evaluate(expression, payload).as_deref(), Ok(result), "{expression}");
    }
}

#[test]
fn each_variable_has_its_value() {
    let cases = [
        ("[topic, meter, client, user, qos, retain]", r#"["meters/7/power","7","device",null,1,false]"#),
        ("[text.size(), binary.size()]", "[34,34]"),
        ("received - duration('1s')", r#""2001-09-09T01:46:39.250Z""#),
        ("properties", r#"{"content_type":"text/plain","unit":"W"}"#),
        ("{'b': payload.a.b, 'a': payload.`c-d`[0], 'c': payload.?none.orValue(3)}", r#"{"a":true,"b":null,"c":3}"#),
        ("[has(payload.a.b), has(payload.a.c), type(payload.a) == map]", "[true,false,true]"),
        ("[timestampSeconds(1.5), timestampMillis(2)]", r#"["1970-01-01T00:00:01.500Z","1970-01-01T00:00:00.002Z"]"#),
        ("client.matches('^dev') && topic.split('/')[1].upperAscii() + '!' == '7!'", "true"),
    ];
    for (expression, result) in cases {
        assert_eq!(
            evaluate(expression, r#"{"a": {"b": null}, "c-d": [true] }"#).as_deref(),
            Ok(result),
            "{expression}"
        );
    }
}

#[test]
fn a_failure_names_its_cause_and_no_value() {
    let cases = [
        ("payload.watts", "{}", "there is no field watts"),
        ("payload.watts", "secret", "the payload is not JSON: expected value at line 1 column 1"),
        ("payload.watts > 5", r#"{"watts": "secret"}"#, "> does not take string and int"),
        ("payload.watts * 5", r#"{"watts": "secret"}"#, "* does not take string and int"),
        ("int(payload)", r#""secret""#, "int() does not take the value that it was given"),
        ("1 / payload", "0.0", "it divides by zero"),
        ("{'on': 1}[text]", "secret", "a map or a list has nothing at the index"),
        ("payload[3]", "[]", "a map or a list has nothing at the index"),
    ];
    for (expression, payload, cause) in cases {
        assert_eq!(evaluate(expression, payload), Err(cause.into()), "{expression}");
    }
}

#[test]
fn no_payload_makes_an_expression_costly() {
    let list = format!("{:?}", vec![1; 5000]);
    assert_eq!(evaluate("payload.filter(x, x > 0).size()", &list).as_deref(), Ok("5000"));
    let doubling = format!("[text]{}", ".map(a, a + a)".repeat(30));
    for expression in ["payload.all(x, payload.all(y, true))", "payload.map(x, payload)", &doubling] {
        assert_eq!(evaluate(expression, &list), Err("its loops take more than 250000 steps".into()), "{expression}");
    }
    assert!(evaluate("payload.exists(x, payload.exists(y, false)) || true", &list).is_err());
    assert!(evaluate("payload", &"[".repeat(100_000)).unwrap_err().contains("recursion limit"));
    assert!(evaluate("payload", &" ".repeat(5 << 20)).unwrap_err().contains("larger than the 4.0 MiB"));
}

#[test]
fn a_bad_expression_is_refused_before_any_message() {
    let (deep, long) = (format!("{}1{}", "(".repeat(1000), ")".repeat(1000)), format!("1{}", " + 1".repeat(3000)));
    let cases = [
        ("payload.watts >", "is not valid CEL, at column 16"),
        ("client == 7", "compares text with a number"),
        ("paylod.watts", "uses the unknown name paylod"),
        ("[1].all(x, x > 0) && x > 0", "uses the unknown name x"),
        ("offset", "uses the unknown name offset"),
        ("text.lenght()", "calls the unknown function lenght"),
        ("text.matches(payload.pattern)", "must give matches its pattern as text in quotes"),
        ("text.replace('', text)", "must give replace its replacement as text in quotes"),
        ("text.matches('(')", "has a pattern that is not valid"),
        (&deep, "is not valid CEL"),
        (&long, "is not valid CEL"),
    ];
    for (expression, cause) in cases {
        let error = evaluate(expression, "").unwrap_err();
        assert!(error.starts_with(cause), "{expression:.40}: {error}");
    }
    assert!(Expression::condition("topic", &Names::default()).is_err());
}

#[test]
fn a_value_stays_within_its_level_of_a_topic() {
    let render = |template: &str, payload: &str| {
        in_scope(payload, |scope, names| {
            let template = TopicTemplate::new(template, names).map_err(|error| error.to_string())?;
            template.render(scope).map_err(|error| error.to_string())
        })
    };
    assert_eq!(render("copy/{topic}/m-{meter}/{payload.a}", r#"{"a": 2.0}"#).unwrap(), "copy/meters/7/power/m-7/2");
    assert_eq!(render("$aws/{payload}", r#""$SYS""#).unwrap(), "$aws/$SYS");
    for value in [r#""a/b""#, r#""+""#, r##""#""##, r#""""#, r#""\u0000""#, "null", "[1]", "{}"] {
        assert!(render("out/{payload}", value).unwrap_err().starts_with("{payload} is not one level"), "{value}");
    }
    assert_eq!(render("{payload}/broker", r#""$SYS""#).unwrap_err(), "a value may not make it start with $");
    for template in ["$SYS/x", "$delayed/1/x", "$S{payload}/x", "a/${meter}", "a/+", "a/{meter", "a}", "a/{nothing}"] {
        assert!(TopicTemplate::new(template, &Names { bound: vec!["meter".into()], has_offset: false }).is_err());
    }
}

#[test]
fn a_schema_names_the_place_and_the_cause_and_fetches_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        fs::write(folder.path().join("main.json"), text).unwrap();
        Schema::load(&folder.path().join("main.json"))
    };
    fs::write(folder.path().join("watts.json"), "\u{feff}{\"type\": \"number\", \"maximum\": 9000}").unwrap();
    let schema =
        load(r#"{"required": ["watts"], "properties": {"watts": {"$ref": "watts.json"}, "at": {"format": "date"}}}"#);
    let schema = schema.unwrap();
    let check = |payload| in_scope(payload, |scope, _| schema.check(scope.input).map_err(|cause| cause.to_string()));
    assert_eq!(check(r#"{"watts": 12.5}"#), Ok(()));
    assert_eq!(check("{}").unwrap_err(), "at the top level, missing properties 'watts'");
    assert_eq!(check(r#"{"watts": 9001}"#).unwrap_err(), "at /watts, must be at most 9000");
    assert_eq!(check(r#"{"watts": "high"}"#).unwrap_err(), "at /watts, want number, but got string");
    assert_eq!(check(r#"{"watts": 1, "at": "secret"}"#).unwrap_err(), "at /at, must have the format date");
    assert!(check("{").unwrap_err().starts_with("the payload is not JSON"));

    assert!(load(r#"{"$schema": "http://json-schema.org/draft-07/schema#"}"#).is_ok());
    assert!(matches!(load(r#"{"$ref": "http://127.0.0.1:1/other.json"}"#), Err(SchemaError::Remote(_))));
    assert!(
        matches!(load(r#"{"type": "nombre"}"#), Err(SchemaError::NotSchema(cause)) if cause.starts_with("at /type"))
    );
}

#[test]
fn no_payload_makes_a_schema_costly_or_its_cause_unprintable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let branch = |op| format!(r##"{{"properties": {{"op": {{"const": "{op}"}}, "of": {{"$ref": "#"}}}}}}"##);
    let others = r#""properties": {"op": true, "of": true}, "additionalProperties": {"items": {"type": "string"}}"#;
    fs::write(&file, format!(r#"{{"oneOf": [{}, {}], {others}}}"#, branch("and"), branch("or"))).unwrap();
    let schema = Schema::load(file.path()).unwrap();
    let check =
        |payload: &str| in_scope(payload, |scope, _| schema.check(scope.input).map_err(|cause| cause.to_string()));
    let nested = |depth| format!(r#"{}{{"op": "or"}}{}"#, r#"{"op": "and", "of": "#.repeat(depth), "}".repeat(depth));
    assert_eq!(check(&nested(10)), Ok(()));
    for payload in [nested(60), format!(r#"{{"a": [{}0]}}"#, "0,".repeat(1 << 20))] {
        assert_eq!(check(&payload).unwrap_err(), "checking it takes more than 500000 steps");
    }
    assert_eq!(
        check(r#"{"op": "or", "\u0000\n": [1]}"#).unwrap_err(),
        "at /\u{fffd}\u{fffd}/0, want string, but got number"
    );
}

fn evaluate(expression: &str, payload: &str) -> Result<String, String> {
    in_scope(payload, |scope, names| {
        let expression = Expression::new(expression, names).map_err(|error| error.to_string())?;
        expression.evaluate(scope, |datum| serde_json::to_string(&datum).unwrap()).map_err(|error| error.to_string())
    })
}

fn in_scope<T>(payload: &str, test: impl FnOnce(&Scope<'_>, &Names) -> T) -> T {
    let mut properties = PropertyList::default();
    properties.push(Property::UserProperty, Value::Pair("unit", "W"));
    properties.push(Property::UserProperty, Value::Pair("unit", "kW"));
    properties.push(Property::ContentType, Value::Text("text/plain"));
    let message = MessageRef {
        qos: QoS::AtLeastOnce,
        retain: false,
        received: Timestamp(0),
        expiry: None,
        topic: b"meters/7/power",
        properties: properties.properties().as_bytes(),
        payload: payload.as_bytes(),
    };
    let selector = Selector { patterns: vec![Pattern::new("meters/{meter}/#").unwrap()], when: None };
    let input = Input::new(message, "device", None, Timestamp(1_000_000_000_250));
    test(&selector.select(&input).unwrap().unwrap(), &Selector::names_of(&selector.patterns))
}
