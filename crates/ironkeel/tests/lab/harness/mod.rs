//! What the lab tests and the benchmark share. It uses the product only as a user would.

mod browser;
mod cluster;
pub mod emulated;
mod file;
mod lab;
pub mod minio;
pub mod name_server;
mod network;
mod pod;
mod run;
mod runbook;
mod scenario;
mod traffic;

pub use browser::{Browser, Served};
pub use lab::{API, BRIDGE, Lab, VIP};
pub use network::Network;
pub use pod::Pod;
pub use run::{Ran, Run, Running};
pub(crate) use scenario::checks;
pub use scenario::{PATIENCE, eventually, is_chosen, is_thorough, require, run_checks};

use serde_json::Value;

/// The executable under test.
pub const IRONKEEL: &str = env!("CARGO_BIN_EXE_ironkeel");

/// [`IRONKEEL`], or the build that `IRONKEEL_TEST_PRODUCT` names, to see a test fail on an older one.
pub fn product() -> std::path::PathBuf {
    std::env::var_os("IRONKEEL_TEST_PRODUCT").map_or(IRONKEEL.into(), Into::into)
}

/// The elements of a JSON array.
#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// The text of a JSON string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}
