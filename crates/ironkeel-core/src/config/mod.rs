//! From the text of `cluster.yaml` to a [`Cluster`], or to every one of its errors at once.
//!
//! [`yaml`] keeps each scalar's source text and place. [`shape`] holds that tree against the schema
//! of [`types`], and drops what does not fit, so that [`validate`] can still judge the rest.

pub mod edit;
pub mod import;
mod include;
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

pub use include::Included;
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
    pub included: Vec<Included>,
}

/// For a text that stands alone. `source` must have no byte order mark.
pub fn parse(source: &str) -> Parsed {
    parse_with(source, |path| Err(format!("{path} cannot be read here")))
}

/// `read` gives the text of an included file.
pub fn parse_with(source: &str, read: impl Fn(&str) -> Result<String, String>) -> Parsed {
    let (sources, tree, syntax) = include::Sources::read(source, read);
    let mut report = Report::new(&sources.text).after(syntax);
    let written = tree.and_then(|tree| shape::read(&tree, &mut report));
    let config = written.as_ref().and_then(|json| {
        types::Config::deserialize(json)
            .map_err(|error| report.error_at(&(0..0), error.to_string(), "see docs/config.md"))
            .ok()
    });
    let cluster = config
        .zip(written.as_ref())
        .and_then(|(config, file)| validate::cluster(&config, file, &mut report));
    let diagnostics = Vec::from_iter(report.finish().into_iter().map(|it| sources.locate(it)));
    let valid = diagnostics.iter().all(|found| found.severity != Severity::Error);
    let included = sources.files.into_iter().map(|(_, file)| file).collect();
    Parsed { written, cluster: cluster.filter(|_| valid), diagnostics, included }
}

/// The same for two files that differ only in comments, in the order of keys, or in how their operators log in.
pub fn settings_digest(written: &serde_json::Value) -> String {
    let mut settings = validate::without_ssh(written.clone());
    settings.sort_all_objects();
    crate::base::digest::of(settings.to_string())
}
