//! What both ends of a connection to a node share: the messages and their frames, backup archives,
//! hashing and HTTPS.

pub mod archive;
pub mod hash;
pub mod https;
pub mod parcel;
pub mod protocol;
pub mod registry;
pub mod system;
pub mod unpack;
