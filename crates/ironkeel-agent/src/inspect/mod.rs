//! Looks at the node, and changes nothing.

pub mod endpoints;
pub mod examine;
pub mod journal;
pub mod observe;
pub mod support_files;
