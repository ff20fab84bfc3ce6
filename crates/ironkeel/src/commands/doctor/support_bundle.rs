//! A support bundle: a gzipped tar archive with one folder in it.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use ironkeel_core::config;
use ironkeel_core::model::Cluster;
use ironkeel_core::report::diagnosis::evidence::Evidence;

const FOLDER: &str = "ironkeel-support";
pub const CONFIG: &str = "cluster.yaml";
pub const EVIDENCE: &str = "evidence.json";
/// Evidence takes some 50 kB a node.
const MOST_BYTES: u64 = 500_000_000;

/// Appears under its name, readable by its owner alone, only once it is whole.
pub struct Writer(tar::Builder<GzEncoder<tempfile::NamedTempFile>>);

impl Writer {
    pub fn beside(path: &Path) -> Result<Self> {
        let file = crate::files::beside(path)?;
        Ok(Self(tar::Builder::new(GzEncoder::new(file, Compression::default()))))
    }

    pub fn add(&mut self, name: &str, text: &str) -> Result<()> {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(ironkeel_wire::system::now().cast_unsigned());
        Ok(self.0.append_data(&mut header, Path::new(FOLDER).join(name), text.as_bytes())?)
    }

    pub fn finish(self, path: &Path) -> Result<()> {
        crate::files::keep_new(self.0.into_inner()?.finish()?, path)
    }
}

/// Nothing is unpacked to disk.
pub fn read(path: &Path) -> Result<(Cluster, Evidence)> {
    let mut texts = BTreeMap::new();
    let mut archive = tar::Archive::new(GzDecoder::new(std::fs::File::open(path)?));
    for entry in archive.entries()? {
        let entry = entry.context("it is not a whole .tar.gz archive")?;
        let path = entry.path()?.into_owned();
        for (name, limit) in [(CONFIG, config::MAX_BYTES as u64 * 2), (EVIDENCE, MOST_BYTES)] {
            ensure!(
                !path.ends_with(name) || entry.size() <= limit,
                "its {name} is larger than {} MB",
                limit / 1_000_000
            );
        }
        if let Some(name) =
            [CONFIG, EVIDENCE].into_iter().find(|name| path.ends_with(Path::new(FOLDER).join(name)))
        {
            texts.insert(
                name,
                std::io::read_to_string(entry.take(MOST_BYTES)).context("it is damaged")?,
            );
        }
    }
    let text = |name: &str| texts.get(name).with_context(|| format!("it holds no {name}"));
    let evidence = Evidence::read(text(EVIDENCE)?).map_err(|why| anyhow!("{EVIDENCE}: {why}"))?;
    let parsed = config::parse(text(CONFIG)?);
    let first = parsed.diagnostics.first().map(|found| found.message.as_str()).unwrap_or_default();
    Ok((parsed.cluster.with_context(|| format!("its {CONFIG} is not valid: {first}"))?, evidence))
}
