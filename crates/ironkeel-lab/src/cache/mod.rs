//! What all labs share: the hosts' OS, the test image and the mirror, each built once.

mod archive;
mod base;
mod debian;
mod guest;
mod image;
mod mirror;
pub mod packages;
mod profiles;

use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail};

pub use base::ROOT;
pub use mirror::Mirror;

use crate::profile::Profile;
use crate::system;

const DEFAULT_DIR: &str = "/var/cache/ironkeel-lab";

// Raise an entry's number whenever its recipe changes. Running labs keep the entry that they have.
const BASE: &str = "base-4";
const OLDER_BASE: &str = "base-12-1";
const IMAGE: &str = "image-1";
const MIRROR: &str = "mirror-5";
const TOOLS: &str = "tools-2";
const VM_HOST: &str = "vm-host-2";

pub struct Cache {
    /// The hosts' root file system.
    pub base: PathBuf,
    /// An archive of `lab.test/busybox:1`.
    pub image: PathBuf,
    pub mirror: Option<Mirror>,
}

impl Cache {
    /// Builds the entries that are missing.
    pub fn prepare(with_mirror: bool) -> Result<Self> {
        let dir = folder()?;
        thread::scope(|scope| {
            let mirror = with_mirror.then(|| {
                scope.spawn(|| Mirror::open(entry(&dir, MIRROR, "the mirror", mirror::build)?))
            });
            let base = base_of(Profile::Plain)?;
            let image = entry(&dir, IMAGE, "the test image", |out| image::build(&base, out))?;
            let mirror = mirror.map(system::join).transpose()?;
            Ok(Self { base, image: image.join(image::FILE), mirror })
        })
    }
}

/// The root file system of containers with this profile, built if it is missing.
pub fn base_of(profile: Profile) -> Result<PathBuf> {
    let (name, what) = match profile {
        Profile::Plain => (BASE.to_owned(), "the hosts' OS".to_owned()),
        _ => (format!("{BASE}-{profile}"), format!("the hosts' OS with {profile}")),
    };
    let build = |out: &Path| base::build(debian::STABLE, profile, out);
    Ok(entry(&folder()?, &name, &what, build)?.join(base::ROOT))
}

/// The root file system of Debian 12, built if it is missing.
pub fn older_base() -> Result<PathBuf> {
    let build = |out: &Path| base::build(debian::OLDER, Profile::Plain, out);
    Ok(entry(&folder()?, OLDER_BASE, "Debian 12", build)?.join(base::ROOT))
}

/// A folder with a `kernel`, its `initrd`, and in [`ROOT`] the OS of a host that is a virtual machine.
pub fn vm_host(profile: Profile) -> Result<PathBuf> {
    let tools = tools()?;
    let (name, what) = (format!("{VM_HOST}-{profile}"), format!("the virtual machine {profile}"));
    entry(&folder()?, &name, &what, |out| guest::build_host(&tools, profile, out))
}

/// A folder with an unpacked Debian in `root`, and in `bin` a way to run its programs.
pub fn tools() -> Result<PathBuf> {
    if architecture()? != "amd64" {
        bail!("the lab's virtual machines run only on x86_64");
    }
    entry(&folder()?, TOOLS, "the tools for virtual machines", guest::build_tools)
}

fn folder() -> Result<PathBuf> {
    let dir = std::env::var_os("IRONKEEL_LAB_CACHE").filter(|dir| !dir.is_empty());
    let dir = std::path::absolute(dir.unwrap_or(DEFAULT_DIR.into()))?;
    system::create_dir(&dir).map(|()| dir)
}

/// An entry is built beside its place and then renamed, so one that exists is complete.
fn entry(
    dir: &Path,
    name: &str,
    what: &str,
    build: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let path = dir.join(name);
    if path.exists() {
        return Ok(path);
    }
    eprintln!("Building {what} in {}, once for all labs", path.display());
    let lock_path = path.with_extension("lock");
    std::fs::write(&lock_path, "").with_context(|| format!("cannot write {lock_path:?}"))?;
    let _lock = system::lock(&lock_path)?;
    if !path.exists() {
        let started = Instant::now();
        let partial = path.with_extension("partial");
        system::remove(&partial)?;
        system::create_dir(&partial)?;
        build(&partial).with_context(|| format!("cannot build {what}"))?;
        system::rename(&partial, &path)?;
        eprintln!("Built {what} in {:.0?}", started.elapsed());
    }
    Ok(path)
}

/// This machine's architecture, as Go and Debian both spell it.
fn architecture() -> Result<&'static str> {
    match std::env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("the lab runs on x86_64 and aarch64, not on {other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_appears_only_when_complete_and_is_built_once() {
        let dir = tempfile::tempdir().unwrap();
        let interrupted = entry(dir.path(), "x-1", "x", |out| {
            system::write(&out.join("half"), "", 0o644)?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        let built = entry(dir.path(), "x-1", "x", |_| Ok(())).unwrap();
        assert!(system::list(&built).unwrap().is_empty());
        assert!(entry(dir.path(), "x-1", "x", |_| bail!("built twice")).is_ok());
    }
}
