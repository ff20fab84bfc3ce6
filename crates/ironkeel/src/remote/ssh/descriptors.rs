//! Room for one connection to each node. All else that opens files has a fixed bound.

use ironkeel_core::base::text::count;
use ironkeel_core::finding::{Finding, Id};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Three pipes, and a handle on the process.
const PER_NODE: u64 = 4;
const BESIDES: u64 = 128;

/// Raises this process's limit on open files, if it must and may.
pub fn make_room(nodes: usize) -> Result<(), Finding> {
    let needed = BESIDES + PER_NODE * nodes as u64;
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return Ok(()) };
    // Twice that where it is allowed, for members that have left the file.
    let wanted = (2 * needed).min(hard).max(soft);
    let limit = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    if limit >= needed {
        return Ok(());
    }
    let message = format!("{needed} open files are needed for {}", count(nodes, "node"));
    Err(Finding::error(Id::OpenFiles, message)
        .cause(format!("this process may have {limit}"))
        .fix("raise the hard limit, which `ulimit -Hn` shows, in /etc/security/limits.conf"))
}
