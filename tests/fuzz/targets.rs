//! What the fuzzers run. Each takes any bytes, and panics only if the broker is at fault.

use std::fs;
use std::path::Path;
use std::time::Duration;

use darter::Config;
use darter::internals::{self, FakeDisk, Node, Socket};

use crate::wire::decode;
use crate::wire::encode::{frame, subscribe};
use crate::wire::packet::Version::{self, V5, V311};
use crate::wire::packet::{Connect, Packet, Publish};

/// A byte that says in which pieces the rest arrives, which must make no difference.
pub fn codec(input: &[u8]) {
    let Some((&piece, stream)) = input.split_first() else { return };
    for is_v5 in [false, true] {
        assert_eq!(internals::decode([stream], is_v5), internals::decode(stream.chunks(1 + usize::from(piece)), is_v5));
    }
}

/// Steps of a kind, a length and so many bytes. Two clients have a session, and the third sends its own CONNECT.
/// All that the two are sent must be valid, and the store must open again.
pub fn connection(mut input: &[u8]) {
    let mut stage = Stage::open(FakeDisk::default(), &NARROW.with(Config::clone)).unwrap();
    while let [kind, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        let client = usize::from(kind & 3) % 3;
        match (kind >> 2, bytes) {
            (0, _) => stage.send(client, bytes),
            (1, _) => stage.pass(Duration::from_secs(bytes.len() as u64)),
            (2, _) => stage.hang_up(client),
            (_, [first, body @ ..]) => stage.send(client, &frame(*first, body)),
            _ => {}
        }
        stage.settle().unwrap();
    }
    Node::start(&stage.disk.after_kill(), &NARROW.with(Config::clone), stage.wall).unwrap();
}

/// Edits to a sound store, each of a file, an offset and a byte. The checksums may then be made to fit, so that the
/// damage gets past them. A store that is refused must be repairable, and one that opens must serve its sessions.
pub fn store(input: &[u8]) {
    let Some((&forges, edits)) = input.split_first() else { return };
    let mut files = STORES.with(|stores| stores[usize::from(forges >> 1 & 1)].clone());
    for &[file, high, low, byte] in edits.as_chunks().0 {
        let count = files.len();
        let ((_, bytes), offset) =
            (&mut files[usize::from(file & 0x0f) % count], usize::from(u16::from_be_bytes([high, low])));
        let offset = offset % (bytes.len() + 1);
        match file >> 4 {
            15 => bytes.truncate(offset),
            14 => bytes.insert(offset, byte),
            _ => bytes.get_mut(offset).into_iter().for_each(|old| *old = byte),
        }
    }
    files.iter_mut().filter(|_| forges & 1 == 1).for_each(|(name, bytes)| forge(name, bytes));
    let (disk, config) = (FakeDisk::with_files(files), NARROW.with(Config::clone));
    if let Err(error) = internals::repair(&disk) {
        return assert!(forges & 1 == 1 || matches!(error, internals::StoreError::Newer { .. }), "{error}");
    }
    let Ok(mut stage) = Stage::open(disk, &config) else { return };
    let filters = [("#", 2), ("$replay/meters/1h/+/25/#", 1), ("$replay/dead-letters/@0/#", 0)];
    for name in ["client 1", "client 2", "device 10", "device 20", "mourned 10"] {
        stage.send(2, &[Connect::persistent(V5, name).encode(), subscribe(V5, 1, &filters, &[])].concat());
        stage.pass(Duration::from_secs(20));
        // Damage that is found only now stops the broker.
        if stage.settle().is_err() {
            return;
        }
        stage.hang_up(2);
    }
}

/// A byte that says whether the rest is for a cluster's log or for an inbox.
pub fn cluster(input: &[u8]) {
    let Some((&kind, items)) = input.split_first() else { return };
    internals::feed_cluster(&NARROW.with(Config::clone), items, kind & 1 == 1);
}

/// What is accepted as a replay has a stream, a start and a filter.
pub fn replay(input: &[u8]) {
    let is_replay = internals::is_replay(&[b"$replay/", input].concat());
    assert!(!is_replay || input.split(|&byte| byte == b'/').count() >= 3);
}

/// A file of the history, as an open one and as a sealed one.
pub fn history(input: &[u8]) {
    for (name, is_open) in [("0000000001.jsonl", true), ("0000000001-1-2.jsonl.zst", false)] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), input).unwrap();
        assert!(internals::count_events(folder.path()).is_ok() || !is_open, "a damaged line is passed over");
    }
}

pub fn acl(input: &[u8]) {
    let Some(config) = with_file("acl_file", input) else { return };
    let mut stage = Stage::open(FakeDisk::default(), &config).unwrap();
    stage.send(0, &subscribe(V5, 1, &[("#", 0), ("a/+/c", 0), ("$share/g/+/0", 0), ("$SYS/#", 0)], &[]));
    ["a", "a/0/c", "/", "a/1"].iter().for_each(|topic| stage.send(1, &Publish::new(topic, "", 0).encode(V311)));
    stage.settle().unwrap();
}

pub fn passwords(input: &[u8]) {
    with_file("password_file", input);
}

/// The users of a file are the same after an export.
pub fn users(input: &[u8]) {
    let (names, export) = internals::export_users(input);
    assert_eq!(internals::export_users(&export).0, names);
}

/// The first line is an expression, and the rest a payload.
pub fn rules(input: &[u8]) {
    let (line, payload) = input.split_at(input.iter().position(|&byte| byte == b'\n').unwrap_or(input.len()));
    let expression = String::from_utf8_lossy(line).replace('\'', "\"");
    let config = format!(
        "[[listener]]\nbind = '127.0.0.1:0'\n[[rule]]\nname = 'r'\nfilter = 'in/{{id}}'\ntopic = 'out/{{payload.to}}'\n\
         payload = '{expression}'\n[[stream]]\nname = 's'\nfilter = '#'\n\
         [[sink]]\nname = 'k'\nstream = 's'\nurl = 'http://127.0.0.1:1'\nformat = 'influx'"
    );
    let Some(trial) = internals::try_rules(&config, "in/7", payload) else { return };
    assert!(trial.contains(r#""kind":"rule""#), "{trial}");
}

/// A file that could name anything outside its own folder is left out.
pub fn mosquitto_conf(input: &[u8]) {
    let is_in_word = |before: u8| before.is_ascii_alphanumeric() || before == b'+';
    if input.windows(2).all(|pair| pair != b".." && (pair[1] != b'/' || is_in_word(pair[0]))) {
        import(input, None, b"");
    }
}

pub fn mosquitto_db(input: &[u8]) {
    import(b"listener 1883\nallow_anonymous true\n", Some(input), b"");
}

pub fn dynamic_security(input: &[u8]) {
    import(b"listener 1883\nplugin mosquitto_dynamic_security.so\nplugin_opt_config_file plugin.json\n", None, input);
}

/// Whatever is imported must pass `darter check`, and have a store that opens.
fn import(conf: &[u8], database: Option<&[u8]>, plugin_file: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let write =
        |name: &str, bytes: &[u8]| fs::write(folder.path().join(name), bytes).map(|()| folder.path().join(name));
    write("passwd", include_bytes!("../fixtures/mosquitto/home-hub/passwd")).unwrap();
    write("acl", include_bytes!("../fixtures/mosquitto/home-hub/acl")).unwrap();
    write("plugin.json", plugin_file).unwrap();
    let (conf, out) = (write("mosquitto.conf", conf).unwrap(), folder.path().join("out"));
    let database = database.map(|bytes| write("mosquitto.db", bytes).unwrap());
    if internals::import(&conf, &out, database.as_deref()) {
        assert!(internals::is_sound(&Config::load(out.join("darter.toml")).unwrap()));
        if database.is_some() {
            let config = NARROW.with(Config::clone);
            Stage::open(FakeDisk::with_files(read_folder(&out.join("data"))), &config).unwrap().settle().unwrap();
        }
    }
}

fn with_file(key: &str, text: &[u8]) -> Option<Config> {
    let file = FOLDER.with(|folder| folder.path().join("file"));
    fs::write(&file, text).unwrap();
    Some(config(&format!("[auth]\n{key} = '{}'", file.display()))).filter(internals::is_sound)
}

/// Makes the checksums of a file's frames right, and that of a segment.
fn forge(name: &str, bytes: &mut [u8]) {
    let Some((header, mut rest)) = bytes.split_first_chunk_mut::<20>() else { return };
    let salt = u32::from_le_bytes([header[12], header[13], header[14], header[15]]);
    while let Some(length) = rest.first_chunk().copied().map(u32::from_le_bytes)
        && let Some(frame) = rest.split_off_mut(..16 + length as usize)
    {
        let checksum = crc32c::crc32c_append(salt ^ length, &frame[8..]);
        frame[4..8].copy_from_slice(&checksum.to_le_bytes());
    }
    if let Some((body, checksum)) = bytes.split_last_chunk_mut().filter(|_| name.ends_with(".segment")) {
        *checksum = crc32c::crc32c(body).to_le_bytes();
    }
}

/// A broker with three clients, which connect whenever they have something to say.
struct Stage {
    disk: FakeDisk,
    node: Node,
    wall: u64,
    sockets: [Option<Socket>; 3],
}

impl Stage {
    const VERSIONS: [Option<Version>; 3] = [Some(V5), Some(V311), None];

    fn open(disk: FakeDisk, config: &Config) -> Result<Self, internals::StoreError> {
        let wall = 1_800_000_060_000;
        Ok(Self { node: Node::start(&disk, config, wall)?, disk, wall, sockets: Default::default() })
    }

    fn send(&mut self, client: usize, bytes: &[u8]) {
        let socket = self.sockets[client].get_or_insert_with(|| {
            self.node.accept(client);
            let connect =
                Self::VERSIONS[client].map(|version| Connect::persistent(version, &client.to_string()).encode());
            Socket { to_broker: connect.unwrap_or_default(), ..Socket::default() }
        });
        socket.to_broker.extend(bytes);
    }

    fn hang_up(&mut self, client: usize) {
        self.node.hang_up(client);
        self.sockets[client] = None;
    }

    fn pass(&mut self, time: Duration) {
        self.node.advance_time(time);
        self.wall += time.as_millis() as u64;
    }

    fn settle(&mut self) -> Result<(), internals::StoreError> {
        for _ in 0..10_000 {
            let served = (0..3).fold(false, |served, client| self.serve(client) | served);
            let node = &mut self.node;
            if !(served
                | node.manage()
                | node.write()?
                | node.fetch()?
                | node.read_stream()?
                | node.maintain()?
                | node.dispatch())
            {
                return Ok(());
            }
        }
        panic!("the broker never comes to rest");
    }

    fn serve(&mut self, client: usize) -> bool {
        let Some(socket) = &mut self.sockets[client] else { return false };
        let (outcome, bytes) = (self.node.serve(client, socket), std::mem::take(&mut socket.from_broker));
        if let Some(version) = Self::VERSIONS[client] {
            let packets: Vec<(Packet, usize)> = decode::packets(&bytes, version).collect();
            assert_eq!(packets.iter().map(|(_, size)| size).sum::<usize>(), bytes.len(), "a packet is cut short");
        }
        self.sockets[client].take_if(|_| outcome.is_err());
        outcome != Ok(false)
    }
}

fn config(tables: &str) -> Config {
    Config::parse(&format!("[[listener]]\nbind = '127.0.0.1:0'\nallow_anonymous = true\n{tables}"), ".").unwrap()
}

fn read_folder(folder: &Path) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let mut files =
        Vec::from_iter(entries.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())));
    files.sort();
    files
}

thread_local! {
    static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap();
    static STORES: [Vec<(String, Vec<u8>)>; 2] =
        ["fixtures/store-v1", "fixtures/store-v3"].map(|folder| read_folder(&Path::new(crate::TESTS).join(folder)));
    /// Limits that a short input can reach.
    static NARROW: Config = config(
        "[limits]\nreceive_maximum = 3\nsend_maximum = 2\nmax_topic_levels = 8\nmax_subscriptions = 4\nmax_retained = 3\n\
         [storage]\nsession_quota = 2000\n[[dedup]]\nfilter = 'j/#'\njson_pointer = '/a/0'\n\
         [dead_letters]\n[[stream]]\nname = 'meters'\nfilter = 'a/#'\nkeep = '90s'\nmax_size = '16KiB'",
    );
}
