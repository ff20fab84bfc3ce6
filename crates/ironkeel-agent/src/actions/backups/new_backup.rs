//! Gathers what goes into a backup that a controller makes by itself.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::state::backup::{self, ArchiveManifest, BackupKind, FORMAT};
use ironkeel_wire::archive::{Contents, Packer, check_pairs, try_keys};

use crate::clients::etcd::key_counts::Store;
use crate::clients::etcd::{Etcd, snapshot};
use crate::state;

/// A member that has a leader.
pub async fn source() -> Result<Etcd> {
    Etcd::led(Duration::from_secs(15)).await
}

/// A backup whose keys have been tried, and whose snapshot is open.
pub struct NewBackup {
    pub contents: Contents,
    reader: snapshot::Reader,
}

impl NewBackup {
    pub async fn begin(etcd: &Etcd, config: String) -> Result<Self> {
        let (record, keyring) = (state::require_record()?, state::require_keyring()?);
        let samples = Store::Member(etcd).secrets().await?.samples;
        check_pairs(&keyring)
            .and_then(|()| try_keys(&keyring, &samples))
            .context("this control plane node's keys are damaged")?;
        let reader = snapshot::Reader::live(etcd).await?;
        let manifest = ArchiveManifest {
            format: FORMAT,
            cluster: record.name.clone(),
            cluster_id: record.cluster_id.clone(),
            taken: ironkeel_wire::system::now(),
            node: state::membership()?.context("this node has not joined")?.node,
            versions: record.versions,
            snapshot: reader.snapshot,
        };
        let history = state::history::all().unwrap_or_default();
        Ok(Self { contents: Contents { manifest, config, record, keyring, history }, reader })
    }

    pub fn name(&self, kind: BackupKind) -> String {
        let ArchiveManifest { cluster, cluster_id, taken, node, .. } = &self.contents.manifest;
        backup::name(&backup::name_start(cluster, cluster_id), *taken, node, kind)
    }

    /// Writes the whole tar file into `output`.
    pub async fn pack<W: Write>(&mut self, output: W) -> Result<W> {
        let mut packer = Packer::new(output, &self.contents)?;
        while let piece @ [_, ..] = &self.reader.next().await?[..] {
            packer.add(piece)?;
        }
        ensure!(
            state::require_keyring()?.generation == self.contents.keyring.generation,
            "the keys changed meanwhile"
        );
        packer.finish()
    }
}
