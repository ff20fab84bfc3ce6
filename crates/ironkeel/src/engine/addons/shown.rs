//! What the operator has been shown of the add-ons, so that a run does no more than that unasked.

use std::collections::{BTreeMap, BTreeSet};

use ironkeel_core::plan::addons::loss::Loss;
use ironkeel_core::plan::addons::{Change, Content, LoadedAddon, Preview};
use ironkeel_core::plan::step::Action;

use super::load::Loaded;

#[derive(Default)]
pub struct Shown {
    /// The add-ons as their files were then. A run applies these, and reads no file again.
    pub(super) loaded: Option<Vec<Loaded>>,
    /// By the summary of their step.
    previews: BTreeMap<String, Preview>,
    /// The steps that were confirmed just before they ran. A chart may give other names each time.
    pub(super) confirmed: BTreeSet<String>,
    /// Each loss that was named, and the answer if it was asked for by itself.
    pub(super) losses: BTreeMap<Loss, Option<bool>>,
}

impl Shown {
    /// What each add-on is made of, wherever its files lie.
    pub fn contents(&self) -> Vec<serde_json::Value> {
        let content = |addon: &LoadedAddon| match &addon.content {
            Content::Objects(objects) => objects.iter().map(|it| it.body.clone()).collect(),
            Content::Chart(package) => package.digest().into(),
        };
        self.loaded.iter().flatten().flatten().map(content).collect()
    }

    pub(super) fn add(&mut self, action: &Action, preview: &Preview) {
        self.losses.extend(preview.losses.iter().map(|loss| (loss.clone(), None)));
        self.previews.insert(action.to_string(), preview.clone());
    }

    /// Whether the step does nothing to an object that it was not shown to do.
    pub(super) fn covers(&self, action: &Action, preview: &Preview) -> bool {
        let is_among = |change: &Change, shown: &Preview| {
            shown.changes.iter().any(|it| it.id.is(&change.id) && it.deletes == change.deletes)
                // The question about data has named it.
                || shown.losses.iter().any(|loss| loss.by.is(&change.id))
        };
        self.confirmed.contains(&action.to_string())
            || self.previews.get(&action.to_string()).is_some_and(|shown| {
                (preview.partial.is_none() || preview.partial == shown.partial)
                    && preview.changes.iter().all(|change| is_among(change, shown))
            })
    }
}
