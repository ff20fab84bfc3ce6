//! Tries paths as the account that will use them, and names the first thing that is in the way.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::rules::exits::{self, Access, Barrier, Obstacle};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{self, AccessFlags};

use crate::os::{accounts, mount_table};

/// Stands in for an account that is yet to be made, which will own nothing there.
const NOBODY: u32 = 65534;

/// For the paths that `unit` needs, and those that its `log` names.
pub fn of(unit: Unit, log: &[String]) -> Result<Vec<Barrier>> {
    let account = accounts::find(unit.user())?;
    // Before its first start, systemd has yet to hand the unit's own folders over.
    let has_run = account.is_some() && Path::new(&unit.stamp_path()).exists();
    let ids = account.map_or((NOBODY, NOBODY), |it| (it.uid, it.gid));
    let needs = exits::needs(unit);
    let writes = |path: &str| {
        needs
            .iter()
            .any(|(own, access)| *access == Access::Write && Path::new(path).starts_with(own))
    };
    let named = log.iter().flat_map(|line| exits::paths_in(line));
    let named =
        named.map(|path| (path, if writes(path) { Access::Write } else { Access::Read }, false));
    let mut barriers = Vec::new();
    for (path, access, is_needed) in
        needs.iter().map(|(path, access)| (*path, *access, true)).chain(named)
    {
        let walk =
            |ids, access| as_account(ids, || first_obstacle(Path::new(path), access, is_needed));
        let found = match access {
            Access::Write if !has_run || !Path::new(path).exists() => {
                let above = as_account(ids, || {
                    first_obstacle(Path::new(path).parent()?, Access::Read, true)
                })?;
                above.or(walk((0, 0), access)?)
            }
            _ => walk(ids, access)?,
        };
        if let Some((at, (error, is_write))) = found {
            let obstacle = (error, is_write || at.to_str().is_some_and(writes));
            let at = at.canonicalize().unwrap_or(at);
            let obstacle = describe(&at, obstacle)?;
            barriers.push(Barrier {
                unit,
                path: path.to_owned(),
                is_needed,
                at: at.display().to_string(),
                obstacle,
            });
        }
    }
    Ok(barriers)
}

/// The ids that count for files belong to a thread.
fn as_account<T: Send>((uid, gid): (u32, u32), work: impl FnOnce() -> T + Send) -> Result<T> {
    // Root's other groups would let the account in. Root itself needs none.
    unistd::setgroups(&[])?;
    let inside = || {
        unistd::setfsgid(gid.into());
        unistd::setfsuid(uid.into());
        work()
    };
    std::thread::scope(|scope| scope.spawn(inside).join()).map_err(|_| anyhow!("cannot try a path"))
}

/// Why an attempt failed, and whether it was to write.
type Failure = (io::Error, bool);

/// With `may_be_made`, the path is a folder, and it is enough that it could be made.
fn first_obstacle(path: &Path, access: Access, may_be_made: bool) -> Option<(PathBuf, Failure)> {
    let mut reached = PathBuf::new();
    for part in path.components() {
        let next = reached.join(part);
        // Only an account that may pass through a folder can look at its `.`.
        let tried = if next == path && !may_be_made && !next.is_dir() {
            open(&next)
        } else {
            fs::metadata(next.join(".")).map(drop)
        };
        match tried {
            Ok(()) => reached = next,
            Err(error)
                if error.kind() == ErrorKind::NotFound && may_be_made && !next.is_symlink() =>
            {
                break;
            }
            Err(error) => return Some((next, (error, false))),
        }
    }
    let written = unistd::faccessat(AT_FDCWD, &reached, AccessFlags::W_OK, AtFlags::AT_EACCESS);
    let is_full =
        || statvfs(&reached).is_ok_and(|it| it.blocks() > 0 && it.blocks_available() == 0);
    let error = written
        .err()
        .or_else(|| is_full().then_some(Errno::ENOSPC))
        .filter(|_| access == Access::Write)?;
    Some((reached, (error.into(), true)))
}

/// A socket or a device is only looked at.
fn open(path: &Path) -> io::Result<()> {
    if fs::metadata(path)?.is_file() { File::open(path).map(drop) } else { Ok(()) }
}

fn describe(at: &Path, (error, wants_write): Failure) -> Result<Obstacle> {
    let mount = |state: &str| {
        let points =
            mount_table::read()?.into_iter().map(|it| it.point).filter(|it| at.starts_with(it));
        let point = points.max_by_key(|it| it.as_os_str().len()).unwrap_or_default();
        Ok(Obstacle::Mount { point: point.display().to_string(), state: state.to_owned() })
    };
    Ok(match error.raw_os_error().map(Errno::from_raw) {
        _ if wants_write && statvfs(at).is_ok_and(|it| it.flags().contains(FsFlags::ST_RDONLY)) => {
            return mount("read-only");
        }
        Some(Errno::ENOSPC) => return mount("full"),
        Some(Errno::EACCES) if let Ok(found) = at.metadata() => Obstacle::Mode {
            owner: accounts::name_of(found.uid())?,
            mode: found.mode() & 0o7777,
            wants_write,
            is_folder: found.is_dir(),
        },
        Some(Errno::EPERM) => Obstacle::Immutable,
        Some(Errno::ENOTDIR) => Obstacle::NotAFolder,
        Some(Errno::ENOENT) => at
            .read_link()
            .map_or(Obstacle::Missing, |it| Obstacle::DanglingLink(it.display().to_string())),
        _ => Obstacle::Other(error.to_string()),
    })
}
