//! The node's mounts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub struct Mount {
    pub point: PathBuf,
    /// The filesystem's type.
    pub kind: String,
    pub source: String,
}

/// In the order in which they were mounted.
pub fn read() -> Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo").context("cannot read the mounts")?;
    let mount = |line: &[u8]| {
        let mut fields = line.split(|byte| *byte == b' ');
        let point = unescape(fields.nth(4)?);
        let mut rest =
            fields.skip_while(|field| *field != b"-").skip(1).map(String::from_utf8_lossy);
        Some(Mount { point, kind: rest.next()?.into_owned(), source: rest.next()?.into_owned() })
    };
    Ok(table.split(|byte| *byte == b'\n').filter_map(mount).collect())
}

/// The kernel writes spaces and the like as three octal digits after a backslash.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    while let [first, rest @ ..] = field {
        let code = rest
            .get(..3)
            .filter(|_| *first == b'\\')
            .and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok());
        bytes.push(code.unwrap_or(*first));
        field = if code.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[test]
fn a_space_is_unescaped() {
    assert_eq!(unescape(b"/a/my\\040volume"), PathBuf::from("/a/my volume"));
}
