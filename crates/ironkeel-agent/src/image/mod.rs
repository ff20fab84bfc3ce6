//! The container images that a node builds for itself, so that it needs no registry.

mod archive;
mod pause;

use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub use archive::write_archive;
pub use pause::pause_program;

/// Where the sandbox image has [`pause_program`].
pub const PAUSE: &str = "/pause";
/// The user and the group of every image that a node builds.
pub const USER: u32 = 65535;

/// An image of one layer.
#[derive(Clone, Debug)]
pub struct Image {
    /// The full reference, with its registry and its tag.
    pub name: String,
    pub entrypoint: Vec<String>,
    pub user: Option<String>,
    /// Each with its path in the image. All are executable, and belong to root.
    pub files: Vec<(String, Source)>,
}

/// Where the content of a file in an image comes from.
#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Bytes(Vec<u8>),
}

/// The path of the dynamic loader that a 64-bit ELF program names, if it names one.
pub fn loader_of(program: &str) -> std::io::Result<Option<String>> {
    const PT_INTERP: u64 = 3;
    const LONGEST_PATH: u64 = 4096;
    let file = std::fs::File::open(program)?;
    let number = |at: u64, width: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..width], at).map(|()| u64::from_le_bytes(bytes))
    };
    let (table, size) = (number(32, 8)?, number(54, 2)?);
    for header in (0..number(56, 2)?).map(|index| table.saturating_add(index * size)) {
        if number(header, 4)? == PT_INTERP {
            let mut path = vec![0; number(header + 32, 8)?.min(LONGEST_PATH) as usize];
            file.read_exact_at(&mut path, number(header + 8, 8)?)?;
            return Ok(Some(String::from_utf8_lossy(&path).trim_end_matches('\0').to_owned()));
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// Nodes are of one of these two.
    const HERE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}
