//! Checksummed frames, of which every file is made.
//!
//! A frame is laid out as in a [`Batch`](crate::broker::journal::Batch): length, checksum, label, body. A record's label is
//! its position. Other frames use labels that no record has.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::error::Result;
use super::folder::{File, IO_SIZE};
use crate::broker::journal::{FRAME_HEADER, parse_header, record};

pub struct Frame<'a> {
    pub label: u64,
    pub body: &'a [u8],
    /// The offset in the file that follows the frame.
    pub end: u64,
}

impl<'a> Frame<'a> {
    /// The bytes that it takes in its file.
    pub fn span(&self) -> Range<u64> {
        self.end - (FRAME_HEADER + self.body.len()) as u64..self.end
    }

    pub fn decode<T: Deserialize<'a>>(&self) -> Option<T> {
        postcard::from_bytes(self.body).ok()
    }
}

/// Reads consecutive frames from part of a file.
pub struct Frames<'a> {
    file: &'a File,
    /// Where the next frame starts.
    offset: u64,
    end: u64,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl<'a> Frames<'a> {
    pub fn new(file: &'a File, offset: u64, end: u64) -> Self {
        Self { file, offset, end, buffer: Vec::new(), buffer_offset: offset }
    }

    /// The next frame, unless the end or something that is not a sound frame comes first.
    pub fn next(&mut self) -> Result<Option<Frame<'_>>> {
        Ok(self.check(|_, _| true)?.map(|length| self.take(length)))
    }

    /// The next sound frame whose label and length are `plausible`, after any number of other bytes.
    pub fn search(&mut self, plausible: impl Fn(u64, usize) -> bool) -> Result<Option<Frame<'_>>> {
        while self.offset < self.end {
            match self.check(&plausible)? {
                Some(length) => return Ok(Some(self.take(length))),
                None => self.offset += 1,
            }
        }
        Ok(None)
    }

    /// The whole length of the frame that starts here, if it is sound.
    #[inline]
    fn check(&mut self, plausible: impl Fn(u64, usize) -> bool) -> Result<Option<usize>> {
        let Some(header) = self.peek(FRAME_HEADER)?.and_then(<[u8]>::first_chunk) else { return Ok(None) };
        let ((length, label), salt) = (parse_header(header), self.file.salt);
        if !plausible(label.0, length) {
            return Ok(None);
        }
        let frame = self.peek(length.saturating_add(FRAME_HEADER))?;
        Ok(frame.filter(|frame| frame[4..8] == checksum(salt, frame)).map(<[u8]>::len))
    }

    #[inline]
    fn take(&mut self, length: usize) -> Frame<'_> {
        let frame = &self.buffer[(self.offset - self.buffer_offset) as usize..][..length];
        let (header, body) = frame.split_first_chunk().expect("a checked frame has a header");
        self.offset += length as u64;
        Frame { label: parse_header(header).1.0, body, end: self.offset }
    }

    /// The next `length` bytes, if there are so many.
    #[inline]
    fn peek(&mut self, length: usize) -> Result<Option<&[u8]>> {
        let left = self.end.saturating_sub(self.offset);
        if length as u64 > left.min(LONGEST) {
            return Ok(None);
        }
        if self.offset + length as u64 > self.buffer_offset + self.buffer.len() as u64 {
            self.buffer.resize(left.min(length.max(IO_SIZE) as u64) as usize, 0);
            self.buffer_offset = self.offset;
            self.file.read(self.offset, &mut self.buffer)?;
        }
        Ok(Some(&self.buffer[(self.offset - self.buffer_offset) as usize..][..length]))
    }
}

/// Appends a frame to `out`.
pub fn encode(salt: u32, label: u64, body: &impl Serialize, out: &mut Vec<u8>) {
    enclose(salt, label, out, |out| record::encode(body, out));
}

/// Appends a frame around what `write_body` appends.
pub fn enclose(salt: u32, label: u64, out: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 8]);
    out.extend_from_slice(&label.to_le_bytes());
    write_body(out);
    let frame = &mut out[start..];
    let length = (frame.len() - FRAME_HEADER) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    set_checksum(salt, frame);
}

/// Fills in the checksum of one frame.
#[inline]
pub fn set_checksum(salt: u32, frame: &mut [u8]) {
    let checksum = checksum(salt, frame);
    frame[4..8].copy_from_slice(&checksum);
}

/// The length joins the seed, so that one pass over the label and the body covers everything.
#[inline]
fn checksum(salt: u32, frame: &[u8]) -> [u8; 4] {
    crc32c::crc32c_append(salt ^ (frame.len() - FRAME_HEADER) as u32, &frame[8..]).to_le_bytes()
}

/// No frame is longer, so a damaged length cannot make a reader allocate more.
const LONGEST: u64 = i32::MAX as u64;
