//! Ironkeel's policy, free of effects. Files, the network, the clock and randomness come in as values.
//!
//! [`config`] (as written) becomes the [`model`] (validated), which [`render`] turns into what each node
//! should have. [`plan`] compares that with what was [`observed`], and gives the steps. [`report`] says
//! how the cluster is, and why. `docs/architecture.md` has the order in which the modules may import.

pub mod base;
pub mod config;
pub mod finding;
pub mod model;
pub mod observed;
pub mod plan;
pub mod render;
pub mod report;
pub mod rules;
pub mod run;
pub mod services;
pub mod state;
