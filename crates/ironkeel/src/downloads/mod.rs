//! Gets artifacts onto the operator's machine: from upstream or a mirror, verified, and once.

mod availability;
mod charts;
pub mod debian;
mod http;
mod manifests;
mod offers;
mod os;
pub mod parcels;
mod registry;
mod signature;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use ironkeel_core::base::digest;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Mirror;
use ironkeel_core::model::artifact::{Arch, Artifact, Download};
use ironkeel_core::model::checksums::{self, TrustedChecksum};
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::system::held;
use reqwest::Response;
use tokio::sync::{OnceCell, Semaphore};

use crate::files::{self, LocalFile, SHA256_DIGITS, cache};
use crate::project::Project;
use crate::project::air_gap::{self, Unpacked};
pub use availability::unavailable;
use http::{drain, persist, read, shown};

/// Of the file beside a cached one that holds its digest.
const NOTE: &str = "verified";
const AT_ONCE: usize = 4;
const LARGEST_CHECKSUM_FILE: usize = 1024 * 1024;

/// Work that is done once for each key, however many nodes ask.
struct Once<T>(Mutex<BTreeMap<String, Slot<T>>>);
type Slot<T> = Arc<OnceCell<Result<T, String>>>;

impl<T: Clone> Once<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    async fn get(&self, key: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        let slot = held(&self.0).entry(key.to_owned()).or_default().clone();
        slot.get_or_init(|| async { work.await.map_err(|error| format!("{error:#}")) })
            .await
            .clone()
            .map_err(anyhow::Error::msg)
    }
}

pub struct Downloads {
    project: Project,
    origins: Once<Origin>,
    files: Once<LocalFile>,
    running: Semaphore,
}

/// Where upstream's files are taken from.
enum Root {
    Folder(PathBuf),
    /// What goes before a file's name.
    Url(String),
}

/// Where one file is.
#[derive(Clone)]
enum Origin {
    Here(LocalFile),
    /// At `url`, unless it is in the cache at `path`. `witness` says where `digest` is from.
    Remote {
        path: PathBuf,
        url: String,
        digest: String,
        witness: String,
    },
}

/// A download that has begun.
struct Offer {
    response: Response,
    /// The digest that it must have, and who says so.
    expected: Option<(String, String)>,
}

impl Downloads {
    pub fn new(project: &Project) -> Self {
        // Now, since unpacking would hold up the connections. Its error comes when it is used.
        let _ = project.bundle();
        Self {
            project: project.clone(),
            origins: Once::new(),
            files: Once::new(),
            running: Semaphore::new(AT_ONCE),
        }
    }

    pub async fn artifact(&self, artifact: &Artifact, arch: Arch) -> Result<LocalFile> {
        match artifact {
            Artifact::Release(release) => self.fetch(&release.download(arch)).await,
            Artifact::Images { path: name, digest } => {
                let named =
                    self.project.cluster.images.iter().filter(|written| written.ends_with(name));
                let own = named
                    .filter_map(|written| LocalFile::hashed(self.project.carried(written)).ok());
                let bundled = self
                    .project
                    .bundle()?
                    .into_iter()
                    .flat_map(Unpacked::images)
                    .map(|(_, local)| local);
                bundled
                    .chain(own)
                    .find(|local| local.digest == *digest)
                    .with_context(|| format!("{name} changed while Ironkeel ran"))
            }
        }
    }

    /// This executable if the node can run it; else a build that lies beside it or in the mirror.
    pub async fn agent(
        &self,
        node: &str,
        arch: Arch,
        own_refused: Option<&str>,
    ) -> Result<LocalFile, Finding> {
        let (name, file) = (format!("ironkeel-linux-{arch}"), air_gap::agent_name(arch));
        let own = cfg!(target_os = "linux")
            && Arch::from_machine(std::env::consts::ARCH) == Some(arch)
            && own_refused.is_none();

        let beside = ironkeel_wire::system::own_path()
            .map(|exe| exe.with_file_name(&name))
            .ok()
            .filter(|path| path.exists());
        let found = match beside {
            _ if own => self.own_executable().await,
            Some(path) => self.files.get(&name, async { LocalFile::hashed(path) }).await,
            None if self.project.cluster.mirror.is_some() => {
                self.fetch(&Download { checksums: format!("{file}.sha256"), file: file.clone() })
                    .await
            }
            None => Err(anyhow!("no other build was found")),
        };
        found.map_err(|error| {
            let why = own_refused.map_or(format!("{node} is linux/{arch}"), str::to_owned);
            Finding::error(Id::AgentMissing, format!("{node} cannot run this build of Ironkeel"))
                .cause(format!("{why}; {error:#}"))
                .fix(format!("put a static build named {name} beside this executable, or in `artifacts.mirror` as {file} with a .sha256"))
        })
    }

    /// The agent of most nodes, where this machine runs Linux.
    pub async fn own_executable(&self) -> Result<LocalFile> {
        self.files.get("self", LocalFile::verified("/proc/self/exe".into(), None)).await
    }

    async fn fetch(&self, download: &Download) -> Result<LocalFile> {
        let work = async { self.obtain(self.locate(download).await?).await };
        self.files.get(&download.file, work).await
    }

    /// Finds out where a file is and which digest it must have, without fetching it.
    async fn locate(&self, download: &Download) -> Result<Origin> {
        self.origins.get(&download.file, self.origin_of(download)).await
    }

    async fn origin_of(&self, download: &Download) -> Result<Origin> {
        if let Some(bundle) = self.project.bundle()? {
            return bundle.file(&download.file).map(Origin::Here);
        }
        let known = self.known(&download.file)?;
        let published = async || {
            let (text, place) = self.read_list(&download.checksums).await?;
            let digest = download.digest_in(&text);
            anyhow::Ok((digest.with_context(|| format!("{place} has no checksum for it"))?, place))
        };
        let expected = async |known: Option<TrustedChecksum>| match known {
            Some(TrustedChecksum { digest, witness }) => Ok((digest, witness.to_owned())),
            None => published().await,
        };
        let base = match self.root() {
            Root::Folder(folder) => {
                let (digest, _) = expected(known).await?;
                return LocalFile::new(folder.join(&download.file), digest).map(Origin::Here);
            }
            Root::Url(base) => base,
        };
        let (path, url) = (self.place(&base, &download.file)?, format!("{base}{}", download.file));
        // A cached file needs no network, not even for its checksum.
        let noted =
            noted_digest(&path).map(|digest| TrustedChecksum { digest, witness: "the cache" });
        let (digest, witness) = expected(known.or(noted)).await?;
        Ok(Origin::Remote { path, url, digest, witness })
    }

    async fn obtain(&self, origin: Origin) -> Result<LocalFile> {
        match origin {
            Origin::Here(local) => Ok(local),
            Origin::Remote { path, url, digest, witness } => {
                self.cached(&path, &url, &digest, &witness).await
            }
        }
    }

    fn root(&self) -> Root {
        match &self.project.cluster.mirror {
            Some(Mirror::Folder(folder)) => Root::Folder(self.project.path(folder)),
            Some(Mirror::Url(url)) => Root::Url(format!("{url}/")),
            None => Root::Url("https://".to_owned()),
        }
    }

    /// See [`checksums::known`].
    fn known(&self, file: &str) -> Result<Option<TrustedChecksum>> {
        let cluster = &self.project.cluster;
        let read = |written: &String| {
            let text = self.project.text(written)?;
            checksums::check(&text).map(|()| text)
        };
        let own = cluster.checksums.as_ref().map(read).transpose();
        let own = own.map_err(|why| anyhow!("cannot use `artifacts.checksums`: {why}"))?;
        checksums::known(file, cluster.mirror.as_ref(), &own.unwrap_or_default())
            .map_err(anyhow::Error::msg)
    }

    /// Each source has its own folder, since mirrors may hold their own builds under upstream's names.
    fn place(&self, source: &str, file: &str) -> Result<PathBuf> {
        Ok(cache()?.join(digest::short(&digest::of(source))).join(file))
    }

    /// Fetches `url` to `path`, unless it is there and sound. `witness` says where `digest` is from.
    async fn cached(
        &self,
        path: &Path,
        url: &str,
        digest: &str,
        witness: &str,
    ) -> Result<LocalFile> {
        let offer = || async {
            let expected = Some((digest.to_owned(), witness.to_owned()));
            Ok(Offer { response: self.get(url, "*/*").await?, expected })
        };
        persist(|| self.keep(path, Some(digest), offer())).await
    }

    /// Asks for the `offer` only if `path` is not there with `digest`, or else with the one that it
    /// had when it was fetched.
    async fn keep(
        &self,
        path: &Path,
        digest: Option<&str>,
        offer: impl Future<Output = Result<Offer>>,
    ) -> Result<LocalFile> {
        let note = path.with_added_extension(NOTE);
        let _turn = self.running.acquire().await?;
        if let Some(noted) = noted_digest(path)
            && let digest = digest.map_or(noted, str::to_owned)
            && let Ok(local) = LocalFile::verified(path.to_owned(), Some(digest)).await
        {
            return Ok(local);
        }
        // So that a damaged note does not speak for the next try as well.
        let _ = std::fs::remove_file(&note);
        let (Offer { response, expected }, folder) = (offer.await?, path.parent().unwrap_or(path));
        let (url, unwritable) =
            (shown(&response), || format!("cannot write in {}", folder.display()));
        let created =
            std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
        let mut file = created.with_context(unwritable)?;
        let mut hasher = Hasher::like(expected.as_ref().map_or("", |(digest, _)| digest));
        drain(response, |chunk| {
            hasher.update(chunk);
            file.write_all(chunk).with_context(unwritable)
        })
        .await?;
        let actual = hasher.finish();
        if let Some((expected, witness)) = expected.filter(|(digest, _)| *digest != actual) {
            bail!("wrong checksum: {url} has {actual}, and {witness} says {expected}");
        }
        file.persist(path)?;
        let local = match actual.len() {
            SHA256_DIGITS => LocalFile::new(path.to_owned(), actual)?,
            _ => LocalFile::verified(path.to_owned(), None).await?,
        };
        std::fs::write(note, &local.digest)?;
        Ok(local)
    }

    /// A small file of a mirror or of upstream, and where it was read.
    async fn read_small(&self, name: &str) -> Result<(Vec<u8>, String)> {
        Ok(match self.root() {
            Root::Folder(folder) => {
                let place = folder.join(name).display().to_string();
                (std::fs::read(&place).with_context(|| format!("cannot read {place}"))?, place)
            }
            Root::Url(base) => {
                let url = format!("{base}{name}");
                let fetch = || async {
                    let response = self.get(&url, "*/*").await?;
                    let is_downgraded =
                        url.starts_with("https:") && response.url().scheme() != "https";
                    anyhow::ensure!(
                        !is_downgraded,
                        "{url} leads to plain HTTP, where no checksum counts"
                    );
                    read(response, LARGEST_CHECKSUM_FILE).await
                };
                (persist(fetch).await?, url)
            }
        })
    }

    /// The text of a list of checksums, and where it was read.
    async fn read_list(&self, name: &str) -> Result<(String, String)> {
        let (bytes, place) = self.read_small(name).await?;
        // A list that came over plain HTTP counts only if its own checksum is known.
        if let Some(TrustedChecksum { digest, witness }) = self.known(name)? {
            let mut hasher = Hasher::default();
            hasher.update(&bytes);
            let actual = hasher.finish();
            anyhow::ensure!(
                actual == digest,
                "wrong checksum: {place} has {actual}, and {witness} says {digest}"
            );
        }
        Ok((files::decode(&bytes).map_err(|why| anyhow!("{place}: {why}"))?, place))
    }
}

/// The digest that the cached file at `path` had when it was fetched.
fn noted_digest(path: &Path) -> Option<String> {
    let noted = std::fs::read_to_string(path.with_added_extension(NOTE)).ok();
    noted.filter(|digest| digest.len() == SHA256_DIGITS && path.exists())
}
