//! Reading all series as one.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::iter;
use std::path::{Path, PathBuf};

use super::entry::AuditEntry;
use super::series::Series;

/// Every entry, the oldest first. A line that is torn is left out. It blocks.
pub(super) fn entries(dir: &Path) -> io::Result<impl Iterator<Item = io::Result<AuditEntry>> + Send + use<>> {
    let mut all = Vec::new();
    for series in Series::ALL {
        all.push(series.files(dir)?.into_iter().flat_map(|(_, path)| of_file(path)).peekable());
    }
    Ok(iter::from_fn(move || {
        // An error comes before any time.
        let heads = all
            .iter_mut()
            .enumerate()
            .filter_map(|(index, series)| Some((series.peek()?.as_ref().ok().map(|entry| &entry.at), index)));
        let (_, earliest) = heads.min()?;
        all[earliest].next()
    }))
}

fn of_file(path: PathBuf) -> impl Iterator<Item = io::Result<AuditEntry>> + Send {
    let (file, error) = match File::open(path) {
        Ok(file) => (Some(file), None),
        // It may have been removed since it was listed.
        Err(cause) => (None, Some(cause).filter(|cause| cause.kind() != io::ErrorKind::NotFound)),
    };
    let lines = file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n')).chain(error.map(Err));
    lines.filter_map(|line| line.map(|line| serde_json::from_slice(&line).ok()).transpose())
}
