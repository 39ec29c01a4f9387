//! An import under way. It reads Mosquitto's files and values, and reports whatever is wrong with them.

use std::fs;
use std::path::{self, Path, PathBuf};

use super::dynamic_security::ImportedDirectory;
use super::lines::{Line, Scope, parse};
use super::report::{DirectoryCounts, Report, Severity};
use crate::auth::directory::Change;

pub(super) struct Conversion {
    pub report: Report,
    /// Where relative paths are looked for before the working directory.
    pub folder: PathBuf,
    /// The names and contents of the files to write beside `darter.toml`.
    pub files: Vec<(String, String)>,
    /// With the file of the dynamic security plugin that it comes from.
    pub directory: Option<(PathBuf, ImportedDirectory)>,
}

impl Conversion {
    /// `line` names the file of the dynamic security plugin. Gives the roles of anonymous clients.
    pub(super) fn import_directory(&mut self, line: &Line) -> Vec<String> {
        let file = self.path(line);
        if self.directory.is_none() {
            let directory = self.read(&file).map(|text| ImportedDirectory::convert(&text, &file, &mut self.report));
            self.directory = Some((file.clone(), directory.unwrap_or_default()));
        }
        let Some((_, directory)) = self.directory.as_ref().filter(|(first, _)| *first == file) else {
            self.report.add(line, Severity::Unsafe, "all listeners share one directory; merge the plugin's files");
            return Vec::new();
        };
        let count = |is_kind: fn(&Change) -> bool| directory.changes.iter().filter(|change| is_kind(change)).count();
        let (users, roles) =
            (count(|change| matches!(change, Change::User(_))), count(|change| matches!(change, Change::Role(_))));
        self.report.directory = Some(DirectoryCounts { users, roles });
        directory.anonymous_roles.clone()
    }

    /// Adds a file, under a name like `stem` that is still free, and gives that name.
    pub(super) fn add_file(&mut self, stem: &str, text: String) -> String {
        let names = (1..).map(|number| if number == 1 { stem.into() } else { format!("{stem}-{number}") });
        let is_fit = |name: &String| self.files.iter().all(|(other, its)| other != name || *its == text);
        let name = names.into_iter().find(is_fit).expect("there are more numbers than files");
        if self.files.iter().all(|(other, _)| *other != name) {
            self.files.push((name.clone(), text));
        }
        name
    }

    pub(super) fn read_lines(&mut self, conf: &Path) -> Vec<Line> {
        let mut all = Vec::new();
        for line in self.lines_of(conf) {
            if line.name != "include_dir" {
                all.push(line);
                continue;
            }
            for file in self.included_by(&line) {
                all.extend(self.lines_of(&file));
            }
        }
        all.iter_mut().enumerate().for_each(|(order, line)| line.order = order);
        all
    }

    fn lines_of(&mut self, file: &Path) -> Vec<Line> {
        self.read(file).map(|text| parse(&text, file)).unwrap_or_default()
    }

    fn included_by(&mut self, line: &Line) -> Vec<PathBuf> {
        let mut files = self.list(line);
        files.retain(|file| file.extension().is_some_and(|extension| extension == "conf"));
        // Mosquitto puts `A` before `a`, and both before `B`.
        files.sort_by_key(|file| {
            Vec::from_iter(file.as_os_str().as_encoded_bytes().iter().map(|&byte| (byte.to_ascii_uppercase(), byte)))
        });
        files
    }

    /// The entries of the folder that a line names.
    fn list(&mut self, line: &Line) -> Vec<PathBuf> {
        let folder = self.path(line);
        let files = fs::read_dir(&folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let fault =
            |cause| self.report.add(line, Severity::Faulty, format!("cannot read {}: {cause}", folder.display()));
        files.map_err(fault).unwrap_or_default()
    }

    /// A byte that is not UTF-8 can only be in a comment, or in a name that no client can send.
    pub(super) fn read(&mut self, file: &Path) -> Option<String> {
        let bytes = fs::read(file).map_err(|cause| {
            self.report.add_at(file, None, Severity::Faulty, format!("cannot read the file: {cause}"))
        });
        Some(String::from_utf8_lossy(&bytes.ok()?).trim_start_matches('\u{feff}').into())
    }

    pub(super) fn path(&self, line: &Line) -> PathBuf {
        self.locate(Path::new(&line.value))
    }

    /// Mosquitto starts a relative path at its working directory, which is mostly the folder of its configuration.
    pub(super) fn locate(&self, file: &Path) -> PathBuf {
        let beside = self.folder.join(file);
        let file = if beside.exists() || !file.exists() { &beside } else { file };
        path::absolute(file).unwrap_or_else(|_| file.into())
    }

    pub(super) fn flag(&mut self, scope: &Scope, name: &str) -> Option<bool> {
        self.choice(scope, name, &[("true", true), ("1", true), ("false", false), ("0", false)])
    }

    pub(super) fn choice<T: Copy>(&mut self, scope: &Scope, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let line = scope.last(name)?;
        let chosen = choices.iter().find(|(word, _)| *word == line.word()).map(|&(_, chosen)| chosen);
        if chosen.is_none() {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
            self.report.add(line, Severity::Faulty, format!("the value must be one of {}", words.join(", ")));
        }
        chosen
    }

    /// As Mosquitto 2.0 does, this takes `10k` for 10.
    pub(super) fn number(&mut self, scope: &Scope, name: &str) -> Option<i64> {
        let line = scope.last(name)?;
        let number = line.word().trim_end_matches(|character: char| !character.is_ascii_digit()).parse();
        number.map_err(|_| self.report.add(line, Severity::Faulty, "the value must be a whole number")).ok()
    }

    /// `None` for 0 and -1 too, which mean that there is no limit.
    pub(super) fn limit(&mut self, scope: &Scope, name: &str) -> Option<i64> {
        self.number(scope, name).filter(|&number| number > 0)
    }
}
