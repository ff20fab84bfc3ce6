//! The product on real hosts, with stock kubectl, etcdctl and openssl as witnesses.
//!
//! An install is slow, so each test is a scenario: one lab, and a list of named checks.
//! `--nocapture` shows each check with its time.

mod backups;
mod bad_input;
mod boot;
mod certs;
mod changes;
mod defaults;
mod deliveries;
mod downloads;
mod failover;
mod faults;
mod harness;
mod hosts;
mod keys;
mod kills;
mod membership;
mod mirror;
mod network;
mod offline;
mod openssl;
mod operator;
mod packages;
mod page;
mod reboots;
mod release;
mod reset;
mod security;
mod service_addresses;
mod shapes;
mod site;
mod standard;
mod upgrade;
mod upkeep;
