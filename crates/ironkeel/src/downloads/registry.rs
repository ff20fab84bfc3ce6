//! Pulls from a registry, every part verified by its digest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::base::digest;
use ironkeel_core::base::json::items;
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::model::outbound::{ImageReference, Registry};
use serde_json::{Value, json};

use super::{Downloads, Offer, persist, read};
use crate::files::{LocalFile, cache};
use crate::project::air_gap;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const IMAGE: &str = "application/vnd.oci.image.manifest.v1+json";
const DOCKER: &str = "application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const LARGEST_MANIFEST: usize = 4_000_000;

/// A repository on the server that has it.
pub(super) struct Source {
    registry: Registry,
    url: String,
}

pub(super) struct Manifest {
    pub tree: Value,
    bytes: Vec<u8>,
}

/// It becomes part of a path, so it is held to its form.
fn hex_of(descriptor: &Value) -> Result<&str> {
    let hex = descriptor["digest"].as_str().and_then(|digest| digest.strip_prefix("sha256:"));
    hex.filter(|hex| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .context("a part of it has no SHA-256")
}

impl Downloads {
    /// On its mirrors first, as a node would.
    pub(super) async fn find(&self, reference: &ImageReference) -> Result<(Source, Manifest)> {
        let listed =
            self.project.cluster.outbound.registries.iter().find(|it| it.host == reference.host);
        let (registry, mut errors) =
            (listed.cloned().unwrap_or(Registry::plain(&reference.host)), Vec::new());
        for root in registry.sources() {
            let source = Source {
                registry: registry.clone(),
                url: format!("{root}/{}", reference.repository),
            };
            match self.manifest(&source, reference.version()).await {
                Ok(manifest) => return Ok((source, manifest)),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        bail!("{}", errors.join("; "))
    }

    async fn manifest(&self, source: &Source, version: &str) -> Result<Manifest> {
        let url = format!("{}/manifests/{version}", source.url);
        let accept = format!("{INDEX}, {IMAGE}, {DOCKER}");
        let fetch = || async {
            read(self.get_from(Some(&source.registry), &url, &accept).await?, LARGEST_MANIFEST)
                .await
        };
        let bytes = persist(fetch).await?;
        ensure!(
            version.strip_prefix("sha256:").is_none_or(|hex| hex == digest::of(&bytes)),
            "wrong checksum: {url}"
        );
        Ok(Manifest {
            tree: serde_json::from_slice(&bytes)
                .with_context(|| format!("{url} is no manifest"))?,
            bytes,
        })
    }

    pub(super) async fn blob(&self, source: &Source, descriptor: &Value) -> Result<Offer> {
        let hex = hex_of(descriptor)?;
        let response = self
            .get_from(Some(&source.registry), &format!("{}/blobs/sha256:{hex}", source.url), "*/*")
            .await?;
        Ok(Offer { response, expected: Some((hex.to_owned(), "its manifest".to_owned())) })
    }

    /// An OCI archive. Its index stays whole, so that its digest does, and only the layers of
    /// `architectures` are in it.
    pub async fn image(
        &self,
        reference: &ImageReference,
        architectures: &BTreeSet<Arch>,
    ) -> Result<LocalFile> {
        let (source, top) = self.find(reference).await?;
        let (mut manifests, is_index) = (Vec::new(), top.tree["manifests"].is_array());
        for arch in architectures.iter().filter(|_| is_index) {
            let suits = |entry: &&Value| {
                entry["platform"]["os"] == "linux"
                    && entry["platform"]["architecture"] == arch.to_string()
            };
            let entry = items(&top.tree["manifests"])
                .find(suits)
                .with_context(|| format!("it is not built for {arch}"))?;
            manifests.push(self.manifest(&source, &format!("sha256:{}", hex_of(entry)?)).await?);
        }
        let mut blobs = BTreeMap::new();
        for Manifest { tree, .. } in manifests.iter().chain((!is_index).then_some(&top)) {
            for descriptor in items(&tree["layers"]).chain([&tree["config"]]) {
                let hex = hex_of(descriptor)?.to_owned();
                let path = cache()?.join("blobs").join(&hex);
                let fetch = || self.keep(&path, None, self.blob(&source, descriptor));
                blobs.insert(hex, persist(fetch).await?);
            }
        }
        if !is_index {
            let config: Value =
                serde_json::from_slice(&std::fs::read(&blobs[hex_of(&top.tree["config"])?].path)?)?;
            if let Some(arch) =
                architectures.iter().find(|arch| config["architecture"] != arch.to_string())
            {
                bail!("it is not built for {arch}");
            }
        }

        let entry = json!({
            "mediaType": top.tree["mediaType"].as_str().unwrap_or(if is_index { INDEX } else { IMAGE }),
            "digest": format!("sha256:{}", digest::of(&top.bytes)),
            "size": top.bytes.len(),
            "annotations": {"io.containerd.image.name": reference.to_string()},
        });
        let mut tar = tar::Builder::new(tempfile::NamedTempFile::new_in(cache()?)?);
        let mut add =
            |name: &str, bytes: &[u8]| air_gap::append(&mut tar, name, bytes.len() as u64, bytes);
        add("oci-layout", br#"{"imageLayoutVersion": "1.0.0"}"#)?;
        add(
            "index.json",
            json!({"schemaVersion": 2, "manifests": [entry]}).to_string().as_bytes(),
        )?;
        for Manifest { bytes, .. } in manifests.iter().chain([&top]) {
            add(&format!("blobs/sha256/{}", digest::of(bytes)), bytes)?;
        }
        for (hex, local) in blobs {
            air_gap::append(
                &mut tar,
                &format!("blobs/sha256/{hex}"),
                local.size,
                std::fs::File::open(&local.path)?,
            )?;
        }
        let path =
            cache()?.join("blobs").join(digest::of(reference.to_string())).with_extension("tar");
        tar.into_inner()?.persist(&path)?;
        LocalFile::verified(path, None).await
    }
}
