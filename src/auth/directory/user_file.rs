//! Files that list users: CSV as spreadsheets save it, and Mosquitto's password files.

use csv::{ByteRecord, ReaderBuilder};

use super::user::{BadUser, User};
use crate::auth::hash::{Hash, HashError, MAX_PASSWORD};
use crate::auth::loader::content;
use crate::auth::passwords::entry;
use crate::base::Timestamp;
use crate::base::spreadsheet::{add_row, without_apostrophe};
use crate::config::{BadPattern, ClientIdPattern};

/// What a file says of one user. A field is `None` if the file has no column for it.
#[derive(Default)]
pub struct Row {
    pub name: String,
    pub secret: Secret,
    pub roles: Option<Vec<String>>,
    pub expires: Option<Option<Timestamp>>,
    pub is_disabled: Option<bool>,
    pub client_id: Option<Option<ClientIdPattern>>,
}

#[derive(Default)]
pub enum Secret {
    #[default]
    Blank,
    /// The user is to have no password.
    None,
    Password(String),
    Hash(Hash),
}

/// No text here or in [`BadRow`] quotes the file, since any cell may be a password in the wrong place.
#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    #[error("the file is UTF-16; save it as CSV in UTF-8")]
    Utf16,
    #[error("this is a workbook or an archive; save it as CSV in UTF-8")]
    Workbook,
    #[error(
        "the first row must name the columns, such as name, password and roles, parted by commas, semicolons or tabs; \
         or else each line must be NAME:HASH, as in a password file"
    )]
    NoHeader,
    #[error("two columns are headed {0}")]
    RepeatedColumn(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum BadRow {
    #[error("it is not UTF-8 text; save the file as CSV in UTF-8")]
    NotText,
    #[error("it has more cells than the header has; put a cell that holds the separator in quotes")]
    TooManyCells,
    #[error("a cell runs over several lines; a closing quote may be missing")]
    LineBreak,
    #[error("it is not NAME:HASH")]
    NoColon,
    #[error("the name is missing")]
    NoName,
    #[error("the name is a long number that a spreadsheet has rounded; format its column as text, and enter it again")]
    RoundedName,
    #[error(transparent)]
    User(#[from] BadUser),
    #[error("it has both a password and a hash")]
    BothSecrets,
    #[error("the password starts or ends with a space, which is rarely meant; `darter users add` can set such a one")]
    SpacedPassword,
    #[error("the password is a hash; head its column \"hash\"")]
    HashAsPassword,
    #[error("a password may have 65,535 bytes at most")]
    LongPassword,
    #[error("{}", match .0 {
        HashError::Unknown => "the hash is not a $6$, $7$, $argon2id$ or $scram-sha-256$ hash".into(),
        HashError::Damaged => "the hash is damaged or cut short".into(),
        HashError::TooCostly => .0.to_string(),
    })]
    Hash(#[from] HashError),
    #[error("expires must be a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z")]
    Expires,
    #[error("disabled must be true, false, yes, no, 1, 0 or empty")]
    Disabled,
    #[error("client_id {0}")]
    ClientId(#[from] BadPattern),
}

/// The place in a row of each of [`COLUMNS`].
struct Header {
    places: [Option<usize>; COLUMNS.len()],
    width: usize,
    separator: u8,
}

/// Hands `visit` each row that is not blank, with the number of its line. Gives the headings that mean nothing here.
pub fn read(bytes: &[u8], mut visit: impl FnMut(u64, Result<Row, BadRow>)) -> Result<Vec<String>, BadFile> {
    let bytes = match bytes {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [_, 0, ..] | [0, ..] => return Err(BadFile::Utf16),
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, ..] => return Err(BadFile::Workbook),
        _ => bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes),
    };
    for separator in [b',', b';', b'\t', b'|'] {
        let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(bytes);
        let mut lines = LineCounter { bytes, offset: 0, line: 1 };
        // Excel reads, and some programs write, a first line that names the separator.
        let is_content = |record: &ByteRecord| !is_blank(record) && !record.as_slice().starts_with(b"sep=");
        let mut records = reader.byte_records().map_while(Result::ok).skip_while(|record| !is_content(record));
        let Some(headings) = records.next() else { continue };
        let Some((header, ignored)) = Header::of(&headings, separator)? else { continue };
        for record in records.filter(|record| !is_blank(record)) {
            visit(lines.line_of(&record), header.row(&record));
        }
        return Ok(ignored);
    }
    read_password_file(bytes, visit).map(|()| Vec::new())
}

/// The header of what [`write_row`] writes.
pub fn write_header(out: &mut Vec<u8>) {
    add_row(COLUMNS.iter().map(|names| names[0]).filter(|&name| name != "password"), out);
}

pub fn write_row(user: &User, out: &mut Vec<u8>) {
    let hash = user.hash.as_ref().map_or(NO_HASH.into(), Hash::to_string);
    let expires = user.expires.map(|time| time.text().to_string()).unwrap_or_default();
    let client_id = user.client_id.as_ref().map(ClientIdPattern::to_string).unwrap_or_default();
    add_row([&*user.name, &hash, &user.roles.join(" "), &expires, &user.is_disabled.to_string(), &client_id], out);
}

fn read_password_file(bytes: &[u8], mut visit: impl FnMut(u64, Result<Row, BadRow>)) -> Result<(), BadFile> {
    let is_content = |(line, _): &(&[u8], u64)| content(&String::from_utf8_lossy(line)).is_some();
    let lines = || bytes.split(|&byte| byte == b'\n').zip(1..).filter(is_content);
    let row = |line| {
        let (name, hash) = entry(str::from_utf8(line).map_err(|_| BadRow::NotText)?).ok_or(BadRow::NoColon)?;
        Ok(Row { name: checked_name(name)?, secret: Secret::Hash(Hash::parse(hash)?), ..Row::default() })
    };
    if !lines().any(|(line, _)| row(line).is_ok()) {
        return Err(BadFile::NoHeader);
    }
    lines().for_each(|(line, number)| visit(number, row(line)));
    Ok(())
}

impl Header {
    /// `None` unless a column holds the names.
    fn of(headings: &ByteRecord, separator: u8) -> Result<Option<(Self, Vec<String>)>, BadFile> {
        let (mut places, mut ignored) = ([None; COLUMNS.len()], Vec::new());
        for (place, heading) in headings.iter().map(String::from_utf8_lossy).enumerate() {
            let plain = heading.to_lowercase().replace(|one: char| !one.is_alphanumeric(), "");
            match COLUMNS.iter().position(|names| names.iter().any(|name| name.replace('_', "") == plain)) {
                Some(column) if places[column].replace(place).is_some() => {
                    return Err(BadFile::RepeatedColumn(COLUMNS[column][0]));
                }
                None if !plain.is_empty() => ignored.push(format!("{:.64}", heading.trim())),
                _ => {}
            }
        }
        Ok(places[0].map(|_| (Self { places, width: headings.len(), separator }, ignored)))
    }

    fn row(&self, record: &ByteRecord) -> Result<Row, BadRow> {
        if record.iter().skip(self.width).any(|cell| !cell.trim_ascii().is_empty()) {
            return Err(BadRow::TooManyCells);
        }
        let mut cells = [None; COLUMNS.len()];
        for (cell, place) in cells.iter_mut().zip(self.places) {
            let bytes = place.map(|place| record.get(place).unwrap_or_default());
            *cell = bytes.map(str::from_utf8).transpose().map_err(|_| BadRow::NotText)?;
        }
        if cells.iter().flatten().any(|cell| cell.trim().contains(['\r', '\n']))
            || record.iter().any(|cell| self.has_swallowed_rows(cell))
        {
            return Err(BadRow::LineBreak);
        }
        let [name, _, hash, roles, expires, disabled, client_id] =
            cells.map(|cell| cell.map(|text| without_apostrophe(text.trim())));
        let names =
            |cell: &str| Vec::from_iter(cell.split([' ', ',', ';', '|']).filter(|it| !it.is_empty()).map(Into::into));
        Ok(Row {
            name: checked_name(name.unwrap_or_default())?,
            secret: secret(cells[1].filter(|text| !text.trim().is_empty()), hash.filter(|text| !text.is_empty()))?,
            roles: roles.map(names),
            expires: optional(expires, |text| Timestamp::parse(text).ok_or(BadRow::Expires))?,
            is_disabled: disabled.map(flag).transpose()?,
            client_id: optional(client_id, |text| Ok(text.parse()?))?,
        })
    }

    /// A note may have several lines. But a quote that is not closed takes in the rows that follow, or the end of the file.
    fn has_swallowed_rows(&self, cell: &[u8]) -> bool {
        let is_row = |line: &[u8]| 1 + line.iter().filter(|&&byte| byte == self.separator).count() >= self.width;
        cell.ends_with(b"\n") || cell.split(|byte| b"\r\n".contains(byte)).skip(1).any(is_row)
    }
}

fn checked_name(name: &str) -> Result<String, BadRow> {
    match name {
        "" => Err(BadRow::NoName),
        _ if name.contains("E+") && name.replace(',', ".").parse::<f64>().is_ok() => Err(BadRow::RoundedName),
        _ => Ok(User::named(name)?.name),
    }
}

fn secret(password: Option<&str>, hash: Option<&str>) -> Result<Secret, BadRow> {
    match (password, hash) {
        (None, None) => Ok(Secret::Blank),
        (Some(_), Some(hash)) if hash != NO_HASH => Err(BadRow::BothSecrets),
        (None, Some(NO_HASH)) => Ok(Secret::None),
        (None, Some(hash)) => Ok(Secret::Hash(Hash::parse(hash)?)),
        (Some(password), _) if password.trim() != password => Err(BadRow::SpacedPassword),
        (Some(password), _) if password.len() > MAX_PASSWORD => Err(BadRow::LongPassword),
        (Some(password), _) if Hash::parse(password).is_ok() => Err(BadRow::HashAsPassword),
        (Some(password), _) => Ok(Secret::Password(password.into())),
    }
}

fn flag(cell: &str) -> Result<bool, BadRow> {
    match &*cell.to_lowercase() {
        "true" | "yes" | "1" => Ok(true),
        "false" | "no" | "0" | "" => Ok(false),
        _ => Err(BadRow::Disabled),
    }
}

/// An empty cell stands for no value.
fn optional<T>(cell: Option<&str>, parse: impl Fn(&str) -> Result<T, BadRow>) -> Result<Option<Option<T>>, BadRow> {
    cell.map(|text| (!text.is_empty()).then(|| parse(text)).transpose()).transpose()
}

fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

/// Counts lines as an editor does. The CSV reader's own count lags behind empty lines and CRLF, and misses a lone CR.
struct LineCounter<'a> {
    bytes: &'a [u8],
    offset: usize,
    line: u64,
}

impl LineCounter<'_> {
    fn line_of(&mut self, record: &ByteRecord) -> u64 {
        let start = record.position().map_or(0, |position| position.byte() as usize);
        while let Some(&byte) = self.bytes.get(self.offset).filter(|byte| self.offset < start || b"\r\n".contains(byte))
        {
            self.offset += 1;
            self.line += u64::from(byte == b'\n' || (byte == b'\r' && self.bytes.get(self.offset) != Some(&b'\n')));
        }
        self.line
    }
}

/// The headings of each column, with its usual one first. Case, spaces and punctuation in them do not matter.
const COLUMNS: [&[&str]; 7] = [
    &["name", "user", "username"],
    &["password"],
    &["hash", "password_hash"],
    &["roles", "role"],
    &["expires"],
    &["disabled"],
    &["client_id"],
];

/// In place of the hash of a user who has no password.
const NO_HASH: &str = "none";
