//! Small tools that know nothing of clusters.

pub mod digest;
pub mod json;
pub mod redact;
pub mod secret;
pub mod text;
pub mod version;
pub mod yaml;
