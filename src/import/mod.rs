//! Turning a Mosquitto installation into a Darter one. The source is only read.

mod accounts;
mod bridges;
mod conversion;
mod database;
mod directives;
mod document;
mod dynamic_security;
mod lines;
mod listeners;
mod release;
mod report;
mod scopes;
mod settings;
mod tls;

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;

use self::conversion::Conversion;
use self::database::{DatabaseError, ImportedConfig};
use self::document::ConfigText;
use self::scopes::Scopes;
use crate::base::create_folder;
use crate::config::{Diagnostic, Problem};
use crate::daemon::setup::Setup;
use crate::storage::local::{DirectoryFile, StoreError};

pub use self::lines::looks_like_mosquitto;
pub use self::release::Release;
pub use self::report::{DatabaseCounts, ImportedListener, Report, Severity};

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{} is not empty", .0.display())]
    NotEmpty(PathBuf),
    #[error("cannot write to {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
    /// The report has a finding that is [`Severity::Faulty`] or [`Severity::Unsafe`].
    #[error("nothing was imported")]
    Stopped(Box<Report>),
    #[error("{}: {}", .0.display(), .1)]
    Database(PathBuf, DatabaseError),
    #[error(transparent)]
    Directory(#[from] StoreError),
    #[error("the result would not pass `darter check`, so nothing was imported:\n{0}")]
    Invalid(String),
}

/// `out` gets its files only once all of them are written and checked.
pub fn mosquitto(
    conf: &Path,
    out: &Path,
    release: Option<Release>,
    database: Option<&Path>,
    progress: &ProgressBar,
) -> Result<Report, ImportError> {
    if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(ImportError::NotEmpty(out.into()));
    }
    let folder = conf.parent().unwrap_or(conf).into();
    let mut conversion = Conversion { report: Report::default(), folder, files: Vec::new(), directory: None };
    let lines = conversion.read_lines(conf);
    conversion.report.release = release.unwrap_or_else(|| Release::earliest_for(&lines));
    let scopes = conversion.group_into_scopes(lines);
    let mut document = ConfigText::default();
    conversion.convert_listeners(&scopes, &mut document);
    conversion.convert_limits(&scopes, &mut document);
    let sessions = conversion.convert_bridges(&scopes, &mut document);
    conversion.convert_log(&scopes, &mut document);
    let database = database.map(Path::to_owned).or_else(|| conversion.find_database(&scopes));
    conversion.report.findings.sort_by_key(|finding| finding.order);
    if conversion.report.stops() {
        return Err(ImportError::Stopped(conversion.report.into()));
    }

    let (existed, failed) = (out.exists(), |cause| ImportError::Write(out.into(), cause));
    create_folder(out, 0o750).map_err(failed)?;
    let written = tempfile::Builder::new().prefix("unfinished-").tempdir_in(out).map_err(failed).and_then(|draft| {
        if let Some(file) = database {
            let config = ImportedConfig { bridges: &sessions, listeners: &conversion.report.listeners };
            let counts = database::import(&file, &draft.path().join("data"), config, progress);
            let counts = conversion.report.database.insert(counts.map_err(|cause| ImportError::Database(file, cause))?);
            conversion.report.warnings.extend((!counts.is_final).then(|| STALE_DATABASE.into()));
        }
        if let Some((_, directory)) = &conversion.directory {
            DirectoryFile::open(&draft.path().join("data"))?.0.commit(&directory.changes)?;
        }
        conversion.convert_storage(&scopes, &mut document);
        conversion.files.push((CONFIG_FILE.into(), document.finish(conf)));
        conversion.files.iter().try_for_each(|(name, text)| write(&draft.path().join(name), text)).map_err(failed)?;
        conversion.check(draft.path())?;
        let data = draft.path().join("data").exists().then_some("data");
        let names = data.into_iter().chain(conversion.files.iter().map(|(name, _)| &**name));
        names.into_iter().try_for_each(|name| fs::rename(draft.path().join(name), out.join(name))).map_err(failed)?;
        draft.close().and_then(|()| File::open(out)?.sync_all()).map_err(failed)
    });
    if written.is_err() && !existed {
        fs::remove_dir(out).ok();
    }
    written.map(|()| conversion.report)
}

impl Conversion {
    fn check(&mut self, draft: &Path) -> Result<(), ImportError> {
        let prefix = format!("{}/", std::path::absolute(draft).unwrap_or_default().display());
        let shorten = |text: String| text.replace(&prefix, "").replace(&format!("{}/", draft.display()), "");
        let (config, text) = (draft.join(CONFIG_FILE), self.files.last().map_or("", |(_, text)| text));
        // The file will not be written, so a line of it is quoted and not cited.
        let describe = |problem: &Problem<Diagnostic>| {
            let line = problem.line.filter(|_| problem.file.as_ref() == Some(&config));
            match line.and_then(|line| text.lines().nth(line.checked_sub(1)?)) {
                Some(line) => shorten(format!("it would have the line `{line}`, but {}", problem.what)),
                None => shorten(problem.to_string()),
            }
        };
        let setup = Setup::read(Some(&config), None)
            .map_err(|error| ImportError::Invalid(Vec::from_iter(error.0.iter().map(describe)).join("\n")))?;
        self.report.warnings.extend(setup.warnings.iter().map(|warning| shorten(warning.to_string())));
        Ok(())
    }

    fn find_database(&mut self, Scopes { global, .. }: &Scopes) -> Option<PathBuf> {
        let is_on = self.flag(global, "persistence").unwrap_or(false);
        let [location, name] =
            ["persistence_location", "persistence_file"].map(|name| global.last(name).map(|line| &*line.value));
        let file = self.locate(&Path::new(location.unwrap_or_default()).join(name.unwrap_or("mosquitto.db")));
        if !is_on {
            return None;
        }
        // Whatever else is wrong with it is found when it is opened.
        if fs::metadata(&file).map_or_else(|cause| cause.kind() == io::ErrorKind::NotFound, |found| found.len() == 0) {
            self.report.warnings.push(format!(
                "NO SESSION OR MESSAGE IS IMPORTED, since there is nothing in {}; stop Mosquitto first, or name the file with --database",
                file.display()
            ));
            return None;
        }
        Some(file)
    }
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o640).open(file)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

const CONFIG_FILE: &str = "darter.toml";

const STALE_DATABASE: &str =
    "the database was saved while Mosquitto ran, so later changes are missing; stop it, and import again";
