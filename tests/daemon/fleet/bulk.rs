//! `darter users import` and `darter users export`.

use super::*;

#[test]
fn a_spreadsheets_file_is_imported_and_importing_it_again_changes_nothing() {
    let broker = fleet("");
    let text = "\u{feff}\r\n;;;\r\nUser Name;Site;PASSWORD;Roles\r\n m3 ;x;\"a;b\";\"meter, backend\"\r\n;;;\r\n\r\nm1;;;backend\r\n";
    broker.write("users.csv", text);
    assert_eq!(broker.json(&["users", "import", "users.csv", "--dry-run"])["added"], 1);
    assert_eq!(broker.refusal(&own("m3").password("a;b")), 0x86);
    let expected = json!({ "added": 1, "changed": 1, "unchanged": 0, "ignored_columns": ["Site"], "passwords": [], "replacing_password_file": [] });
    assert_eq!(broker.json(&["users", "import", "users.csv"]), expected);
    let mut clients = [broker.connect(&own("m3").password("a;b")), user(&broker, V5, "m1")];
    assert_eq!(broker.json(&["users", "import", "users.csv"])["unchanged"], 2);
    clients.iter_mut().for_each(|client| client.publish(Publish::new("down/x", "", 1)));
}

#[test]
fn one_bad_row_stops_all_and_each_is_named_without_its_secret() {
    let broker = fleet("");
    let rows = [
        "name,password,hash,roles",
        "good,hunter2,,",
        "",
        ",hunter2,,",
        "a,,hunter2,",
        "b,,,",
        "good,x,,",
        "c,x,,nope",
        "d,x,,,extra",
    ];
    broker.write("users.csv", rows.join("\r\n"));
    let complaint = broker.complaint(&["users", "import", "users.csv"], 1);
    let faults = [
        "bad rows: 6",
        "line 4: the name is missing",
        "line 5: the hash is not",
        "line 6: b: a new user needs a password",
        "line 7: good: this user is on line 2 already",
        "line 8: c: there is no role \"nope\"",
        "line 9: it has more cells",
    ];
    assert_holds(&complaint, &faults);
    assert!(!(complaint + &run(&broker, "audit")).contains("hunter2"));
    assert_eq!(broker.json(&["status"])["directory"]["users"], 3);
    for (rows, fault) in [
        ("a,none,\"5 inch\nb,none,x\nc,none,\"7 inch", "line 2: a cell runs over several lines"),
        ("a,none,\"5 inch\nb\n", "line 2: a cell runs over several lines"),
        ("a,none,\"two\nlines\"\n1.23457E+11,none,", "line 4: the name is a long number"),
    ] {
        broker.write("users.csv", format!("name,hash,note\n{rows}"));
        assert_holds(&broker.complaint(&["users", "import", "users.csv"], 1), &["bad rows: 1", fault]);
    }
    broker.write("users.csv", "m7,hunter2\n");
    assert_holds(&broker.complaint(&["users", "import", "users.csv"], 1), &["the first row must name the columns"]);
}

#[test]
fn generated_passwords_are_printed_once_and_never_replace_one() {
    let broker = fleet("");
    run(&broker, "users add certified --no-password");
    broker.write("users.csv", "name\nm1\nm3\ncertified\nm4\n");
    let table = run(&broker, "users import users.csv --generate --role meter").replace('"', "");
    let rows = Vec::from_iter(table.lines().map(|line| line.split_once(',').unwrap()));
    assert_eq!(Vec::from_iter(rows.iter().map(|(name, _)| *name)), ["name", "m3", "m4"]);
    for (name, password) in &rows[1..] {
        broker.connect(&own(name).password(password)).publish(Publish::new(&format!("up/{name}"), "", 1));
    }
    assert_eq!(run(&broker, "users import users.csv --generate").lines().count(), 1);
    user(&broker, V5, "m1");
}

#[test]
fn an_export_runs_no_formula_and_imports_whole() {
    let (first, second) = (fleet(""), fleet(""));
    for name in ["=1+1", "@x", "'quoted", "a,\"b\""] {
        first.command(&["users", "add", name, "--no-password", "--expires", "2040-01-31", "--client-id", "+%u"]);
    }
    run(&first, "users disable m2");
    let export = run(&first, "users export");
    assert_holds(&export, &["\"'=1+1\",\"none\"", "\"'@x\"", "\"''quoted\"", "\"'+%u\"", "\"m1\",\"$scram-sha-256$"]);
    second.write("users.csv", &export);
    run(&second, "users import users.csv");
    assert_eq!(run(&second, "users export"), export);
    user(&second, V5, "m1");
}

#[test]
fn many_users_are_listed_in_pages() {
    let (broker, names) = (fleet(""), Vec::from_iter((0..2500).map(|number| format!("u{number:04}"))));
    broker.write("passwd", password_file(&Vec::from_iter(names.iter().rev().map(String::as_str))));
    run(&broker, "users import passwd");
    let listed = broker.json(&["users", "list", "--search", "U"]);
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|user| user["name"].as_str().unwrap())), names);
    assert_eq!(broker.json(&["users", "list", "--role", "meter"]).as_array().unwrap().len(), 2);
    user(&broker, V311, "u1234");
}
