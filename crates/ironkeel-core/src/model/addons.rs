//! Add-ons as the file lists them.

use std::fmt;

use super::SecretSource;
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
    Manifests {
        remote: Option<RemoteManifest>,
        paths: Vec<String>,
    },
    /// Each of `secrets` has the keys that lead to its value.
    Chart {
        chart: Chart,
        values: Vec<Values>,
        secrets: Vec<(Vec<String>, SecretSource)>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteManifest {
    pub url: String,
    pub sha256: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Values {
    File(String),
    Inline(serde_json::Value),
}

impl Addon {
    /// Going by its names, since its objects are read only after the built-in must have made room.
    pub fn is_metrics_server(&self) -> bool {
        let sources = match &self.source {
            AddonSource::Chart { chart, .. } => vec![chart.to_string()],
            AddonSource::Manifests { remote, paths } => {
                remote.iter().map(|it| &it.url).chain(paths).cloned().collect()
            }
        };
        sources.iter().chain([&self.name]).any(|it| it.contains("metrics-server"))
    }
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
