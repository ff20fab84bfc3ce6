//! Manifests that are not plain files: those at a URL, and those that kustomize builds.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::model::addons::RemoteManifest;
use ironkeel_core::model::artifact::{Arch, Artifact, Program, Release};
use ironkeel_wire::unpack::unpack;

use super::Downloads;
use crate::files::{self, LocalFile};
use crate::project::air_gap;

/// A kustomization may clone a repository.
const BUILD_TIME: Duration = Duration::from_secs(300);

impl Downloads {
    pub async fn remote_manifest(&self, remote: &RemoteManifest) -> Result<LocalFile> {
        match self.project.bundle()? {
            Some(bundle) => bundle.file(&air_gap::manifest_name(remote)),
            None => {
                self.cached(
                    &self.place("manifests", &remote.sha256)?,
                    &remote.url,
                    &remote.sha256,
                    "`sha256`",
                )
                .await
            }
        }
    }

    /// What the real kustomize makes of `folder`, on this machine, since it may name any file here.
    pub async fn kustomize(&self, folder: &Path) -> Result<String> {
        let program = self.kustomize_program().await.context("cannot get kustomize")?;
        let mut command = tokio::process::Command::new(program);
        let built =
            command.arg("build").arg(folder).stdin(Stdio::null()).kill_on_drop(true).output();
        let built =
            tokio::time::timeout(BUILD_TIME, built).await.context("kustomize did not finish")??;
        ensure!(
            built.status.success(),
            "kustomize failed: {}",
            String::from_utf8_lossy(&built.stderr).trim()
        );
        Ok(String::from_utf8(built.stdout)?)
    }

    async fn kustomize_program(&self) -> Result<PathBuf> {
        let release =
            Release { program: Program::Kustomize, version: self.project.cluster.kustomize };
        let mut download =
            release.download(Arch::from_machine(std::env::consts::ARCH).unwrap_or_default());
        if cfg!(target_os = "macos") {
            download.file = download.file.replace("_linux_", "_darwin_");
        }
        let archive = self.fetch(&download).await?;
        let folder = files::cache()?.join("kustomize");
        let program = folder.join(&archive.digest);
        if !program.exists() {
            let archive = LocalFile::verified(archive.path, Some(archive.digest)).await?;
            std::fs::create_dir_all(&folder)?;
            let mut draft = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(0o755))
                .tempfile_in(&folder)?;
            unpack(
                File::open(archive.path)?,
                Artifact::Release(release).packing(),
                |name, content| match name {
                    "kustomize" => Ok(std::io::copy(content, &mut draft).map(drop)?),
                    _ => Ok(()),
                },
            )?;
            draft.as_file().sync_all()?;
            draft.into_temp_path().persist(&program)?;
        }
        Ok(program)
    }
}
