//! Learns, before anything is asked or changed, that all that a plan must download exists.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::StreamExt;
use ironkeel_core::base::text::{first, list};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::observed::World;
use ironkeel_core::plan::Plan;
use ironkeel_core::plan::downloads::{self, NeededDownload};

use ironkeel_core::model::boot::BootFile;

use super::{AT_ONCE, Downloads, Origin, debian, noted_digest};
use crate::files::SHA256_DIGITS;

const SHOWN_CAUSES: usize = 3;

/// The refusal of `plan`, if one of its downloads cannot be had. What is in a folder, a bundle or
/// the cache needs no network, and of the rest only the answer's head is read.
pub async fn unavailable(downloads: &Downloads, world: &World, plan: &Plan) -> Option<Finding> {
    let needed = downloads::of(&downloads.project.cluster, world, plan);
    let looks =
        needed.iter().map(async |supply| Some((supply, downloads.look(supply).await.err()?)));
    let looks = futures_util::stream::iter(looks).buffered(4 * AT_ONCE).collect::<Vec<_>>().await;
    let missing = Vec::from_iter(looks.into_iter().flatten());
    let names = BTreeSet::from_iter(missing.iter().map(|(supply, _)| supply.to_string()));
    let causes = first(SHOWN_CAUSES, missing.iter().map(|(_, error)| format!("{error:#}")));
    (!missing.is_empty()).then(|| {
        Finding::error(Id::DownloadUnavailable, format!("cannot get {}", list(names)))
            .cause(causes.join("\n"))
            .fix("check the versions in the file, `artifacts`, and this machine's way to the downloads; a site's own CA goes in `trustedCAs`")
    })
}

impl Downloads {
    pub async fn look(&self, supply: &NeededDownload<'_>) -> Result<()> {
        let origin = match supply {
            NeededDownload::Program(release, arch) => self.locate(&release.download(*arch)).await?,
            NeededDownload::Os { source: BootFile::Debian(arch, _), .. }
                if self.project.bundle()?.is_none() && !debian::folder(*arch)?.exists() =>
            {
                return debian::require_tools();
            }
            NeededDownload::Os { source, .. } => self.locate_source(source).await?,
        };
        let Origin::Remote { path, url, digest, .. } = origin else { return Ok(()) };
        // The cache notes SHA-256, whatever the vendor publishes.
        if noted_digest(&path).is_some_and(|it| it == digest || digest.len() != SHA256_DIGITS) {
            return Ok(());
        }
        // Not HEAD, which signed URLs and some proxies refuse.
        super::persist(|| self.get(&url, "*/*")).await.map(drop)
    }
}
