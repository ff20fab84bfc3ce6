//! What a Node's annotations say about its reboot.
//!
//! A turn's stage is kept on the Node and nowhere else. So when the node starts its reboot just as
//! a controller takes the grant back, one of the two writes is a conflict.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::observed::node_fields::NodeFields;
use crate::observed::pods::Cordon;

/// On every Node that has any of these annotations, so that an idle controller lists no others.
pub const LABEL: &str = "ironkeel/reboot";
const WANTED: &str = "ironkeel/reboot-wanted";
const TURN: &str = "ironkeel/reboot-turn";
const SETBACK: &str = "ironkeel/reboot-setback";
const WAITING: &str = "ironkeel/reboot-waiting";

/// What a Node's annotations say about its unattended reboot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RebootAnnotations {
    /// The id of the boot that the node wants to end.
    pub wanted: Option<String>,
    pub turn: Option<Turn>,
    pub setback: Option<FailedTurn>,
    /// Why the reboot has not happened yet, for people.
    pub waiting: Option<String>,
}

/// A node's turn to reboot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    /// The boot that the turn is to end.
    pub boot_id: String,
    pub stage: TurnStage,
    /// When the drain began or, from the grant on, when that was given.
    pub since: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TurnStage {
    Draining,
    Granted,
    /// The node has taken up the grant, and may go down at any moment.
    Started,
    /// The Lease may be freed.
    Over,
}

/// The last turn that ended with no reboot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedTurn {
    pub at: i64,
    pub why: String,
}

impl RebootAnnotations {
    pub fn read(node: &NodeFields) -> Self {
        let text = |key: &str| node.annotations.get(key).map(String::as_str);
        Self {
            wanted: text(WANTED).map(str::to_owned),
            turn: text(TURN).and_then(|text| serde_json::from_str(text).ok()),
            setback: text(SETBACK).and_then(|text| serde_json::from_str(text).ok()),
            waiting: text(WAITING).map(str::to_owned),
        }
    }

    /// Writes them to `node`, with the cordon that goes with them.
    pub fn impose(&self, node: &mut NodeFields) {
        let found = node.cordon();
        if self.cordon(found) != found {
            node.set_cordon(self.cordon(found));
        }
        node.labels.remove(LABEL);
        node.labels.extend((*self != Self::default()).then(|| (LABEL.to_owned(), String::new())));
        node.annotate(WANTED, self.wanted.clone());
        node.annotate(TURN, self.turn.as_ref().map(|turn| json!(turn).to_string()));
        node.annotate(SETBACK, self.setback.as_ref().map(|last| json!(last).to_string()));
        node.annotate(WAITING, self.waiting.clone());
    }

    /// The cordon that the Node should have. One that is there for another reason stays.
    pub fn cordon(&self, found: Option<Cordon>) -> Option<Cordon> {
        let in_turn = self.turn.as_ref().is_some_and(|turn| turn.stage != TurnStage::Over);
        found.filter(|found| *found != Cordon::Reboot).or(in_turn.then_some(Cordon::Reboot))
    }

    /// The stage of the turn, if that is for this boot.
    pub fn stage(&self, boot_id: &str) -> Option<TurnStage> {
        self.turn.as_ref().filter(|turn| turn.boot_id == boot_id).map(|turn| turn.stage)
    }

    pub fn at(&self, stage: TurnStage) -> Self {
        let turn = self.turn.clone().map(|turn| Turn { stage, ..turn });
        Self { turn, waiting: None, ..self.clone() }
    }

    /// Ends the turn, and lets other nodes go first.
    pub fn given_up(&self, now: i64, why: String) -> Self {
        Self { setback: Some(FailedTurn { at: now, why }), ..self.at(TurnStage::Over) }
    }
}
