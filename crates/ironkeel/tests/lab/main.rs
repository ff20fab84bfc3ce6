//! The product on real hosts, with stock kubectl, etcdctl and openssl as witnesses.
//!
//! An install is slow, so each test is a scenario: one lab, and a list of named checks.
//! `--nocapture` shows each check with its time.

mod backups;
mod bad_input;
mod boot;
mod checks;
mod defaults;
mod faults;
mod harness;
mod hosts;
mod keys;
mod lifecycle;
mod offline;
mod packages;
mod page;
mod policy;
mod release;
mod shapes;
mod site;
mod standard;
