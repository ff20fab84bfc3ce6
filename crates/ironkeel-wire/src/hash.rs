//! Digests of streams and files.

use std::io::Read;
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, SHA512};

use crate::system;

/// A running SHA-256, for files too large to hold in memory.
pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    /// Of the kind that gave `digest`. Flatcar publishes SHA-512.
    pub fn like(digest: &str) -> Self {
        if digest.len() == 128 { Self(Context::new(&SHA512)) } else { Self::default() }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        hex::encode(self.0.finish())
    }

    pub fn of_file(path: &Path) -> std::io::Result<String> {
        Self::default().file(path)
    }

    pub fn file(mut self, path: &Path) -> std::io::Result<String> {
        let mut file = std::fs::File::open(path)?;
        let mut buffer = vec![0; system::CHUNK];
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(self.finish()),
                n => self.update(&buffer[..n]),
            }
        }
    }
}
