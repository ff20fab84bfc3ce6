//! etcd's database as a stream of pieces, which takes no room on the node.

use std::fs::File;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::state::backup::Snapshot;
use ironkeel_wire::archive::{DIGEST_BYTES, PIECE};
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::https;
use serde_json::Value;

use super::{Etcd, number};
use crate::os::{process, systemd};

const SILENCE: Duration = Duration::from_secs(60);

pub struct Reader {
    pub snapshot: Snapshot,
    source: Source,
    /// Read, and not yet given out.
    ahead: Vec<u8>,
}

enum Source {
    Gateway(Lines),
    /// The digest that etcd would add follows the file.
    File(File, Option<Hasher>),
}

struct Lines {
    response: reqwest::Response,
    buffer: Vec<u8>,
}

impl Lines {
    /// The next message's bytes, and how many follow, not counting the digest.
    async fn next(&mut self) -> Result<Option<(Vec<u8>, u64)>> {
        loop {
            let mut line = Vec::new();
            std::io::BufRead::read_until(&mut &self.buffer[..], b'\n', &mut line)?;
            if line.ends_with(b"\n") {
                self.buffer.drain(..line.len());
                let message: Value = serde_json::from_slice(&line)?;
                let result = &message["result"];
                let Some(blob) = result["blob"].as_str() else {
                    bail!("etcd gives no snapshot: {message}")
                };
                return Ok(Some((
                    BASE64_STANDARD.decode(blob)?,
                    number(&result["remaining_bytes"]),
                )));
            }
            let chunk = tokio::time::timeout(SILENCE, self.response.chunk())
                .await
                .context("etcd fell silent")?;
            match chunk.map_err(|error| anyhow!("etcd: {}", https::cause(&error)))? {
                Some(chunk) => self.buffer.extend_from_slice(&chunk),
                None => return Ok(None),
            }
        }
    }
}

impl Reader {
    pub async fn live(etcd: &Etcd) -> Result<Self> {
        let revision = etcd.store().await?.revision;
        let mut lines =
            Lines { response: etcd.stream("/v3/maintenance/snapshot").await?, buffer: Vec::new() };
        let (ahead, left) = lines.next().await?.context("etcd gives no snapshot")?;
        let snapshot = Snapshot { bytes: ahead.len() as u64 + left + DIGEST_BYTES, revision };
        Ok(Self { snapshot, source: Source::Gateway(lines), ahead })
    }

    /// A member that starts with no quorum serves no client, so its file is the only way in. A
    /// clean stop first writes into that all that the member has applied.
    pub async fn stopped(etcd: Release) -> Result<Self> {
        if systemd::show().await?.contains_key(&Unit::Etcd) {
            systemd::job("stop", &Unit::Etcd.service()).await?;
        }
        let path = layout::ETCD_DATABASE;
        let status = process::run(
            &etcd.file("etcdutl"),
            &["snapshot", "status", "--write-out=json", path],
            900,
        )
        .await?;
        let file = File::open(path).with_context(|| format!("cannot read {path}"))?;
        let revision = number(&serde_json::from_str::<Value>(&status)?["revision"]);
        let snapshot = Snapshot { bytes: file.metadata()?.len() + DIGEST_BYTES, revision };
        Ok(Self {
            snapshot,
            source: Source::File(file, Some(Hasher::default())),
            ahead: Vec::new(),
        })
    }

    /// Empty at the end.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        let mut piece = std::mem::take(&mut self.ahead);
        match &mut self.source {
            Source::Gateway(lines) => {
                while piece.len() < PIECE
                    && let Some((bytes, _)) = lines.next().await?
                {
                    piece.extend_from_slice(&bytes);
                }
            }
            Source::File(file, hasher) => {
                file.take(PIECE as u64).read_to_end(&mut piece)?;
                hasher.iter_mut().for_each(|hasher| hasher.update(&piece));
                if let Some(hasher) = hasher.take_if(|_| piece.is_empty()) {
                    piece = hex::decode(hasher.finish())?;
                }
            }
        }
        Ok(piece)
    }
}
