//! What a node should hold and run.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::digest;
use crate::model::artifact::{Artifact, Release};
use crate::model::cert::{CertSpec, Leaf};
use crate::model::layout;
use crate::model::unit::{ROOT, Unit};

/// Everything that one node should have: programs, certificates, files, units and images.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSpec {
    /// In the order in which they are needed.
    pub artifacts: BTreeSet<Artifact>,
    pub certs: BTreeMap<Leaf, CertSpec>,
    /// Files that belong to no single unit, or that take effect with no restart.
    pub files: Vec<File>,
    pub units: BTreeMap<Unit, UnitSpec>,
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UnitSpec {
    /// Its unit file and its own config. On a running node they are written only as it restarts,
    /// so that a bad change never waits on disk for a reboot.
    pub files: Vec<File>,
    /// The path of every file that it reads at start: its own, shared ones and certificates.
    pub inputs: Vec<String>,
    /// The digest of its settings, which tells whether systemd had loaded the file when it started,
    /// and then the version of its program.
    pub definition: String,
    pub artifacts: Vec<Artifact>,
}

impl NodeSpec {
    pub fn all_files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().chain(self.units.values().flat_map(|unit| &unit.files))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub owner: String,
    pub mode: u32,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Text(String),
    /// Made on the node from its keyring, so that it is in no plan.
    Secret {
        #[serde(skip)]
        digest: String,
    },
    /// A file of the user's that others may not read, and that no plan shows.
    Private(String),
    Link(String),
    /// A link that something else may replace, as a network plugin's installer does.
    DefaultLink(String),
}

impl File {
    pub fn text(path: impl Into<String>, text: impl Into<String>) -> Self {
        Self::public(path, Content::Text(text.into()))
    }

    pub fn public(path: impl Into<String>, content: Content) -> Self {
        Self { path: path.into(), owner: ROOT.to_owned(), mode: 0o644, content }
    }

    /// With the mode that the CIS benchmark asks for, though it holds no secret.
    pub fn only_for(self, owner: &str) -> Self {
        Self { owner: owner.to_owned(), mode: 0o600, ..self }
    }

    pub fn is_link(&self) -> bool {
        matches!(self.content, Content::Link(_) | Content::DefaultLink(_))
    }

    /// What a diff shows of it.
    pub fn shown(&self) -> Option<String> {
        match &self.content {
            Content::Text(text) => Some(text.clone()),
            Content::Link(target) | Content::DefaultLink(target) => Some(link_text(target)),
            Content::Secret { .. } | Content::Private(_) => None,
        }
    }

    pub fn digest(&self) -> String {
        match &self.content {
            Content::Secret { digest } => digest.clone(),
            Content::Private(text) => digest::of(text),
            _ => digest::of(self.shown().unwrap_or_default()),
        }
    }
}

/// A link is compared and shown as this text.
pub fn link_text(target: &str) -> String {
    format!("-> {target}\n")
}

/// Images that are put into containerd with no registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Image {
    Sandbox,
    Coredns(Release),
    Traefik(Release),
    Archive(Artifact),
}

/// A reserved domain that never resolves, so that nobody can serve an image under these names.
pub const IMAGE_HOST: &str = "ironkeel.invalid";

impl Image {
    /// Its name in containerd. An archive's own images keep theirs; this one stands for them all.
    pub fn name(&self) -> String {
        match self {
            Self::Sandbox => format!("{IMAGE_HOST}/pause:1"),
            Self::Coredns(release) | Self::Traefik(release) => {
                format!("{IMAGE_HOST}/{}:{}", release.program.name(), release.version)
            }
            Self::Archive(artifact) => Self::name_of_archive(&artifact.dir()).unwrap_or_default(),
        }
    }

    /// The name that stands for the archive in `folder`, if that is a folder for archives.
    pub fn name_of_archive(folder: &str) -> Option<String> {
        let digest = folder.strip_prefix(layout::IMAGE_ARCHIVES)?.strip_prefix('/')?;
        Some(format!("{IMAGE_HOST}/archive:{digest}"))
    }

    /// Whether `name` stands for an archive, and the folder that it was loaded from.
    pub fn origin(name: &str) -> Option<(bool, String)> {
        let (kind, tag) = name.strip_prefix(IMAGE_HOST)?.strip_prefix('/')?.split_once(':')?;
        let is_plain = |it: &str| !it.starts_with('.') && !it.is_empty() && !it.contains('/');
        let is_archive = kind == "archive";
        let folder = match is_archive {
            true => format!("{}/{tag}", layout::IMAGE_ARCHIVES),
            false => format!("{}/{kind}/{tag}", layout::OPT),
        };
        (is_plain(kind) && is_plain(tag)).then_some((is_archive, folder))
    }

    pub fn artifact(&self) -> Option<Artifact> {
        match self {
            Self::Sandbox => None,
            Self::Coredns(release) | Self::Traefik(release) => Some(Artifact::Release(*release)),
            Self::Archive(artifact) => Some(artifact.clone()),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sandbox => f.write_str("the sandbox image"),
            Self::Coredns(release) => write!(f, "CoreDNS {}", release.version),
            Self::Traefik(release) => write!(f, "Traefik {}", release.version),
            Self::Archive(artifact) => artifact.fmt(f),
        }
    }
}

/// The images that the node service loads again if they go missing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageSettings {
    pub format: u32,
    pub images: Vec<Image>,
}
