//! Writing a backup as a tar archive.

use std::io::{self, BufReader, BufWriter, Read, Write};

pub struct TarWriter<W: Write>(tar::Builder<BufWriter<W>>);

struct Contents<F> {
    read: F,
    offset: u64,
    length: u64,
}

impl<W: Write> TarWriter<W> {
    pub fn new(out: W) -> Self {
        Self(tar::Builder::new(BufWriter::with_capacity(BUFFER, out)))
    }

    /// `read` fills a buffer from an offset of the file.
    pub fn add(&mut self, name: &str, length: u64, read: impl Fn(u64, &mut [u8]) -> io::Result<()>) -> io::Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(length);
        header.set_mode(0o600);
        self.0.append_data(&mut header, name, BufReader::with_capacity(BUFFER, Contents { read, offset: 0, length }))
    }

    pub fn finish(self) -> io::Result<()> {
        self.0.into_inner()?.flush()
    }
}

impl<F: Fn(u64, &mut [u8]) -> io::Result<()>> Read for Contents<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (self.length - self.offset).min(buffer.len() as u64);
        (self.read)(self.offset, &mut buffer[..count as usize])?;
        self.offset += count;
        Ok(count as usize)
    }
}

const BUFFER: usize = 256 * 1024;
