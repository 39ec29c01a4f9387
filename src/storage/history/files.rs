//! The files of the history, and their two forms.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::base::{Timestamp, bloom, write_secret};
use crate::observe::Happening;

/// `NUMBER.jsonl` while it is being written, and then `NUMBER-FIRST-LAST.jsonl.zst`.
#[derive(Clone, Debug)]
pub struct HistoryFile {
    pub(super) dir: PathBuf,
    pub(super) number: u64,
    /// The earliest and the latest time in it, once it is sealed.
    pub(super) times: Option<(Timestamp, Timestamp)>,
    pub(super) length: u64,
}

/// What sealing needs to know of an open file's events.
#[derive(Default)]
pub(super) struct Summary {
    /// The earliest and the latest.
    pub times: Option<(Timestamp, Timestamp)>,
    client_hashes: Vec<u32>,
}

impl HistoryFile {
    /// In order. Of two with one number, which a crash can leave, the sealed one comes first.
    pub fn list(dir: &Path) -> io::Result<Vec<Self>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let length = entry.metadata().map_or(0, |metadata| metadata.len());
            files.extend(entry.file_name().to_str().and_then(|name| Self::parse(dir, name, length)));
        }
        files.sort_by_key(|file| (file.number, file.times.is_none()));
        Ok(files)
    }

    fn parse(dir: &Path, name: &str, length: u64) -> Option<Self> {
        let mut numbers =
            name.split_once('.')?.0.split('-').map(|digits| digits.parse().ok().filter(|&number| number < 1 << 63));
        let number = numbers.next()??;
        let times = numbers.next().flatten().map(Timestamp).zip(numbers.next().flatten().map(Timestamp));
        Some(Self { dir: dir.into(), number, times, length }).filter(|file| file.path() == dir.join(name))
    }

    pub(super) fn path(&self) -> PathBuf {
        self.dir.join(match self.times {
            None => format!("{:010}.jsonl", self.number),
            Some((first, last)) => format!("{:010}-{}-{}.jsonl.zst", self.number, first.0, last.0),
        })
    }

    /// Replaces an open file with its sealed form.
    pub(super) fn seal(&self, summary: &Summary) -> io::Result<Option<Self>> {
        let filter = bloom::build(summary.client_hashes.clone());
        let header = [SKIPPABLE_FRAME, filter.len() as u32].map(u32::to_le_bytes).concat();
        let mut encoder = zstd::Encoder::new([header, filter].concat(), 1)?;
        encoder.include_checksum(true)?;
        encoder.window_log(WINDOW_LOG)?;
        io::copy(&mut File::open(self.path())?.take(MAX_TEXT), &mut encoder)?;
        let bytes = encoder.finish()?;

        let sealed = summary.times.map(|_| Self { times: summary.times, length: bytes.len() as u64, ..self.clone() });
        sealed.iter().try_for_each(|sealed| write_secret(&sealed.path(), &bytes))?;
        fs::remove_file(self.path()).map(|()| sealed)
    }

    /// Its events, or those of one client, with their times on the wall clock. A line that is torn, or that a later
    /// release has written, is left out. It blocks.
    pub fn read(&self, client: Option<&str>) -> io::Result<Vec<Happening>> {
        let text = match self.read_text(client) {
            // It has been sealed or removed since it was listed.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let sealed = Self::list(&self.dir)?
                    .into_iter()
                    .find(|file| file.number == self.number && file.times != self.times);
                return sealed.map_or(Ok(Vec::new()), |sealed| sealed.read(client));
            }
            text => {
                text.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", self.path().display())))?
            }
        };
        let needle = client.map(|client| format!("\"client\":{}", serde_json::Value::from(client))).unwrap_or_default();
        let finder = memchr::memmem::Finder::new(&needle);
        let candidates = lines(&text).filter(|line| finder.find(line).is_some());
        let happenings = candidates.filter_map(|line| serde_json::from_slice::<Happening>(line).ok());
        Ok(happenings.filter(|happening| client.is_none_or(|client| *happening.client == *client)).collect())
    }

    fn read_text(&self, client: Option<&str>) -> io::Result<Vec<u8>> {
        let (mut file, mut text) = (File::open(self.path())?, Vec::new());
        if self.times.is_none() {
            return file.take(MAX_TEXT).read_to_end(&mut text).map(|_| text);
        }
        let (mut header, mut filter) = ([0; 8], Vec::new());
        file.read_exact(&mut header)?;
        (&mut file).take(u64::from_le_bytes(header) >> 32).read_to_end(&mut filter)?;
        if client.is_none_or(|client| bloom::may_hold(&filter, bloom::hash(0, client.as_bytes()))) {
            zstd::Decoder::new(file)?.take(MAX_TEXT).read_to_end(&mut text)?;
        }
        Ok(text)
    }
}

impl Summary {
    pub fn add(&mut self, Happening { at, client, .. }: &Happening) {
        self.times = Some(self.times.map_or((*at, *at), |(first, last)| (first.min(*at), last.max(*at))));
        self.client_hashes.push(bloom::hash(0, client.as_bytes()));
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// The magic number of a frame that a Zstandard decoder passes over (RFC 8878, section 3.1.2), so `zstdcat` reads the files.
const SKIPPABLE_FRAME: u32 = 0x184D_2A50;
/// A window of 32 KiB keeps the compressor small, and each line resembles the last few.
const WINDOW_LOG: u32 = 15;
/// Far more than a file holds.
const MAX_TEXT: u64 = 16 << 20;
