//! Digests of the files that decide on access and on what is valid, to tell what a reload has changed and whether two nodes agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

use crate::auth::sha256;
use crate::config::{Auth, Config, Secret};
use crate::net::files_at;
use crate::processing::Pattern;

/// By the name of the setting, and the file. A file that cannot be read is left out.
#[derive(Clone, Default)]
pub struct Digests(BTreeMap<(&'static str, PathBuf), Vec<u8>>);

impl Digests {
    /// It blocks.
    pub fn of(config: &Config) -> Self {
        let mut files = BTreeSet::new();
        for Auth { password_file, acl_file, jwt, .. } in config.listeners.iter().map(|listener| &listener.auth) {
            files.extend(password_file.iter().map(|file| ("password_file", file.clone())));
            files.extend(acl_file.iter().map(|file| ("acl_file", file.clone())));
            if let Some(jwt) = jwt {
                let secret = if let Some(Secret::File(file)) = &jwt.secret { Some(file) } else { None };
                let keys = jwt.public_key_file.iter().chain(&jwt.jwks_file).chain(secret);
                files.extend(keys.map(|file| ("the keys of auth.jwt", file.clone())));
            }
        }
        files.extend(config.schemas.iter().filter_map(|schema| Some(("the files of schemas", schema.file.clone()?))));
        let mut digests = Self::default();
        digests.add(files);
        digests.renew_tls(config);
        digests
    }

    /// Reads the files of TLS again.
    pub fn renew_tls(&mut self, config: &Config) {
        let mut files = BTreeSet::new();
        for tls in config.listeners.iter().flat_map(|listener| &listener.tls) {
            files.extend(tls.certificates.iter().map(|(file, _)| (OWN, file.clone())));
            files.extend(tls.client_ca.iter().flat_map(|path| files_at(path)).map(|file| ("client_ca", file)));
            files.extend(tls.crl.iter().map(|file| ("crl", file.clone())));
            files.extend(tls.psk_file.iter().map(|file| ("psk_file", file.clone())));
        }
        self.add(files);
    }

    fn add(&mut self, files: BTreeSet<(&'static str, PathBuf)>) {
        // What is not a plain file, such as a pipe, may be readable only once.
        let plain = files.into_iter().filter(|(_, file)| file.is_file());
        self.0.extend(plain.filter_map(|key| digest(&key.1).ok().map(|digest| (key, digest))));
    }

    /// The files that are new, or have other contents.
    pub fn changed_since(&self, earlier: &Self) -> impl Iterator<Item = String> {
        let changed = self.0.iter().filter(|&(key, digest)| earlier.0.get(key) != Some(digest));
        changed.map(|((_, file), _)| file.display().to_string())
    }

    /// What nodes compare. Neither paths nor the number of listeners count. The digests are too short to confirm a guess
    /// at a secret.
    pub fn by_setting(&self, config: &Config) -> BTreeMap<String, String> {
        let mut all = BTreeMap::<_, BTreeSet<_>>::new();
        for ((setting, _), digest) in self.0.iter().filter(|((setting, _), _)| *setting != OWN) {
            all.entry(*setting).or_default().insert(digest.clone());
        }
        for Auth { directory, anonymous_roles, client_id, .. } in config.listeners.iter().map(|listener| &listener.auth)
        {
            let client_id = client_id.as_ref().map(ToString::to_string);
            let settings = serde_json::json!([directory, anonymous_roles, client_id]).to_string();
            all.entry("directory, anonymous_roles or client_id").or_default().insert(settings.into());
        }
        let schemas =
            config.schemas.iter().map(|schema| format!("{} {}", Pattern::join(&schema.patterns), schema.is_enforced));
        for description in schemas.chain(config.rules.iter().map(|rule| rule.to_string())) {
            all.entry("schemas or rules").or_default().insert(description.into());
        }
        let short =
            |digests: BTreeSet<Vec<u8>>| hex::encode(&sha256(&Vec::from_iter(digests.into_iter().flatten()))[..3]);
        all.into_iter().map(|(setting, digests)| (setting.into(), short(digests))).collect()
    }
}

fn digest(file: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut context, mut buffer) = (File::open(file)?, Context::new(&SHA256), [0; 16 * 1024]);
    while let count @ 1.. = file.read(&mut buffer)? {
        context.update(&buffer[..count]);
    }
    Ok(context.finish().as_ref().into())
}

/// The setting in which nodes may differ.
const OWN: &str = "cert";
