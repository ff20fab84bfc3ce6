//! Whole turns, played against a cluster in memory.

use super::*;
use crate::model::Role;
use crate::model::rollout::reboots::{Day, RebootSettings, Window};
use crate::observed::node_fields::NodeFields;
use crate::observed::pods::{Cordon, EvictablePod};

/// 2024-01-01 at 00:00.
const MONDAY: i64 = 1_704_067_200;
const HOUR: i64 = 3600;

struct Play {
    settings: Option<RebootSettings>,
    seen: Situation,
    evictions: usize,
}

impl Play {
    fn new(controllers: usize, asking: &[&str]) -> Self {
        let mut seen = Situation { now: MONDAY, ..Situation::default() };
        let controllers =
            (1..=controllers).map(|n| (format!("cp{n}"), [Role::Controller, Role::Etcd].into()));
        seen.members.extend(controllers);
        seen.members.extend(["w1", "w2"].map(|name| (name.to_owned(), [Role::Worker].into())));
        for name in seen.members.keys() {
            let wanted = asking.contains(&name.as_str()).then(|| "old".to_owned());
            let annotations = RebootAnnotations { wanted, ..RebootAnnotations::default() };
            let node =
                NodeState { boot_id: "old".to_owned(), ready: true, cordon: None, annotations };
            seen.nodes.insert(name.clone(), node);
        }
        let settings = Some(RebootSettings { drain_seconds: 300, ..RebootSettings::default() });
        let mut play = Self { settings, seen, evictions: 0 };
        play.mend();
        play
    }

    fn mend(&mut self) {
        self.seen.well = self.seen.parts().map(|(name, part)| (name.to_owned(), part)).collect();
    }

    fn power_off(&mut self, name: &str) {
        self.seen.well.retain(|(other, _)| other != name);
    }

    fn node(&mut self, name: &str) -> &mut NodeState {
        self.seen.nodes.get_mut(name).unwrap()
    }

    fn settings(&mut self) -> &mut RebootSettings {
        self.settings.as_mut().unwrap()
    }

    /// Makes moves until there are no more, and returns the holder and its stage.
    fn settle(&mut self) -> Option<(&str, TurnStage)> {
        for _ in 0..12 {
            let mut seen = self.seen.clone();
            seen.evictable_pods.retain(|pod| Some(&pod.node) == seen.holder.as_ref());
            for step in decide(self.settings.as_ref(), &seen) {
                match step {
                    Move::Take(name) => assert_eq!(self.seen.holder.replace(name), None),
                    Move::Free => self.seen.holder = None,
                    Move::Evict(_) => self.evictions += 1,
                    Move::Mark(name, annotations) => {
                        let node = self.node(&name);
                        (node.cordon, node.annotations) =
                            (annotations.cordon(node.cordon), annotations);
                    }
                }
            }
        }
        for (name, node) in &self.seen.nodes {
            let holds = self.seen.holder.as_ref() == Some(name);
            assert!(
                holds || (node.cordon != Some(Cordon::Reboot) && node.annotations.turn.is_none())
            );
        }
        let holder = self.seen.holder.as_deref()?;
        Some((holder, self.seen.nodes[holder].annotations.turn.as_ref()?.stage))
    }

    fn go_down(&mut self, name: &str) {
        self.node(name).annotations = self.node(name).annotations.at(TurnStage::Started);
        self.power_off(name);
    }

    #[track_caller]
    fn waits(&mut self, name: &str, text: &str) {
        let waiting = self.node(name).annotations.waiting.clone().unwrap_or_default();
        assert!(waiting.contains(text), "{waiting}");
    }
}

fn pod() -> EvictablePod {
    EvictablePod {
        namespace: "shop".into(),
        name: "db".into(),
        node: "w1".into(),
        ..EvictablePod::default()
    }
}

#[test]
fn a_window_runs_past_midnight_and_the_end_of_the_week() {
    let window =
        Window { days: [Day::Sun].into(), start_seconds: 23 * HOUR, length_seconds: 3 * HOUR };
    let open = [-HOUR - 1, -HOUR, 0, 2 * HOUR - 1, 2 * HOUR, 24 * HOUR, Window::WEEK]
        .map(|offset| window.contains(MONDAY + offset));
    assert_eq!(open, [false, true, true, true, false, false, true]);
}

#[test]
fn nothing_starts_outside_the_window() {
    let mut play = Play::new(3, &["w1"]);
    play.settings().window =
        Some(Window { days: [Day::Mon].into(), start_seconds: HOUR, length_seconds: 60 });
    assert_eq!(play.settle(), None);
    play.waits("w1", "the window is closed");
    play.seen.now += HOUR;
    assert_eq!(play.settle(), Some(("w1", TurnStage::Granted)));
    play.seen.now += 60;
    assert_eq!(play.settle(), None);
}

#[test]
fn the_next_node_waits_until_the_last_is_back_and_well() {
    let mut play = Play::new(3, &["cp2", "w1"]);
    assert_eq!(play.settle(), Some(("cp2", TurnStage::Granted)));
    assert_eq!(play.node("cp2").cordon, Some(Cordon::Reboot));
    play.waits("w1", "cp2's turn");
    play.go_down("cp2");
    play.seen.now += Window::WEEK;
    assert_eq!(play.settle(), Some(("cp2", TurnStage::Started)));
    play.node("cp2").boot_id = "new".to_owned();
    play.mend();
    play.seen.well.remove(&("cp2".to_owned(), Part::Etcd));
    assert_eq!(play.settle(), Some(("cp2", TurnStage::Started)));
    play.mend();
    assert_eq!(play.settle(), Some(("w1", TurnStage::Granted)));
}

#[test]
fn any_fault_holds_every_turn_and_takes_a_grant_back() {
    for part in [Part::Kubelet, Part::ApiServer, Part::Etcd] {
        let mut play = Play::new(3, &["w1"]);
        play.seen.well.remove(&("cp3".to_owned(), part));
        assert_eq!(play.settle(), None);
        play.waits("w1", "cp3");
        play.mend();
        assert_eq!(play.settle(), Some(("w1", TurnStage::Granted)));
        play.node("w2").ready = false;
        assert_eq!(play.settle(), Some(("w1", TurnStage::Draining)));
        play.waits("w1", "w2 is not Ready");
    }
}

#[test]
fn a_controller_in_maintenance_holds_only_controllers() {
    let mut play = Play::new(3, &["cp1", "cp3", "w1"]);
    play.node("cp3").cordon = Some(Cordon::Maintenance);
    play.power_off("cp3");
    assert_eq!(play.settle(), Some(("w1", TurnStage::Granted)));
    play.node("w1").annotations.wanted = None;
    assert_eq!(play.settle(), None);
    play.waits("cp1", "on cp3");
    play.waits("cp3", "maintenance");
}

#[test]
fn a_controller_that_cannot_be_spared_needs_the_override() {
    for controllers in [1, 2] {
        let mut play = Play::new(controllers, &["cp1"]);
        assert_eq!(play.settle(), None);
        play.waits("cp1", "allowDowntime");
        play.settings().allow_downtime = true;
        assert_eq!(play.settle(), Some(("cp1", TurnStage::Granted)));
    }
}

#[test]
fn a_drain_that_runs_out_of_time_lets_others_go_first() {
    let mut play = Play::new(3, &["w1", "w2"]);
    play.seen.evictable_pods = vec![pod()];
    assert_eq!(play.settle(), Some(("w1", TurnStage::Draining)));
    assert!(play.evictions > 0);
    play.seen.now += 300;
    assert_eq!(play.settle(), Some(("w2", TurnStage::Granted)));
    play.waits("w1", "shop/db");
    // w2 lets its grant lapse, by which time w1 has rested.
    play.seen.now += PATIENCE_SECONDS.max(RETRY_SECONDS);
    assert_eq!(play.settle(), Some(("w1", TurnStage::Draining)));
    play.waits("w2", "did not take up");
}

#[test]
fn a_pod_that_may_not_go_ends_the_turn_before_any_eviction() {
    for (held, text, allowed) in [
        (EvictablePod { bare: true, ..pod() }, "allowBarePods", true),
        (EvictablePod { has_empty_dir: true, ..pod() }, "allowEmptyDirLoss", true),
        (EvictablePod { immovable_by: Some("keep".into()), ..pod() }, "PDB keep", false),
    ] {
        let mut play = Play::new(3, &["w1"]);
        play.seen.evictable_pods = vec![pod(), held];
        assert_eq!(play.settle(), None);
        play.waits("w1", text);
        assert_eq!(play.evictions, 0);
        (play.settings().allow_bare_pods, play.settings().allow_empty_dir_loss) = (true, true);
        play.seen.now += RETRY_SECONDS;
        assert_eq!(play.settle().is_some(), allowed);
    }
}

#[test]
fn a_deleted_node_or_turning_reboots_off_frees_the_turn() {
    let ways: [fn(&mut Play); 2] =
        [|play| drop(play.seen.nodes.remove("w1")), |play| play.settings = None];
    for way in ways {
        let mut play = Play::new(3, &["w1"]);
        play.settle();
        play.go_down("w1");
        way(&mut play);
        play.settle();
        assert_eq!(play.seen.holder, None);
    }
}

#[test]
fn marks_come_off_whole_and_leave_a_persons_cordon() {
    let turn = Turn { boot_id: "old".to_owned(), stage: TurnStage::Granted, since: MONDAY };
    let annotations = RebootAnnotations {
        wanted: Some("old".to_owned()),
        turn: Some(turn),
        ..RebootAnnotations::default()
    };
    for (cordoned, during) in [(false, Cordon::Reboot), (true, Cordon::Foreign)] {
        let blank = NodeFields { unschedulable: cordoned, ..NodeFields::default() };
        let mut node = blank.clone();
        annotations.impose(&mut node);
        assert_eq!(
            (RebootAnnotations::read(&node), node.cordon()),
            (annotations.clone(), Some(during))
        );
        RebootAnnotations::default().impose(&mut node);
        assert_eq!(node, blank);
    }
}

#[test]
fn no_turn_begins_while_ceph_is_unhealthy() {
    let mut play = Play::new(3, &["w1"]);
    play.seen.ceph_fault = Some("Ceph is degraded".to_owned());
    assert_eq!(play.settle(), None);
    assert_eq!(play.node("w1").annotations.waiting.as_deref(), Some("Ceph is degraded"));
    play.seen.ceph_fault = None;
    assert_eq!(play.settle(), Some(("w1", TurnStage::Granted)));
}
