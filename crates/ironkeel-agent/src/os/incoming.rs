//! An upload, as a reader.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::Receiver;

use ironkeel_wire::hash::Hasher;

pub struct Upload {
    chunks: Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl Upload {
    pub fn new(chunks: Receiver<Vec<u8>>) -> Self {
        Self { chunks, current: Cursor::default() }
    }
}

impl Read for Upload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let n = self.current.read(buffer)?;
            if n > 0 || buffer.is_empty() {
                return Ok(n);
            }
            let Ok(chunk) = self.chunks.recv() else { return Ok(0) };
            self.current = Cursor::new(chunk);
        }
    }
}

/// An upload that knows its digest.
pub struct Incoming {
    upload: Upload,
    hasher: Hasher,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.upload.read(buffer).inspect(|n| self.hasher.update(&buffer[..*n]))
    }
}

impl Incoming {
    pub fn new(chunks: Receiver<Vec<u8>>) -> Self {
        Self { upload: Upload::new(chunks), hasher: Hasher::default() }
    }

    /// Of the whole upload, however much of it has been read.
    pub fn digest(mut self) -> String {
        // Reading a channel cannot fail.
        let _ = io::copy(&mut self, &mut io::sink());
        self.hasher.finish()
    }
}
