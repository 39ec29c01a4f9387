//! `darter init`: a folder from which a broker can face a real network.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use rcgen::{
    BasicConstraints, CertifiedIssuer, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256,
};
use uuid::Uuid;

use crate::auth::authority::{Authority, host, parameters, server_parameters};
use crate::auth::{DEFAULT_ROUNDS, new_hash, with_entry};
use crate::base::share_with_folder;
use crate::cli::output::{Exit, fail, print_result};

#[derive(clap::Args)]
pub(super) struct Options {
    /// The folder to write to, which is created if it is missing
    dir: PathBuf,
    /// The name or IP address that clients connect to. Repeat it for each one
    #[arg(long, value_name = "NAME", default_value = "localhost", value_parser = host)]
    host: Vec<String>,
    /// The TLS port
    #[arg(long, default_value_t = 8883, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

struct NewFile {
    name: &'static str,
    mode: u32,
    text: String,
}

pub(super) fn init(options: &Options) -> Exit {
    let password = Uuid::new_v4().simple().to_string();
    let is_packaged = is_packaged(&options.dir.join(CONFIG));
    let write = if is_packaged { write_over_packaged } else { write };
    match files(options, &password, is_packaged).and_then(|files| write(&options.dir, &files)) {
        Ok(folder) => print_result(instructions(options, &folder, &password, is_packaged), Exit::Success),
        Err(error) => fail(error),
    }
}

/// Whether a file has just the settings that the Debian package brings.
fn is_packaged(file: &Path) -> bool {
    let packaged = include_str!("../../../config/darter.toml").replace(&format!("#{OWN_STORE}"), PACKAGED_STORE);
    let settings = |text: &str| text.parse::<toml::Table>().ok();
    fs::read_to_string(file).is_ok_and(|text| settings(&text) == settings(&packaged))
}

fn files(options: &Options, password: &str, is_packaged: bool) -> Result<Vec<NewFile>, InitError> {
    // Two set-ups must not give their authorities one name, or a client could not trust both.
    let mut authority = parameters(&format!("Darter CA {:.8}", Uuid::new_v4().to_string()), AUTHORITY_DAYS);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // Its key is RSA, as a device that needs the RSA certificate may have no elliptic curves at all.
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&PKCS_RSA_SHA256)?)?;

    let mut names = options.host.clone();
    names.extend(LOCAL_NAMES.map(String::from).into_iter().filter(|name| !options.host.contains(name)));
    let (server, rsa_server) = (server_parameters(&names, false)?, server_parameters(&names, true)?);
    // P-256 is the curve that every small device has, and is quickest at.
    let (key, rsa_key) = (KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?, KeyPair::generate_for(&PKCS_RSA_SHA256)?);

    let (passwords, _) = with_entry("", USER, Some(&new_hash(password.as_bytes(), DEFAULT_ROUNDS)));
    let by_ipv6 = options.host.iter().any(|host| host.contains(':'));
    let address = match options.host[0].parse::<IpAddr>() {
        Ok(address) if address.is_loopback() && options.host.len() == 1 => address,
        _ if by_ipv6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    };
    let bind = SocketAddr::new(address, options.port).to_string();
    let config = include_str!("darter.toml").replace("0.0.0.0:8883", &bind);
    let files = [
        (Authority::CERTIFICATE, PUBLIC, authority.pem()),
        (Authority::KEY, SECRET, authority.key().serialize_pem()),
        ("server.pem", PUBLIC, server.signed_by(&key, &authority)?.pem()),
        ("server.key", SECRET, key.serialize_pem()),
        ("server-rsa.pem", PUBLIC, rsa_server.signed_by(&rsa_key, &authority)?.pem()),
        ("server-rsa.key", SECRET, rsa_key.serialize_pem()),
        ("passwd", SECRET, passwords),
        ("acl", SECRET, include_str!("acl").into()),
        (CONFIG, PUBLIC, if is_packaged { config.replace(OWN_STORE, PACKAGED_STORE) } else { config }),
    ];
    Ok(files.map(|(name, mode, text)| NewFile { name, mode, text }).into())
}

/// Writes all of the files or none, and gives the folder's whole path.
fn write(folder: &Path, files: &[NewFile]) -> Result<PathBuf, InitError> {
    let failed = |cause| InitError::Write(folder.into(), cause);
    if let Some(taken) = files.iter().map(|file| folder.join(file.name)).find(|file| file.symlink_metadata().is_ok()) {
        return Err(InitError::Exists(taken));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(failed)?;
    let mut created = Vec::new();
    let written = files.iter().try_for_each(|NewFile { name, mode, text }| {
        let mut file = OpenOptions::new().write(true).create_new(true).mode(*mode).open(folder.join(name))?;
        created.push(folder.join(name));
        // It is the one file that the broker has no need to read.
        if *name != Authority::KEY {
            share_with_folder(&file, folder)?;
        }
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    });
    if written.is_err() {
        // The first error is the one to report.
        created.iter().for_each(|file| drop(fs::remove_file(file)));
    }
    written.and_then(|()| path::absolute(folder)).map_err(failed)
}

fn write_over_packaged(folder: &Path, files: &[NewFile]) -> Result<PathBuf, InitError> {
    let (config, kept) = (folder.join(CONFIG), folder.join("darter.toml.orig"));
    if kept.symlink_metadata().is_ok() {
        return Err(InitError::Exists(kept));
    }
    fs::rename(&config, &kept).map_err(|cause| InitError::Write(folder.into(), cause))?;
    write(folder, files).inspect_err(|_| drop(fs::rename(&kept, &config)))
}

fn instructions(options: &Options, folder: &Path, password: &str, is_packaged: bool) -> String {
    let [config, ca] = [CONFIG, Authority::CERTIFICATE].map(|name| quote(&folder.join(name)));
    let (folder, host, port) = (folder.display(), &options.host[0], options.port);
    let start = if is_packaged {
        "The package's configuration is now darter.toml.orig. Restart the service:\n\n    systemctl restart darter"
            .into()
    } else {
        format!("Start the broker:\n\n    darter -c {config}")
    };
    format!(
        "Wrote darter.toml, ca.pem, ca.key, server.pem, server.key, server-rsa.pem, server-rsa.key, passwd and acl \
         to {folder}.\n\n\
         {start}\n\n\
         Publish as {USER}, whose password is shown only here:\n\n    \
         mosquitto_pub -h {host} -p {port} --cafile {ca} -u {USER} -P {password} -t hello -m world -q 1\n\n\
         Give each device a copy of ca.pem and a user of its own:\n\n    \
         darter -c {config} users add DEVICE --generate\n\n\
         The broker does not read ca.key. Keep it safe: `darter certs` needs it, to issue certificates for devices \
         and to renew the server's within {} days.",
        Authority::SERVER_DAYS
    )
}

/// A path as one word of a shell's command line.
fn quote(file: &Path) -> String {
    let text = file.to_string_lossy();
    let is_plain = text.chars().all(|character| character.is_ascii_alphanumeric() || "/._-".contains(character));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[derive(Debug, thiserror::Error)]
enum InitError {
    #[error("{} exists, so nothing was written; choose another folder", .0.display())]
    Exists(PathBuf),
    #[error("cannot write to {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    #[error("cannot make the certificates: {0}")]
    Certificate(#[from] rcgen::Error),
}

const CONFIG: &str = "darter.toml";

const OWN_STORE: &str = r#"dir = "data""#;
const PACKAGED_STORE: &str = r#"dir = "/var/lib/darter""#;

/// The first user, whom the ACL names too.
const USER: &str = "admin";

const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const AUTHORITY_DAYS: u32 = 20 * 365;

const PUBLIC: u32 = 0o644;
const SECRET: u32 = 0o600;
