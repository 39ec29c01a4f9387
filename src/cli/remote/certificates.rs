//! `darter certs`. The command signs, so that the broker never has to read the authority's key.

use std::fs;
use std::path::{Path, PathBuf};

use hyper::Method;
use serde_json::json;

use super::client::{ApiClient, CommandError};
use super::format::{Outcome, Output};
use crate::admin::api::CertificateInfo;
use crate::auth::authority::{self, Authority, DeviceKey, Issued, Renewed};
use crate::base::write_secret;
use crate::cli::output::print_labelled;
use crate::cli::table::{TextTable, escaped, or_dash};
use crate::config::Config;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Issue a device's certificate from the authority of `darter init`, or sign its request
    Issue(Order),
    /// List the certificates of the devices and of the broker, the first to expire first
    List {
        /// Only those with this name
        name: Option<String>,
        /// Only those that end within this time, such as 30d, or have ended
        #[arg(long, value_name = "DURATION")]
        expiring: Option<String>,
    },
    /// Revoke a device's certificates, and disconnect it, on every node
    Revoke {
        #[arg(required_unless_present = "file")]
        name: Option<String>,
        /// Only the one with this serial number, as after a renewal
        #[arg(long, requires = "name")]
        serial: Option<String>,
        /// The certificate in this file, which may be of any authority
        #[arg(long, conflicts_with = "name")]
        file: Option<PathBuf>,
    },
    /// Record a certificate that was issued elsewhere, so that it is listed and can be revoked by its name
    Add { file: PathBuf },
    /// Renew the server's certificates, with the keys and names that they have
    Renew {
        /// A name or IP address to add. Repeat it for each
        #[arg(long, value_name = "NAME", value_parser = authority::host)]
        host: Vec<String>,
        #[command(flatten)]
        authority: AuthorityFolder,
    },
}

#[derive(clap::Args)]
struct Order {
    /// Its common name, which is its user name on a listener with identity = "cn"
    #[arg(value_parser = file_name)]
    name: String,
    /// Where to write NAME.pem and NAME.key
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Sign this request, so that the key never leaves the device. Only its key is used
    #[arg(long, value_name = "FILE", conflicts_with = "rsa")]
    csr: Option<PathBuf>,
    /// Make an RSA key, and not one on P-256
    #[arg(long)]
    rsa: bool,
    /// How long it is valid
    #[arg(long, default_value_t = Authority::DEVICE_DAYS,
        value_parser = clap::value_parser!(u32).range(i64::from(*Authority::DAYS.start())..=i64::from(*Authority::DAYS.end())))]
    days: u32,
    #[command(flatten)]
    authority: AuthorityFolder,
}

#[derive(clap::Args)]
struct AuthorityFolder {
    /// The folder with ca.pem and ca.key, if they are not beside the configuration or its certificates
    #[arg(long, value_name = "DIR")]
    ca: Option<PathBuf>,
}

pub(super) fn certificates(api: &ApiClient, config: &Config, &Options { ref action, output }: &Options) -> Outcome {
    match action {
        Action::Issue(order) => issue(api, config, order, output),
        Action::List { name, expiring } => {
            record_waiting(api, config)?;
            let mut all = api.list("certs", &[("name", name.as_deref()), ("expiring", expiring.as_deref())])?;
            all.sort_by(|a: &CertificateInfo, b| a.expires.cmp(&b.expires));
            output.show(&all, |all| table(all))
        }
        Action::Revoke { name, serial, file } => {
            record_waiting(api, config)?;
            let revoked: Vec<_> = match file {
                Some(file) => vec![record(api, &read(file)?, true)?],
                None => {
                    api.call(Method::DELETE, &["certs"], &[("name", name.as_deref()), ("serial", serial.as_deref())])?
                }
            };
            output.show(&revoked, |revoked| table(revoked))
        }
        Action::Add { file } => output.show(&record(api, &read(file)?, false)?, |one| table(std::slice::from_ref(one))),
        Action::Renew { host, authority } => {
            let renewed = authority.load(config)?.renew(config, host)?;
            let notice = json!({ "hosts": host, "signed_elsewhere": true });
            if let Err(cause) = api.send::<Vec<Renewed>>(Method::POST, &["certs", "renew"], &[], &notice) {
                print_labelled("note", format!("the audit trail does not have this renewal: {cause}"));
            }
            let describe = |Renewed { file, names, expires }: &Renewed| {
                escaped(format_args!("renewed {file} for {} until {expires}", names.join(", "))) + "\n"
            };
            let text = String::from_iter(renewed.iter().map(describe)) + "A running broker uses them within seconds.";
            output.show(&renewed, |_| text)
        }
    }
}

/// Tells the broker of the certificates that were issued while it could not be told.
pub(super) fn record_waiting(api: &ApiClient, config: &Config) -> Result<(), CommandError> {
    let files = fs::read_dir(waiting_folder(config)).into_iter().flatten().flatten().map(|entry| entry.path());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "pem")) {
        record(api, &read(&file)?, false)?;
        fs::remove_file(&file).map_err(|cause| CommandError::File(file, cause))?;
    }
    fs::remove_dir(waiting_folder(config)).ok();
    Ok(())
}

fn issue(api: &ApiClient, config: &Config, order: &Order, output: Output) -> Outcome {
    let Order { name, out, csr, rsa, days, authority } = order;
    let [pem_file, key_file] = ["pem", "key"].map(|extension| out.join(format!("{name}.{extension}")));
    if let Some(taken) = [&pem_file].into_iter().chain(csr.is_none().then_some(&key_file)).find(|file| file.exists()) {
        return Err(CommandError::Exists(taken.clone()));
    }
    let request = csr.as_deref().map(read).transpose()?;
    let Issued { certificate, key } =
        authority.load(config)?.issue(name, *days, &DeviceKey::of(request.as_deref(), *rsa))?;
    // A certificate that the broker will never hear of could not be revoked by its name, so that comes first.
    let recorded = record(api, &certificate, false);
    if let Err(cause) = &recorded {
        write(&waiting_folder(config).join(format!("{}.pem", uuid::Uuid::new_v4())), &certificate)?;
        print_labelled("note", format!("the next `darter certs list` records it, since the broker could not: {cause}"));
    }
    key.iter().try_for_each(|key| write(&key_file, key))?;
    write(&pem_file, &certificate)?;
    if config.listeners.iter().flat_map(|listener| &listener.tls).all(|tls| tls.client_ca.is_empty()) {
        print_labelled(
            "note",
            r#"no listener asks for certificates; give one client_ca = "ca.pem" and identity = "cn""#,
        );
    }
    let (pem_file, key_file) = (pem_file.display().to_string(), key.map(|_| key_file.display().to_string()));
    let done = format!("wrote {pem_file}{}", key_file.as_ref().map(|file| format!(" and {file}")).unwrap_or_default());
    output.report(&json!({ "certificate": pem_file, "key": key_file, "recorded": recorded.ok() }), done)
}

fn record(api: &ApiClient, certificate: &str, revoked: bool) -> Result<CertificateInfo, CommandError> {
    api.send(Method::PUT, &["certs"], &[], &json!({ "certificate": certificate, "revoked": revoked }))
}

impl AuthorityFolder {
    fn load(&self, config: &Config) -> Result<Authority, CommandError> {
        let own =
            config.all_tls().flat_map(|tls| tls.client_ca.iter().chain(tls.certificates.iter().map(|(file, _)| file)));
        let configured = config.admin.iter().filter_map(|admin| admin.ca_dir.as_deref());
        let mut folders = configured.chain(config.file.iter().chain(own).filter_map(|file| file.parent()));
        let has_both =
            |dir: &&Path| [Authority::CERTIFICATE, Authority::KEY].iter().all(|name| dir.join(name).exists());
        Ok(Authority::load(self.ca.as_deref().or_else(|| folders.find(has_both)).ok_or(CommandError::NoAuthority)?)?)
    }
}

fn waiting_folder(config: &Config) -> PathBuf {
    config.file.as_deref().and_then(Path::parent).unwrap_or(&config.storage.dir).join("unrecorded-certs")
}

fn table(certificates: &[CertificateInfo]) -> String {
    let mut table = TextTable::headed("NAME KIND EXPIRES REVOKED SERIAL FILE");
    for CertificateInfo { kind, name, serial, expires, revoked, file } in certificates {
        table.row(&[name, kind, expires, &or_dash(revoked.as_ref()), serial, &or_dash(file.as_ref())]);
    }
    table.finish()
}

fn file_name(name: &str) -> Result<String, &'static str> {
    if name.contains('/') { Err("it names the files too, so it cannot hold a /") } else { Ok(name.into()) }
}

fn read(file: &Path) -> Result<String, CommandError> {
    fs::read_to_string(file).map_err(|cause| CommandError::File(file.into(), cause))
}

fn write(file: &Path, text: &str) -> Result<(), CommandError> {
    write_secret(file, text).map_err(|cause| CommandError::File(file.into(), cause))
}
