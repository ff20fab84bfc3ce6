//! Ironkeel's policy, free of effects.
//!
//! Files, the network, the clock and randomness come in as values. The flow is
//! [`config`] (as written) → [`model`] (validated) → [`spec`] (wanted on each node), which
//! [`plan`] compares with an [`observation`] (found) to give [`step`]s. [`diagnosis`] finds root causes in a closer look.

pub mod addons;
pub mod artifact;
pub mod backup;
pub mod cert;
pub mod checksums;
pub mod config;
pub mod diagnosis;
pub mod digest;
pub mod drain;
pub mod finding;
pub mod import;
pub mod kernel;
pub mod keyring;
pub mod kube;
pub mod kubelet;
pub mod layout;
pub mod lifetime;
pub mod metrics;
pub mod model;
pub mod observation;
pub mod overview;
pub mod plan;
pub mod provision;
pub mod reboot;
pub mod record;
pub mod redact;
pub mod render;
pub mod renewal;
pub mod restore;
pub mod rotation;
pub mod service;
pub mod site;
pub mod spec;
pub mod spread;
pub mod status;
pub mod step;
pub mod stored;
pub mod timings;
pub mod unit;
pub mod version;
pub mod volumes;
