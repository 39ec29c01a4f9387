//! Walks a TOML document key by key, collecting every fault with its line. Serde would stop at the first.
//!
//! Asking a table for a key is what makes that key known, so no key can be accepted without being read.

use std::cell::RefCell;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::problem::{BadValue, ConfigFault, Problem, Warning};
use super::variables::Variable;

pub(super) struct Document<'a> {
    text: &'a str,
    file: Option<&'a Path>,
    folder: &'a Path,
    /// Their offsets follow the text's, one for each.
    variables: &'a [Variable],
    found: RefCell<Findings>,
}

#[derive(Default)]
struct Findings {
    faults: Vec<Problem<ConfigFault>>,
    warnings: Vec<Problem<Warning>>,
    /// Each key that was asked for, by its dotted path.
    known: Vec<String>,
    /// Each key that nobody asked for, by its dotted path, with its offset in the text.
    unknown: Vec<(String, usize)>,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str, file: Option<&'a Path>, folder: &'a Path, variables: &'a [Variable]) -> Self {
        Self { text, file, folder, variables, found: RefCell::default() }
    }

    /// Hands the root table to `read`, unless the text is not TOML: what a parser recovers would give false faults.
    pub fn read<T>(&self, read: impl FnOnce(&mut Table) -> T) -> Option<T> {
        let (root, errors) = DeTable::parse_recoverable(self.text);
        if errors.is_empty() {
            let mut root = DeValue::Table(root.into_inner());
            for (variable, offset) in self.variables.iter().zip(self.text.len() + 1..) {
                if let Err(fault) = variable.apply(&mut root, &(offset..offset)) {
                    self.found.borrow_mut().faults.push(self.locate(Some(offset), fault));
                }
            }
            return Some(self.visit(root.as_table()?, String::new(), None, read));
        }
        let faults = &mut self.found.borrow_mut().faults;
        for error in errors {
            let problem = self.locate(error.span().map(|span| span.start), ConfigFault::Syntax(error.into()));
            if faults.iter().all(|earlier| earlier.line != problem.line) {
                faults.push(problem);
            }
        }
        None
    }

    pub fn finish(self) -> (Vec<Problem<ConfigFault>>, Vec<Problem<Warning>>) {
        let Findings { mut faults, warnings, known, unknown } = self.found.take();
        for (key, offset) in unknown {
            let nearest = nearest(&key, &known);
            faults.push(self.locate(Some(offset), ConfigFault::UnknownKey { key, nearest }));
        }
        faults.sort_by_key(|problem| problem.line.unwrap_or(usize::MAX));
        (faults, warnings)
    }

    fn visit<T>(&self, entries: &DeTable, path: String, start: Option<usize>, read: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = Table { document: self, entries, path, start, asked: Vec::new() };
        let read = read(&mut table);
        let unknown = entries.keys().filter(|key| !table.asked.contains(&key.get_ref().as_ref()));
        let mut found = self.found.borrow_mut();
        found.unknown.extend(unknown.map(|key| (table.path_of(key.get_ref()), key.span().start)));
        found.known.extend(table.asked.iter().map(|key| table.path_of(key)));
        read
    }

    fn locate<T>(&self, offset: Option<usize>, what: T) -> Problem<T> {
        if let Some(variable) = offset.and_then(|offset| self.variables.get(offset.checked_sub(self.text.len() + 1)?)) {
            return Problem { file: Some(format!("${}", variable.name).into()), line: None, what };
        }
        let line = offset.map(|offset| 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count());
        Problem { file: self.file.map(Path::to_owned), line, what }
    }
}

/// One table of a [`Document`]. A getter gives `None` both for an absent key and for a bad value, which it reports.
pub(super) struct Table<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    path: String,
    start: Option<usize>,
    asked: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn get<T>(&mut self, key: &'static str, parse: impl FnOnce(&DeValue) -> Result<T, BadValue>) -> Option<T> {
        parse(self.ask(key)?.get_ref()).map_err(|cause| self.refuse(key, cause)).ok()
    }

    pub fn require<T>(&mut self, key: &'static str, parse: impl FnOnce(&DeValue) -> Result<T, BadValue>) -> Option<T> {
        if !self.has(key) {
            self.fault(key, ConfigFault::Missing(self.path_of(key)));
        }
        self.get(key, parse)
    }

    pub fn require_any(&self, keys: &'static [&'static str]) {
        if !keys.iter().any(|key| self.has(key)) {
            let fault = ConfigFault::MissingAny { table: self.path.clone(), keys };
            self.document.found.borrow_mut().faults.push(self.document.locate(self.start, fault));
        }
    }

    pub fn table<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Table) -> T) -> Option<T> {
        let value = self.ask(key)?;
        let Some(entries) = value.get_ref().as_table() else {
            self.refuse(key, BadValue::NotTable(self.path_of(key)));
            return None;
        };
        Some(self.document.visit(entries, self.path_of(key), Some(value.span().start), read))
    }

    pub fn table_or_empty<T>(&mut self, key: &'static str, read: impl Fn(&mut Table) -> T) -> T {
        self.table(key, &read).unwrap_or_else(|| self.document.visit(&DeTable::new(), self.path_of(key), None, read))
    }

    /// Reads a table whose keys the user chooses, in the order of the file.
    pub fn entries<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str, &DeValue) -> Result<T, BadValue>,
    ) -> Option<Vec<T>> {
        let Some(entries) = self.ask(key)?.get_ref().as_table() else {
            self.refuse(key, BadValue::Expected(r#"a table, such as { name = "value" }"#));
            return None;
        };
        let inner = Table { entries, path: self.path_of(key), asked: Vec::new(), ..*self };
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|(name, _)| name.span().start);
        let read = entries.into_iter().filter_map(|(name, value)| {
            parse(name.get_ref(), value.get_ref()).map_err(|cause| inner.refuse(name.get_ref(), cause)).ok()
        });
        Some(read.collect())
    }

    /// Visits each table of an array of tables.
    pub fn tables(&mut self, key: &'static str, mut read: impl FnMut(&mut Table)) {
        let Some(value) = self.ask(key) else { return };
        let Some(items) = value.get_ref().as_array().filter(|items| !items.is_empty()) else {
            return self.refuse(key, BadValue::NotTables(self.path_of(key)));
        };
        for item in items.iter() {
            match item.get_ref().as_table() {
                Some(entries) => self.document.visit(entries, self.path_of(key), Some(item.span().start), &mut read),
                None => return self.refuse(key, BadValue::NotTables(self.path_of(key))),
            }
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &'a Path {
        self.document.folder
    }

    /// Reports a fault at the line of `key`, or at the table's own if the key is absent.
    pub fn fault(&self, key: &str, fault: ConfigFault) {
        self.document.found.borrow_mut().faults.push(self.document.locate(self.offset_of(key), fault));
    }

    pub fn refuse(&self, key: &str, cause: BadValue) {
        self.fault(key, ConfigFault::Value { key: self.path_of(key), cause });
    }

    pub fn warn(&self, key: &str, warning: Warning) {
        self.document.found.borrow_mut().warnings.push(self.document.locate(self.offset_of(key), warning));
    }

    fn ask(&mut self, key: &'static str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.asked.push(key);
        self.entries.get(key)
    }

    fn offset_of(&self, key: &str) -> Option<usize> {
        self.entries.get(key).map(|value| value.span().start).or(self.start)
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }
}

/// What `read` makes of an empty table, so that each default is written once, beside its key.
pub(super) fn defaults<T>(read: fn(&mut Table) -> T) -> T {
    Document::new("", None, Path::new(""), &[]).visit(&DeTable::new(), String::new(), None, read)
}

/// The known key most like `key`. Those of other tables count too, but less: a key is as often misplaced as misspelt.
fn nearest(key: &str, known: &[String]) -> String {
    fn split(path: &str) -> (&str, &str) {
        path.rsplit_once('.').unwrap_or(("", path))
    }
    let key = key.to_lowercase();
    let (table, name) = split(&key);
    let likeness = |known: &str| {
        let (known_table, known_name) = split(known);
        strsim::jaro_winkler(name, known_name) - if table == known_table { 0.0 } else { 0.15 }
    };
    known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).cloned().unwrap_or_default()
}
