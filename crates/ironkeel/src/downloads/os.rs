//! Kernels, initrds and disk images. Each is verified here, before any disk is touched.

use anyhow::{Context, Result};
use ironkeel_core::model::artifact::Download;
use ironkeel_core::model::boot::BootFile;
use ironkeel_core::model::boot::vendor::{OsRelease, Part};

use super::{Downloads, Origin, Root, debian};
use crate::files::LocalFile;
use crate::project::air_gap;

impl Downloads {
    pub async fn source(&self, source: &BootFile) -> Result<LocalFile> {
        let work = async {
            if let BootFile::Debian(arch, _) = source
                && self.project.bundle()?.is_none()
            {
                debian::build(*arch, false, None).await?;
            }
            let local = match self.locate_source(source).await? {
                Origin::Here(LocalFile { path, digest, .. }) => {
                    LocalFile::verified(path, Some(digest).filter(|it| !it.is_empty())).await
                }
                remote => self.obtain(remote).await,
            }?;
            // A bundle's were checked when it was made.
            if let BootFile::Vendor(release, part) = source
                && self.project.bundle()?.is_none()
            {
                let (download, ..) = self.published(release, *part).await?;
                self.check_signature(release, &download.file, &local.path).await?;
            }
            Ok(local)
        };
        self.files.get(&format!("{source:?}"), work).await
    }

    /// A file of the user's that has no `sha256` gets an empty digest.
    pub(super) async fn locate_source(&self, source: &BootFile) -> Result<Origin> {
        match source {
            BootFile::File { path, sha256 } => {
                let digest = sha256.clone().unwrap_or_default();
                LocalFile::new(self.project.carried(path), digest).map(Origin::Here)
            }
            _ if let Some(bundle) = self.project.bundle()? => {
                bundle.file(&air_gap::source_name(source)).map(Origin::Here)
            }
            BootFile::Debian(arch, part) => {
                LocalFile::new(debian::folder(*arch)?.join(part.file()), String::new())
                    .map(Origin::Here)
            }
            BootFile::Url { url, sha256 } => Ok(Origin::Remote {
                path: self.place("os", sha256)?,
                url: url.clone(),
                digest: sha256.clone(),
                witness: "`sha256`".to_owned(),
            }),
            BootFile::Vendor(release, part) => self.vendors(release, *part).await,
        }
    }

    /// The file, its digest, and the list that says so.
    async fn published(
        &self,
        release: &OsRelease,
        part: Part,
    ) -> Result<(Download, String, String)> {
        let (text, witness) = self.read_list(&release.index(part)).await?;
        let (download, digest) = release
            .find(part, &text)
            .with_context(|| format!("{witness} has no checksum for it"))?;
        Ok((download, digest, witness))
    }

    async fn vendors(&self, release: &OsRelease, part: Part) -> Result<Origin> {
        let (download, digest, witness) = self.published(release, part).await?;
        match self.root() {
            Root::Folder(folder) => {
                LocalFile::new(folder.join(download.file), digest).map(Origin::Here)
            }
            Root::Url(base) => Ok(Origin::Remote {
                path: self.place(&base, &download.file)?,
                url: format!("{base}{}", download.file),
                digest,
                witness,
            }),
        }
    }
}
