//! An upload, as a reader that knows the digest of what it gave.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::Receiver;

use ironkeel_wire::hash::Hasher;

pub struct Incoming {
    chunks: Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
    hasher: Hasher,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let n = self.current.read(buffer)?;
            if n > 0 || buffer.is_empty() {
                return Ok(n);
            }
            let Ok(chunk) = self.chunks.recv() else { return Ok(0) };
            self.hasher.update(&chunk);
            self.current = Cursor::new(chunk);
        }
    }
}

impl Incoming {
    pub fn new(chunks: Receiver<Vec<u8>>) -> Self {
        Self { chunks, current: Cursor::default(), hasher: Hasher::default() }
    }

    /// Of the whole upload, however much of it has been read.
    pub fn digest(mut self) -> String {
        self.chunks.iter().for_each(|chunk| self.hasher.update(&chunk));
        self.hasher.finish()
    }
}
