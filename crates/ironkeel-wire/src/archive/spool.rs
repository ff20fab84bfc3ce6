//! A temporary file for a backup on its way from a node. It has no name, and is encrypted to a key
//! that only this process has, so the cluster's keys never lie on this machine's disk in the clear.

use std::fs::File;
use std::io::{BufReader, Seek, Write};
use std::path::Path;

use age::pq::Identity;
use age::stream::StreamWriter;
use anyhow::Result;

use super::read::Stream;

pub struct Spool {
    writer: StreamWriter<File>,
    key: Identity,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let key = Identity::generate();
        let recipient = key.to_public();
        let encryptor =
            age::Encryptor::with_recipients([&recipient as &dyn age::Recipient].into_iter())?;
        Ok(Self { writer: encryptor.wrap_output(tempfile::tempfile_in(folder)?)?, key })
    }

    pub fn add(&mut self, piece: &[u8]) -> Result<()> {
        Ok(self.writer.write_all(piece)?)
    }

    /// All that was added, to be read.
    pub fn finish(self) -> Result<Box<dyn Stream>> {
        let mut file = self.writer.finish()?;
        file.rewind()?;
        let decryptor = age::Decryptor::new_buffered(BufReader::new(file))?;
        Ok(Box::new(decryptor.decrypt([&self.key as &dyn age::Identity].into_iter())?))
    }
}
