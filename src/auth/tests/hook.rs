use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::Access::{Read, Write};
use super::*;
use crate::auth::denial::HookError;
use crate::auth::identity::Proof;

#[tokio::test]
async fn a_login_is_posted_once_and_remembered_with_its_password() {
    let (url, mut requests) = service(&[("200 OK", r#"{"result":"allow"}"#), ("403 Forbidden", "")]).await;
    let auth = format!("password_file = 'p'\nhttp = {{ login_url = '{url}', token_file = 't' }}");
    let policy = policy(&auth, &[("t", "key\n"), ("p", &entry("local", "x"))]);
    for _ in 0..2 {
        let identity = policy.authenticate(login("a\"\r\nb", "secret")).await.unwrap();
        assert!(identity.owner().is_some() && policy.recheck(&identity).is_ok());
        assert!(matches!(policy.authenticate(login("a\"\r\nb", "other")).await, Err(Denial::HookRefusedLogin)));
        assert!(matches!(policy.authenticate(login("local", "other")).await, Err(Denial::WrongPassword)));
    }
    let (head, body) = requests.recv().await.unwrap();
    assert!(head.starts_with("POST /ask HTTP/1.1\r\n") && head.contains("authorization: Bearer key\r\n"), "{head}");
    let expected = json!({
        "user": "a\"\r\nb", "password": "secret", "password_base64": "c2VjcmV0", "client_id": "c", "address": "127.0.0.1"
    });
    assert_eq!((body, requests.len()), (expected, 1));
}

#[tokio::test]
async fn anything_but_a_clear_answer_fails_closed_and_is_not_remembered() {
    let long = format!(r#"{{"result":"allow"}}{}"#, " ".repeat(70_000));
    let unclear =
        [("200 OK", ""), ("200 OK", "[1]"), ("200 OK", &*long), ("302 Found", ""), ("500 Oops", ""), ("?", "")];
    let (url, _requests) = service(&[&unclear[..], &[("204 No Content", "")]].concat()).await;
    let policy = policy(&format!("http.login_url = '{url}'"), &[]);
    for (status, _) in unclear {
        assert_eq!(policy.authenticate(login("ann", "x")).await.unwrap_err().reason_code(), 0x88, "{status}");
    }
    assert!(policy.authenticate(login("ann", "x")).await.is_ok());
}

#[tokio::test]
async fn a_silent_service_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let policy =
        policy(&format!("http = {{ login_url = 'http://{}', timeout = '1ms' }}", silent.local_addr().unwrap()), &[]);
    assert!(matches!(policy.authenticate(login("ann", "x")).await, Err(Denial::Hook(HookError::Timeout(_)))));
}

#[tokio::test]
async fn topics_are_asked_and_remembered_for_each_client_and_access() {
    let (url, mut requests) = service(&[("204 No Content", ""), ("200 OK", r#"{"result":"deny"}"#)]).await;
    let policy = policy(&format!("http.topic_url = '{url}'"), &[]);
    let rights = policy.rights(&Identity::new("ann", Proof::Certificate), None, "c");
    assert_eq!(rights.cached(Write, b"a"), None);
    rights.ask(Write, b"a").await.unwrap();
    assert_eq!((rights.cached(Write, b"a"), rights.cached(Read, b"a")), (Some(true), None));
    assert_eq!(policy.rights(&Identity::new("ann", Proof::Unchecked), None, "c").cached(Write, b"a"), None);
    assert!(matches!(rights.ask(Read, b"$share/g/a/#").await, Err(Denial::HookRefusedTopic)));
    for (action, topic) in [("publish", "a"), ("subscribe", "a/#")] {
        let expected = json!({ "user": "ann", "client_id": "c", "action": action, "topic": topic });
        assert_eq!(requests.recv().await.unwrap().1, expected);
    }
    assert_eq!(Rights::EVERYTHING.cached(Write, b"a"), Some(true));
}

#[test]
fn unusable_tokens_and_authorities_are_faults() {
    let auth = "http = { login_url = 'https://localhost', token_file = 'f', ca_file = 'f' }";
    let faults = load(false, auth, &[("f", "two\nlines")]).err().unwrap();
    assert_starts(&faults, &["f: a bearer token must", "f: the file holds no usable PEM certificate"]);
}

/// Gives each status and body in turn, and reports the head and body of each request.
async fn service(answers: &[(&str, &str)]) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/ask", listener.local_addr().unwrap());
    let (report, requests) = mpsc::channel(answers.len());
    let answers = Vec::from_iter(answers.iter().map(|(status, body)| {
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    }));
    tokio::spawn(async move {
        for answer in answers {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
            let mut body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut body).await.unwrap();
            report.try_send((head, serde_json::from_slice(&body).unwrap())).unwrap();
            // The hook hangs up on an answer that is too long.
            let _ = stream.write_all(answer.as_bytes()).await;
        }
    });
    (url, requests)
}
