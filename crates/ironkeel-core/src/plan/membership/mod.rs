//! Who belongs to the cluster: its keys and record, and nodes that join and leave.

pub mod adoption;
pub mod copies;
pub(super) mod departure;
pub(super) mod growth;
pub(super) mod ledger;
pub mod recovery;
pub(super) mod storage;
