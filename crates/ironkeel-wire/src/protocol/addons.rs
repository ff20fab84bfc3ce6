//! The requests about add-ons.

use ironkeel_core::model::artifact::Release;
use ironkeel_core::plan::addons;
use ironkeel_core::plan::addons::removal::Removal;
use serde::{Deserialize, Serialize};

/// Each names the type of its answer, if it has one.
#[derive(Debug, Serialize, Deserialize)]
pub enum AddonRequest {
    /// `Vec<Inventory>`.
    Inventories,
    /// `Result<Preview, Snag>`.
    Preview(Box<addons::LoadedAddon>),
    /// `Preview`.
    PreviewRemoval(Box<Removal>),
    /// Drops the pending revision that a killed run left of the release of this add-on.
    Unblock(String),
    /// `Option<Snag>`.
    Apply(Box<addons::LoadedAddon>),
    /// `Option<String>`: what is wrong with the add-on of this name.
    Problem(String),
    /// With the `helm` that uninstalls a release.
    Prune(Box<Removal>, Release),
}
