//! Looks at the node, and changes nothing.

pub mod barriers;
pub mod endpoints;
pub mod examine;
pub mod journal;
pub mod observe;
pub mod support_files;
pub mod trace;
pub mod work;
