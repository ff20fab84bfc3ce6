//! From the text of `cluster.yaml` to a [`Cluster`], or to every one of its errors at once.
//!
//! [`yaml`] keeps each scalar's source text and place. [`shape`] holds that tree against the schema
//! of [`types`], and drops what does not fit, so that [`validate`] can still judge the rest.

pub mod edit;
pub mod import;
pub mod machines;
mod outline;
pub mod owned;
mod report;
pub mod schema;
mod shape;
pub mod site;
pub mod types;
mod validate;
pub mod workloads;
pub(crate) mod yaml;

pub use report::Diagnostic;

use serde::Deserialize;

use crate::finding::Severity;
use crate::model::Cluster;
use report::Report;

/// Kubernetes' own limit.
pub const MAX_NODES: usize = 5000;
/// Of any file that a person writes. It leaves 400 bytes for each of [`MAX_NODES`].
pub const MAX_BYTES: usize = 2_000_000;

pub struct Parsed {
    /// The keys and values as written, without comments or anchors.
    pub written: Option<serde_json::Value>,
    /// Present if no diagnostic is an error.
    pub cluster: Option<Cluster>,
    /// In the order of the file.
    pub diagnostics: Vec<Diagnostic>,
}

/// `source` must have no byte order mark.
pub fn parse(source: &str) -> Parsed {
    let mut report = Report::new(source);
    let written = yaml::parse(source, &mut report).and_then(|tree| shape::read(&tree, &mut report));
    let config = written.as_ref().and_then(|json| {
        types::Config::deserialize(json)
            .map_err(|error| report.error_at(&(0..0), error.to_string(), "see docs/config.md"))
            .ok()
    });
    let cluster = config
        .zip(written.as_ref())
        .and_then(|(config, file)| validate::cluster(&config, file, &mut report));
    let diagnostics = report.finish();
    let valid = diagnostics.iter().all(|found| found.severity != Severity::Error);
    Parsed { written, cluster: cluster.filter(|_| valid), diagnostics }
}
