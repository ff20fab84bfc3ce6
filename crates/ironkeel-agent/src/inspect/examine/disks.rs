//! The filesystems under the cluster's folders.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ironkeel_core::model::layout;
use ironkeel_core::report::diagnosis::evidence::Filesystem;
use nix::sys::statvfs::{FsFlags, statvfs};

use crate::os::mount_table;

const SYNCS: usize = 30;
const SYNC_TIME: Duration = Duration::from_millis(400);

/// `dataFolders`, by the usual folder.
type Moved = BTreeMap<String, String>;

/// The folder itself, or the nearest one above it that exists, with links followed.
fn nearest(folder: &str, moved: &Moved) -> PathBuf {
    Path::new(moved.get(folder).map_or(folder, String::as_str))
        .ancestors()
        .find_map(|path| path.canonicalize().ok())
        .unwrap_or_else(|| "/".into())
}

pub fn filesystems(moved: &Moved) -> Result<BTreeMap<String, Filesystem>> {
    let mounts = mount_table::read()?;
    let describe = |folder: &&str| {
        let path = nearest(folder, moved);
        let stats = statvfs(&path).with_context(|| path.display().to_string())?;
        // Of two on one point, the later covers the earlier.
        let mount = mounts
            .iter()
            .filter(|mount| path.starts_with(&mount.point))
            .max_by_key(|mount| mount.point.as_os_str().len());
        let filesystem = Filesystem {
            mount: mount.map_or("/".to_owned(), |mount| mount.point.display().to_string()),
            kind: mount.map(|mount| mount.kind.clone()).unwrap_or_default(),
            read_only: stats.flags().contains(FsFlags::ST_RDONLY),
            noexec: stats.flags().contains(FsFlags::ST_NOEXEC),
            bytes: stats.blocks() * stats.fragment_size(),
            free_bytes: stats.blocks_available() * stats.fragment_size(),
            free_inodes: (stats.files() > 0).then(|| stats.files_available()),
        };
        Ok(((*folder).to_owned(), filesystem))
    };
    layout::WRITTEN.iter().chain([&layout::POD_LOGS]).map(describe).collect()
}

/// Writes as etcd's log does, to a file with no name. A disk that takes no write has its own finding.
pub fn sync_micros(moved: &Moved) -> Option<u64> {
    let mut file = tempfile::tempfile_in(nearest(layout::ETCD_DATA, moved)).ok()?;
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < SYNCS && started.elapsed() < SYNC_TIME {
        let began = Instant::now();
        file.write_all(&[0x55; 2300]).and_then(|()| file.sync_data()).ok()?;
        times.push(began.elapsed());
    }
    times.sort();
    times.get((times.len() * 9).div_ceil(10) - 1)?.as_micros().try_into().ok()
}
