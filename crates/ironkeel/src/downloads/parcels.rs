//! An artifact as nodes get it: where they can download it, the digests of its files, and those
//! files packed. Packing is costly and follows from the download's digest, so the cache keeps it.

use std::fs;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use ironkeel_core::base::digest;
use ironkeel_core::model::artifact::{Arch, Artifact, LARGEST_PROGRAM, Packing};
use ironkeel_core::model::outbound::host_of;
use ironkeel_core::observed::Facts;
use ironkeel_wire::parcel::{self, Entry, Manifest};
use ironkeel_wire::protocol::Location;
use tempfile::NamedTempFile;
use tokio::sync::{OnceCell, Semaphore};

use super::{Downloads, Origin};
use crate::files::{LocalFile, SHA256_DIGITS, cache};

const FOLDER: &str = "parcels-1";

/// So that what is needed first is ready first.
static PACKERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from)));

pub struct Parcel {
    pub artifact: Artifact,
    arch: Arch,
    /// Of the download.
    digest: String,
    /// Absent if it is no use to nodes.
    pub location: Option<Location>,
    /// Set once, by the first source that can vouch for it.
    pub manifest: OnceLock<Manifest>,
    packed: OnceCell<Option<(PathBuf, Manifest)>>,
}

impl Downloads {
    /// Fetches nothing but a checksum.
    pub async fn parcel(&self, artifact: &Artifact, arch: Arch) -> Result<Parcel> {
        let origin = match artifact {
            Artifact::Release(release) => self.locate(&release.download(arch)).await?,
            Artifact::Images { .. } => Origin::Here(self.artifact(artifact, arch).await?),
        };
        let (digest, size, location) = match origin {
            Origin::Here(local) => (local.digest, local.size, None),
            Origin::Remote { url, digest, .. } => {
                (digest.clone(), LARGEST_PROGRAM, self.location(url, digest))
            }
        };
        let (artifact, manifest, packed) = (artifact.clone(), OnceLock::new(), OnceCell::new());
        let parcel = Parcel { artifact, arch, digest: digest.clone(), location, manifest, packed };
        let known = match parcel.artifact.packing() {
            Packing::Single(name) => Some(vec![Entry { name: name.to_owned(), size, digest }]),
            Packing::Archive { .. } => parcel.cached().map(|(_, manifest)| manifest),
        };
        Ok(Parcel { manifest: known.map(OnceLock::from).unwrap_or_default(), ..parcel })
    }

    fn location(&self, url: String, digest: String) -> Option<Location> {
        let (cluster, entry, host) = (&self.project.cluster, self.entry_for(&url), host_of(&url));
        let is_this_machine =
            host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        if is_this_machine || !cluster.fetches_on_nodes {
            return None;
        }
        Some(Location {
            roots: cluster.trust(entry.and_then(|it| it.ca.as_ref())),
            login: self.login(entry.and_then(|it| it.login.as_ref())).ok()?,
            proxy: None,
            proxy_login: None,
            url,
            digest,
        })
    }

    /// `location` by the way that `node` has to take.
    pub fn route(&self, location: &Location, node: &str, facts: &Facts) -> Result<Location> {
        let (cluster, mut location) = (&self.project.cluster, location.clone());
        if let Some((proxy, node)) = cluster.outbound.proxy.as_ref().zip(cluster.node(node))
            && let Some((_, url)) = proxy
                .route(&location.url, &proxy.exceptions(cluster, node, &facts.addresses, false))
        {
            (location.proxy, location.proxy_login) =
                (Some(url.clone()), self.login(proxy.login.as_ref())?);
        }
        Ok(location)
    }
}

impl Parcel {
    /// The download as it is, on this machine.
    pub async fn local(&self, downloads: &Downloads) -> Result<LocalFile> {
        downloads.artifact(&self.artifact, self.arch).await
    }

    fn path(&self) -> Result<PathBuf> {
        let key = digest::of(format!("{} {:?}", self.digest, self.artifact.packing().names()));
        Ok(cache()?.join(FOLDER).join(key))
    }

    fn cached(&self) -> Option<(PathBuf, Manifest)> {
        let path = self.path().ok().filter(|it| it.exists())?;
        let manifest = serde_json::from_slice(&fs::read(path.with_extension("json")).ok()?).ok()?;
        Some((path, manifest))
    }

    /// So that the next run packs it again.
    pub fn discard(&self) {
        let _ = self.path().map(fs::remove_file);
    }

    /// Absent for an image archive, whose layers are compressed already, and if it cannot be made.
    /// The download as it is then goes instead, or shows what is wrong.
    pub async fn packed(&self, downloads: &Downloads) -> Option<&(PathBuf, Manifest)> {
        let make = async || {
            let (local, path) = (self.local(downloads).await?, self.path()?);
            let (_turn, packing) = (PACKERS.acquire().await?, self.artifact.packing());
            let work = move || pack(&local, packing, &path).map(|manifest| (path, manifest));
            tokio::task::spawn_blocking(work).await?
        };
        let find = async || match (&self.artifact, self.cached()) {
            (Artifact::Images { .. }, _) => None,
            (_, None) => make()
                .await
                .inspect_err(|why| tracing::info!("cannot pack {}: {why:#}", self.artifact))
                .ok(),
            (_, cached) => cached,
        };
        let packed = self.packed.get_or_init(find).await.as_ref()?;
        self.manifest.get_or_init(|| packed.1.clone());
        Some(packed)
    }

    /// Reads the download for it, if nothing else has vouched for its files.
    pub async fn listed(&self, downloads: &Downloads) -> Result<&Manifest> {
        if self.manifest.get().is_none() && self.packed(downloads).await.is_none() {
            let (LocalFile { path, digest, .. }, packing) =
                (self.local(downloads).await?, self.artifact.packing());
            let read = move || {
                parcel::pack(&path, &digest, packing, io::sink())
                    .with_context(|| format!("from {}", path.display()))
            };
            let _ = self.manifest.set(tokio::task::spawn_blocking(read).await??);
        }
        self.manifest.get().context("its files are not known")
    }
}

fn pack(local: &LocalFile, packing: Packing, path: &Path) -> Result<Manifest> {
    let folder = path.parent().unwrap_or(path);
    let file = fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder))?;
    let manifest = parcel::pack(&local.path, &local.digest, packing, file.as_file())?;
    // One that is missing or cut short is only made again.
    fs::write(path.with_extension("json"), serde_json::to_vec(&manifest)?)?;
    file.persist(path)?;
    Ok(manifest)
}

/// The agent for a blank host, which has no zstd.
pub fn gzipped(agent: &LocalFile) -> io::Result<Vec<u8>> {
    let path = cache().ok().map(|it| it.join(FOLDER).join(&agent.digest).with_extension("gz"));
    // Its digest follows it in the cache, so one that is damaged or cut short is only made again.
    let seal = |bytes: &[u8]| digest::of(bytes).into_bytes();
    let mut bytes = path.iter().find_map(|it| fs::read(it).ok()).unwrap_or_default();
    let sealed = bytes.split_off(bytes.len().saturating_sub(SHA256_DIGITS));
    if sealed == seal(&bytes) {
        return Ok(bytes);
    }
    bytes.clear();
    let file = fs::File::open(&agent.path)?;
    flate2::read::GzEncoder::new(file, flate2::Compression::new(2)).read_to_end(&mut bytes)?;
    if let Some((path, folder)) = path.as_ref().and_then(|it| Some((it, it.parent()?))) {
        let _ = fs::create_dir_all(folder)
            .and_then(|()| fs::write(path, [&bytes[..], &seal(&bytes)].concat()));
    }
    Ok(bytes)
}
