//! SHA-256 in the hexadecimal form that `sha256sum` prints.

use sha2::{Digest, Sha256};

pub fn of(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Enough of a digest to name a folder.
pub fn short(digest: &str) -> &str {
    digest.get(..16).unwrap_or(digest)
}
