//! Kafka, against the mock cluster of librdkafka, which speaks the wire protocol on loopback ports.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;
use crate::transports::authority::Authority;

#[test]
fn records_keep_the_order_of_their_keys_through_errors_an_outage_and_a_crash() {
    let cluster = MockCluster::new(3).unwrap();
    cluster.create_topic("readings", PARTITIONS, 3).unwrap();
    let mut broker =
        Broker::with(&sink(&format!("kafka://{}/readings", cluster.bootstrap_servers()), "timeout = '2s'"));
    let publish = |broker: &Broker, numbers: std::ops::Range<usize>| {
        let message = |number: usize| Publish::new(&format!("meters/{}", number % 10), number.to_string(), 1);
        let forged = UserProperty("darter-client".into(), "other".into());
        broker.client(V5, "device").publish_all(numbers.map(|number| message(number).with(forged.clone())));
    };
    let errors = [
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS,
        RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
    ];
    cluster.request_errors(RDKafkaApiKey::Produce, &errors);
    publish(&broker, 0..500);
    broker.client(V5, "device").publish(Publish::new("meters/large", vec![0; 2 << 20], 1));
    caught_up(&broker);
    assert_holds(&letter_details(&broker)[0], &["@500: ", "too large"]);

    // `broker_down` binds its port anew, and aborts the process if another test is starting a program just then.
    let delay_answers = |delay| (1..=3).for_each(|id| cluster.broker_round_trip_time(id, delay).unwrap());
    delay_answers(Duration::from_hours(1));
    publish(&broker, 500..1000);
    troubled(&broker, "retrying", "");
    broker.crash();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    delay_answers(Duration::ZERO);
    caught_up(&broker);

    let (consumer, mut partitions) = (consumer(&cluster.bootstrap_servers()), TopicPartitionList::new());
    (0..PARTITIONS)
        .for_each(|partition| partitions.add_partition_offset("readings", partition, Offset::Beginning).unwrap());
    consumer.assign(&partitions).unwrap();
    // Each number comes once for each id, however often a crash repeats it.
    let (mut by_key, mut by_id) = (BTreeMap::<_, Vec<usize>>::new(), BTreeMap::new());
    while by_id.len() < 1000 {
        let record = consumer.poll(PATIENCE).unwrap().unwrap().detach();
        let number = record.payload_view::<str>().unwrap().unwrap().parse().unwrap();
        assert_eq!(headers(&record, "darter-client"), ["device"]);
        match by_id.insert(headers(&record, "darter-id"), number) {
            None => by_key.entry((record.key().unwrap().to_vec(), record.partition())).or_default().push(number),
            Some(earlier) => assert_eq!(earlier, number),
        }
    }
    for (index, ((key, _), numbers)) in by_key.into_iter().enumerate() {
        assert_eq!((key, numbers), (format!("meters/{index}").into(), Vec::from_iter((index..1000).step_by(10))));
    }
}

/// The mock cluster has neither TLS nor SASL. This server goes as far as the login, which it refuses.
#[test]
fn it_verifies_the_server_and_then_logs_in_by_sasl() {
    let (mut broker, listener, authority) =
        (Broker::prepare(""), TcpListener::bind("127.0.0.1:0").unwrap(), Authority::new("ours"));
    authority.issue(&broker, "server", 1);
    broker.write("ours.pem", authority.pem());
    broker.write("other.pem", Authority::new("other").pem());
    broker.write("password", "s3cret\n");
    let chain =
        CertificateDer::pem_file_iter(broker.folder().join("server.pem")).unwrap().map(Result::unwrap).collect();
    let key = PrivateKeyDer::from_pem_file(broker.folder().join("server.key")).unwrap();
    let tls = Arc::new(
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    );
    let (url, (sender, logins)) = (format!("kafka://{}", listener.local_addr().unwrap()), channel());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let login = take_login(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket));
            login.into_iter().for_each(|login| drop(sender.send(login)));
        }
    });
    let config = |ca: &str| {
        sink(&url, &format!("sasl = 'plain'\nusername = 'me'\npassword_file = 'password'\ntls.ca_file = '{ca}.pem'"))
    };
    broker.configure(&config("other"));
    broker.run();
    troubled(&broker, "stopped", "certificate verify failed");
    assert!(logins.try_recv().is_err());
    broker.configure(&config("ours"));
    broker.reload();
    assert!(logins.recv_timeout(PATIENCE).unwrap().ends_with(b"\0me\0s3cret"));
    troubled(&broker, "stopped", "not you");
}

/// Answers ApiVersions and SaslHandshake, and gives the SaslAuthenticate request.
fn take_login(mut stream: impl Read + Write) -> std::io::Result<Vec<u8>> {
    loop {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut request = vec![0; u32::from_be_bytes(length) as usize];
        stream.read_exact(&mut request)?;
        let body: &[u8] = match request[1] {
            // Version 3, with the keys 17, 18 and 36.
            18 => b"\0\0\x04\0\x11\0\0\0\x01\0\0\x12\0\0\0\x03\0\0\x24\0\0\0\0\0\0\0\0\0\0",
            17 => b"\0\0\0\0\0\x01\0\x05PLAIN",
            _ => b"\0\x3a\0\x07not you\0\0\0\0",
        };
        stream.write_all(&[&(4 + body.len() as u32).to_be_bytes(), &request[4..8], body].concat())?;
        if request[1] == 36 {
            return stream.flush().map(|()| request);
        }
    }
}

fn consumer(servers: &str) -> BaseConsumer {
    ClientConfig::new().set("bootstrap.servers", servers).set("group.id", "test").create().unwrap()
}

fn headers(record: &OwnedMessage, name: &str) -> Vec<String> {
    let named = record.headers().unwrap().iter().filter(|header| header.key == name);
    named.map(|header| String::from_utf8_lossy(header.value.unwrap()).into()).collect()
}

const PARTITIONS: i32 = 4;
