//! Members of one group that have different rights, and sessions whose rights do not follow from their user's name.

use serde_json::json;

use super::*;

const COMMANDS: &str = "$share/g/devices/+/commands/#";

#[test]
fn what_only_an_offline_member_may_read_waits_for_it_and_holds_up_nobody() {
    each([false, true], |restarts| {
        let mut broker = guarded(FLEET);
        member(&broker, "42").disconnect();
        let mut backend = user(&broker, V5, "backend");
        backend.publish_all(commands("42", 20));
        let mut other = member(&broker, "43");
        backend.publish_all(commands("43", 1));
        other.expect_all(commands("43", 1));
        other.expect_no_more();
        if restarts {
            other.disconnect();
            broker.stop(Signal::KILL);
            broker.run();
        }
        let mut returned = broker.resume(&device("42"));
        returned.expect_all(commands("42", 20));
        returned.expect_no_more();
    });
}

#[test]
fn a_clean_member_at_qos_0_loses_nothing_that_is_for_another() {
    let broker = guarded(FLEET);
    member(&broker, "42").disconnect();
    let mut backend = user(&broker, V5, "backend");
    backend.publish_all(commands("42", 20));
    let mut other = user(&broker, V5, "43");
    other.subscribe(COMMANDS, 0);
    backend.publish_all(commands("43", 1));
    other.expect("devices/43/commands/go", "0", 0);
    assert_eq!(payloads(&mut broker.resume(&device("42")), 20).len(), 20);
}

#[test]
fn on_a_single_node_a_member_that_is_passed_over_for_its_rights_is_next() {
    let broker = guarded(&format!("{}user backend\ntopic read devices/+/commands/#\n", readable_by("42")));
    let (mut narrow, mut wide) = (member(&broker, "42"), member(&broker, "backend"));
    let mut backend = broker.connect(&login(Connect::new(V5, "publisher"), "backend"));
    let mut other = broker.connect(&login(Connect::new(V5, "other"), "backend"));
    other.subscribe(COMMANDS, 1);
    backend.publish_all((0..6).flat_map(|_| [commands("x", 1), commands("y", 1)].concat()));
    assert_eq!([&mut narrow, &mut wide, &mut other].map(|member| member.drain().len()), [3, 5, 4]);
}

#[test]
fn on_a_single_node_what_two_members_may_read_goes_to_the_one_that_is_there() {
    let broker =
        guarded(&format!("{}user backend\ntopic read devices/y/commands/#\n", readable_by("42") + &readable_by("43")));
    ["42", "43"].into_iter().for_each(|name| member(&broker, name).disconnect());
    let mut bystander = broker.connect(&login(Connect::new(V5, "bystander"), "backend"));
    bystander.subscribe(COMMANDS, 1);
    let mut backend = user(&broker, V5, "backend");
    backend.publish_all(commands("x", 3).into_iter().chain(commands("y", 1)));
    bystander.expect_all(commands("y", 1));

    let mut second = broker.resume(&device("43").with(ReceiveMaximum(1)));
    assert_eq!(second.next_publish().text(), "0");
    let mut first = broker.resume(&device("42").with(ReceiveMaximum(1)));
    second.disconnect();
    assert_eq!(payloads(&mut first, 3), ["0", "1", "2"]);
}

#[test]
fn what_a_member_may_no_longer_read_returns_to_the_group() {
    let mut broker = guarded(&readable_by("42"));
    let mut first = broker.connect(&device("42").with(ReceiveMaximum(2)));
    first.subscribe(COMMANDS, 1);
    member(&broker, "43").disconnect();
    user(&broker, V5, "backend").publish_all(commands("x", 5));
    first.next_publish();
    first.next_publish();
    first.disconnect();

    swap_rights(&mut broker);
    broker.resume(&device("42")).expect_no_more();
    assert_eq!(payloads(&mut broker.resume(&device("43")), 5), ["0", "1", "2", "3", "4"]);
}

#[test]
fn what_was_set_aside_for_a_member_goes_to_another_that_gains_the_right() {
    let mut broker = guarded(&readable_by("42"));
    member(&broker, "42").disconnect();
    let mut other = member(&broker, "43");
    user(&broker, V5, "backend").publish_all(commands("x", 5));
    other.expect_no_more();

    swap_rights(&mut broker);
    // A cluster finds out when the first member returns.
    broker.resume(&device("42")).expect_no_more();
    assert_eq!(payloads(&mut other, 5), ["0", "1", "2", "3", "4"]);
}

#[test]
fn each_member_gets_all_that_only_its_token_lets_it_read() {
    let broker = tokens::start();
    let mut members = ["a", "b"].map(|name| {
        let claims = json!({ "sub": name, "subscribe": [format!("jobs/{name}")] });
        let mut member = broker.connect(&tokens::connect(name, tokens::SECRET, claims));
        member.subscribe("$share/g/jobs/+", 1);
        member
    });
    let mut publisher = job_publisher(&broker);
    for qos in [1, 0] {
        for (member, topic) in members.iter_mut().zip(["jobs/a", "jobs/b"]) {
            publisher.publish_all(Publish::numbered(topic, 100, qos));
            member.expect_all(Publish::numbered(topic, 100, qos));
        }
    }
}

#[test]
fn a_token_gives_a_user_of_the_password_file_its_rights_on_every_node_and_after_a_restart() {
    let mut broker = tokens::start();
    let claims = json!({ "sub": "42", "subscribe": ["jobs/#"] });
    let connect = tokens::connect("c", tokens::SECRET, claims).clean_start(false).with(SessionExpiry(600));
    let mut client = broker.connect(&connect);
    client.subscribe("jobs/#", 1);
    job_publisher(&broker).publish_all(Publish::numbered("jobs/now", 100, 1));
    client.expect_all(Publish::numbered("jobs/now", 100, 1));
    client.disconnect();

    assert!(broker.stop(Signal::TERM).success());
    broker.run();
    job_publisher(&broker).publish_all(Publish::numbered("jobs/later", 100, 1));
    broker.resume(&connect).expect_all(Publish::numbered("jobs/later", 100, 1));
}

#[test]
fn a_name_that_is_only_stated_gives_its_rights_on_every_node() {
    let mut broker = Broker::prepare("auth.acl_file = 'acl'");
    broker.write("acl", FLEET);
    broker.run();
    let mut members = ["42", "43"].map(|name| member(&broker, name));
    user(&broker, V5, "backend").publish_all(Publish::numbered("devices/43/commands/go", 20, 0));
    members[1].expect_all(Publish::numbered("devices/43/commands/go", 20, 0));
}

fn device(name: &str) -> Connect {
    login(Connect::persistent(V5, name), name)
}

fn member(broker: &Broker, name: &str) -> Client {
    let mut member = broker.connect(&device(name));
    member.subscribe(COMMANDS, 1);
    member
}

fn commands(device: &str, count: usize) -> Vec<Publish> {
    Publish::numbered(&format!("devices/{device}/commands/go"), count, 1).collect()
}

/// The commands for the device `x`.
fn readable_by(user: &str) -> String {
    format!("{FLEET}user {user}\ntopic read devices/x/commands/#\n")
}

fn swap_rights(broker: &mut Broker) {
    broker.write("acl", readable_by("43"));
    broker.reload();
}

fn payloads(client: &mut Client, count: usize) -> Vec<String> {
    let mut payloads = Vec::from_iter((0..count).map(|_| client.receive().text().to_owned()));
    payloads.sort();
    payloads
}

fn job_publisher(broker: &Broker) -> Client {
    broker.connect(&tokens::connect("p", tokens::SECRET, json!({ "sub": "p", "publish": ["jobs/#"] })))
}
