//! Add-ons as the file lists them.

use std::fmt;

use super::outbound::ImageReference;

/// The add-on that `oidc.bindings` makes.
pub const SIGN_IN: &str = "oidc";

/// An entry of `addons`.
#[derive(Clone, Debug, PartialEq)]
pub struct Addon {
    pub name: String,
    pub namespace: String,
    pub seconds: u64,
    pub source: AddonSource,
}

/// The manifests or the chart of an add-on. Paths are as written.
#[derive(Clone, Debug, PartialEq)]
pub enum AddonSource {
    Manifests(Vec<String>),
    Chart { chart: Chart, values: Vec<String> },
}

/// Where a Helm chart comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Chart {
    Local(String),
    Repository { url: String, name: String, version: String },
    Registry(ImageReference),
}

impl fmt::Display for Chart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => f.write_str(path),
            Self::Repository { url, name, version } => write!(f, "{name} {version} of {url}"),
            Self::Registry(reference) => write!(f, "oci://{reference}"),
        }
    }
}
