//! What has left the file, and how much of that may be deleted.

use serde::{Deserialize, Serialize};

use super::loss::Loss;
use super::{Inventory, LoadedAddon, ObjectId};
use crate::finding::{Finding, Id};
use crate::model::addons::SIGN_IN;
use crate::plan::Options;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub name: String,
    /// In order. Each is deleted only if it still carries this add-on's mark.
    pub objects: Vec<ObjectId>,
    /// Another add-on has these now, so they only leave the inventory.
    pub moved: Vec<ObjectId>,
    /// Its release goes.
    pub release: bool,
    /// The add-on itself has left the file.
    pub whole: bool,
}

impl Removal {
    /// Without whatever would cause these losses. `None` if nothing is left to do.
    pub fn sparing(mut self, losses: &[Loss]) -> Option<Self> {
        self.objects.retain(|id| losses.iter().all(|loss| !loss.by.is(id)));
        // Helm uninstalls all or nothing.
        self.release = false;
        (!self.objects.is_empty() || !self.moved.is_empty()).then_some(self)
    }
}

pub fn data_kept(name: &str, losses: &[Loss]) -> Finding {
    let lost = Vec::from_iter(losses.iter().map(|loss| loss.what.as_str())).join("; ");
    Finding::warning(Id::AddonDataKept, format!("the add-on {name} would delete {lost}"))
        .cause("data may go with that, so it is done only on your word")
        .fix("answer the question of `apply`, or pass `--allow-addon-data-loss`")
}

/// `orders` are the add-ons of the file. Unless those are `complete`, an object may only have moved
/// to one that is broken, so nothing goes but people's rights.
pub fn plan(
    orders: &[&LoadedAddon],
    complete: bool,
    held: &[Inventory],
    options: &Options,
) -> (Vec<Removal>, Vec<Finding>) {
    let (mut removals, mut findings) = (Vec::new(), Vec::new());
    let wanted =
        Vec::from_iter(orders.iter().flat_map(|order| order.ids().map(|id| (&order.name, id))));
    for inventory in held.iter().filter(|held| complete || held.name == SIGN_IN) {
        let name = &inventory.name;
        let whole = orders.iter().all(|order| order.name != *name);
        if whole && !options.prune && name != SIGN_IN {
            let finding = Finding::warning(
                Id::NotInFile,
                format!("the add-on {name} is installed, and is not in the file"),
            );
            findings.push(finding.fix("put it back, or remove it with `apply --prune`"));
            continue;
        }
        let is_wanted = |id: &ObjectId, by_itself: bool| {
            wanted.iter().any(|(owner, it)| it.is(id) && (*owner == name) == by_itself)
        };
        let left = inventory.objects.iter().filter(|id| !is_wanted(id, true)).cloned();
        let (moved, mut objects): (Vec<ObjectId>, Vec<ObjectId>) =
            left.partition(|id| is_wanted(id, false));
        objects.sort_by_key(|id| std::cmp::Reverse(id.wave()));
        let release = whole && inventory.release.is_some();
        if whole || !objects.is_empty() || !moved.is_empty() {
            removals.push(Removal { name: name.clone(), objects, moved, release, whole });
        }
    }
    (removals, findings)
}

#[test]
fn only_what_nobody_wants_goes_and_data_only_when_allowed() {
    use super::{Content, Object};
    use crate::base::text::list;
    let body = |title: &str| {
        let (kind, name) = title.split_once('/').unwrap();
        serde_json::json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
    };
    let order = |name: &str, titles: &[&str]| {
        let content = Content::Objects(
            titles.iter().map(|it| Object { origin: String::new(), body: body(it) }).collect(),
        );
        LoadedAddon { name: name.into(), namespace: "ns".into(), seconds: 1, content }
    };
    let had = order("a", &["Namespace/n", "ConfigMap/stays", "ConfigMap/moves", "ConfigMap/goes"]);
    let held =
        [Inventory { name: "a".into(), objects: had.ids().collect(), ..Inventory::default() }];
    let (a, b) = (order("a", &["ConfigMap/stays"]), order("b", &["ConfigMap/moves"]));
    let outcome = |orders: &[&LoadedAddon], complete, prune, data: bool| {
        let mut options = Options::new();
        options.prune = prune;
        let (mut removals, findings) = plan(orders, complete, &held, &options);
        if !data {
            let losses =
                Vec::from_iter(had.ids().take(1).map(|by| Loss { by, what: String::new() }));
            removals = removals.into_iter().filter_map(|it| it.sparing(&losses)).collect();
        }
        list(
            removals
                .iter()
                .flat_map(|it| &it.objects)
                .map(|id| id.name.as_str())
                .chain(findings.iter().map(|it| it.id.as_str())),
        )
    };
    assert_eq!(outcome(&[&a, &b], true, false, false), "goes");
    assert_eq!(outcome(&[&a, &b], true, false, true), "goes, n");
    assert_eq!(outcome(&[&a], false, true, true), "");
    assert_eq!(outcome(&[&b], true, false, true), "not-in-file");
    assert_eq!(outcome(&[&b], true, true, true), "goes, stays, n");
}
