//! The digest of this executable, which each connection asks for.
//!
//! It is remembered until the file is written to or the host boots. That is enough to start an
//! agent that only looks. Before its first change, an agent reads the whole file again.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use ironkeel_wire::hash::Hasher;

const EXECUTABLE: &str = "/proc/self/exe";
const MEMO: &str = "/run/ironkeel/agent-digest";
/// A newer file could be written again within one tick of the clock that stamps it.
const SETTLED_SECONDS: i64 = 2;

pub fn get() -> Result<String> {
    digest(EXECUTABLE.as_ref(), MEMO.as_ref(), ironkeel_wire::system::now())
}

/// Fails unless the file has the digest that the operator asked for, whatever is remembered.
pub fn confirm(wanted: &str) -> Result<()> {
    confirm_file(EXECUTABLE.as_ref(), MEMO.as_ref(), wanted)
}

/// What every write to the file changes, and when the last one was.
fn identity(file: &Path) -> Result<(String, i64)> {
    let it = file.metadata()?;
    let (device, inode, size) = (it.dev(), it.ino(), it.size());
    Ok((format!("{device} {inode} {size} {}.{}\n", it.ctime(), it.ctime_nsec()), it.ctime()))
}

/// The identity comes last, so a memo that is cut short matches nothing.
fn recall(memo: &Path, identity: &str) -> Option<String> {
    let text = std::fs::read_to_string(memo).ok()?;
    text.split_once(' ').filter(|(_, of)| *of == identity).map(|(digest, _)| digest.to_owned())
}

fn digest(file: &Path, memo: &Path, now: i64) -> Result<String> {
    let (identity, changed) = identity(file)?;
    if let Some(digest) = recall(memo, &identity) {
        return Ok(digest);
    }
    let digest = Hasher::of_file(file)?;
    if now - changed > SETTLED_SECONDS {
        // Without it, the next connection only takes longer.
        let _ = std::fs::write(memo, format!("{digest} {identity}"));
    }
    Ok(digest)
}

fn confirm_file(file: &Path, memo: &Path, wanted: &str) -> Result<()> {
    if Hasher::of_file(file)? != wanted {
        // Another session may have removed it already.
        let _ = std::fs::remove_file(memo);
        bail!("the node's copy of Ironkeel is damaged: run this again, which replaces it");
    }
    Ok(())
}

#[test]
fn a_write_shows_at_once_and_silent_damage_before_a_change() {
    let folder = tempfile::tempdir().unwrap();
    let (file, memo) = (folder.path().join("agent"), folder.path().join("memo"));
    let (now, of) = (ironkeel_wire::system::now(), ironkeel_core::base::digest::of);
    std::fs::write(&file, "sound").unwrap();
    assert_eq!((digest(&file, &memo, now).unwrap(), memo.exists()), (of("sound"), false));
    assert_eq!((digest(&file, &memo, now + 60).unwrap(), memo.exists()), (of("sound"), true));
    confirm_file(&file, &memo, &of("sound")).unwrap();
    std::fs::write(&file, "written").unwrap();
    assert_eq!(digest(&file, &memo, now + 60).unwrap(), of("written"));

    std::fs::write(&memo, format!("{} {}", of("sound"), identity(&file).unwrap().0)).unwrap();
    assert_eq!(digest(&file, &memo, now + 60).unwrap(), of("sound"));
    for _session in 0..2 {
        let refusal = confirm_file(&file, &memo, &of("sound")).unwrap_err();
        assert!(refusal.to_string().contains("is damaged"));
    }
    assert_eq!(digest(&file, &memo, now + 60).unwrap(), of("written"));
}
