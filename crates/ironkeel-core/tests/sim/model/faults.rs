//! What goes wrong, during a run or between two.

use ironkeel_core::state::record::{FORMAT, Membership};

use super::Sim;
use super::host::Power;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The operator's process dies inside the round's steps.
    Kill,
    /// Ctrl-C.
    Interrupt,
    /// The next step happens, and is reported as failed.
    LostReply,
    CutOff(&'static str),
    PowerOff(&'static str),
    /// Power and SSH are back.
    Mend(&'static str),
    Wipe(&'static str),
}

impl Sim {
    /// Applies a fault of a host.
    pub fn suffer(&mut self, fault: Fault) {
        let kind = match fault {
            Fault::CutOff(name) => {
                self.host(name).cut_off = true;
                "cut off"
            }
            Fault::PowerOff(name) => {
                self.host(name).halt(Power::Off);
                "power off"
            }
            Fault::Mend(name) if !self.hosts[name].answers() => {
                let (now, host) = (self.now, self.host(name));
                host.cut_off = false;
                if host.power == Power::Off {
                    host.power = Power::BootingUntil(now);
                }
                "mend"
            }
            Fault::Wipe(name) if self.survives_without(name) => {
                self.erase(name);
                self.host(name).wiped = true;
                "wipe"
            }
            _ => return,
        };
        self.count(kind);
        self.say(|| format!("FAULT {fault:?}"));
    }

    /// The loss of most of etcd's data, or of most controllers, takes a restore from a backup. That
    /// is no job of `apply`, so no wipe goes that far, by any record or once any member has left.
    fn survives_without(&self, name: &str) -> bool {
        let kept = |other: &str| other != name && !self.hosts[other].wiped;
        let has_data = |id| self.host_of(id).is_some_and(|(other, _)| kept(other));
        let voters = Vec::from_iter(self.etcd.voters().map(|seat| has_data(seat.id)));
        let most = |all: &[bool]| 2 * all.iter().filter(|kept| **kept).count() > all.len();
        let mut records = self.members().filter_map(|(_, host)| host.disk.held.record.as_ref());
        self.etcd.has_formed()
            && most(&voters)
            && records.all(|record| {
                let controllers = record.members.iter().filter(|(_, member)| {
                    member.roles.contains(&ironkeel_core::model::Role::Controller)
                        && !member.departing
                });
                let has_record = |name: &str| {
                    let held = &self.hosts[name].disk.held;
                    held.record.is_some() && held.keyring.is_some()
                };
                most(&Vec::from_iter(
                    controllers.map(|(other, _)| kept(other) && has_record(other)),
                ))
            })
    }

    /// Makes the machine a node of another cluster.
    pub fn give_away(&mut self, name: &str) {
        self.count("given away");
        self.say(|| format!("FAULT {name} joins another cluster"));
        self.erase(name);
        let [cluster_id, cluster_name, node] = ["theirs", "staging", name].map(str::to_owned);
        self.held(name).membership =
            Some(Membership { format: FORMAT, cluster_id, cluster_name, node });
    }
}
