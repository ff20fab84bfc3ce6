//! Checks and helpers that several scenarios run on their labs.

pub mod certs;
pub mod changes;
pub mod deliveries;
pub mod downloads;
pub mod hosts;
pub mod mirror;
pub mod network;
pub mod openssl;
pub mod operator;
pub mod policies;
pub mod reset;
pub mod run_log;
pub mod security;
pub mod service_addresses;
pub mod strangers;
