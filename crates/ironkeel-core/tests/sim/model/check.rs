//! The invariants. They are judged from the model's ground truth around every single step, and use
//! nothing of the planner: no observation, no survey, and none of its arithmetic.

use std::collections::BTreeSet;

use ironkeel_core::model::Role;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::Options;
use ironkeel_core::plan::step::{Action, Adopt};
use ironkeel_core::services::Transport;

use super::host::{Host, State};
use super::perform::{CUT_SHORT, Fuse};
use super::{Done, Sim};

#[derive(Clone, Default)]
pub struct Checker {
    /// The name of each broken invariant, and how it broke.
    pub violations: Vec<(&'static str, String)>,
    /// The nodes whose removal the operator has asked for, in this run or in one that did not finish.
    pub(super) condemned: BTreeSet<String>,
    /// A rotation has begun in this history, so processes may differ in their keys.
    pub(super) keys_have_changed: bool,
    downtime_allowed: bool,
}

impl Sim {
    pub fn violate(&mut self, invariant: &'static str, how: String) {
        self.say(|| format!("VIOLATION {invariant}: {how}"));
        self.checker.violations.push((invariant, how));
    }

    pub fn has_violation(&self) -> bool {
        !self.checker.violations.is_empty()
    }

    pub(super) fn begin_run(&mut self, options: &Options) {
        self.checker.downtime_allowed = options.allow.downtime;
        for (name, host) in &self.hosts {
            let records = self.hosts.values().filter_map(|host| host.disk.held.record.as_ref());
            let mut recorded = records.filter_map(|record| record.members.get(*name));
            // Until etcd has formed, there is no cluster to be removed from.
            let asked =
                self.cluster.node(name).map_or(options.prune || !self.etcd.has_formed(), |node| {
                    options.replace.contains_key(*name)
                        || options.dismiss.contains(*name)
                        || (host.disk.held.keyring.is_some() && !node.is(Role::Controller))
                        || recorded.any(|was| {
                            was.address != node.address || !was.roles.is_subset(&node.roles)
                        })
                });
            self.checker.condemned.extend(asked.then(|| (*name).to_owned()));
        }
    }

    /// Performs an action, and blames it for whatever held before it and does not after.
    pub fn perform(&mut self, on: &str, action: &Action, mut fuse: Fuse) -> Done {
        let members: Vec<&str> = self.members().map(|(name, _)| name).collect();
        let serving = |sim: &Self| members.iter().any(|name| sim.serves(&sim.hosts[name]));
        let (had_quorum, had_api, voters) =
            (self.has_quorum(), serving(self), self.etcd.voters().count());
        let (fuse_before, was_blank) = (fuse.0, self.hosts[on].disk.held.certs.is_empty());
        self.check_removal(on, action);
        self.check_keys(on, action);
        let connected = self.connected_pods(action);
        let done = self.effect(on, action, &mut fuse);
        for (one, other) in
            connected.into_iter().filter(|(a, b)| self.is_cut(a, b)).take(1).collect::<Vec<_>>()
        {
            self.violate("network", format!("`{action}` cut the pods of {one} off from {other}"));
        }
        self.say(|| {
            format!(
                "{on}: {} {}",
                describe(action),
                done.err().map(|it| format!("FAILED: {it}")).unwrap_or_default()
            )
        });
        match (done, action) {
            (Ok(()), _) => self.count(action.kind()),
            (Err(CUT_SHORT), Action::Restart { .. }) if fuse_before > 0 => {
                self.count("restart cut short")
            }
            (Err(CUT_SHORT), Action::Reset) if fuse_before > 0 => self.count("reset cut short"),
            _ => {}
        }

        let restarted = match action {
            Action::Restart { unit, .. } | Action::RollBack(unit) => Some(*unit),
            Action::Adopt(Adopt::GiveBack(units)) => units.first().copied(),
            _ => None,
        };
        let allowed = *action == Action::Reboot && self.checker.downtime_allowed;
        let quorum_excused = allowed || (restarted == Some(Unit::Etcd) && voters <= 2);
        if had_quorum && !self.has_quorum() && !quorum_excused {
            self.violate("quorum", format!("`{action}` on {on} cost etcd its quorum"));
        }
        let servers =
            members.iter().filter(|it| self.hosts[*it].disk.enabled.contains(&Unit::KubeApiserver));
        // API servers that are rid of all members but the one that the file keeps stop with it.
        let is_told_of_one = |host: &Host| {
            host.processes.get(&Unit::KubeApiserver).is_none_or(|it| it.etcd_servers.len() == 1)
        };
        let is_lone_store = || {
            self.cluster.with_role(Role::Etcd).map(|node| &node.name).eq([on])
                && members.iter().all(|name| is_told_of_one(&self.hosts[name]))
        };
        let api_excused = quorum_excused
            || (restarted.is_some() && servers.count() == 1)
            || (restarted == Some(Unit::Etcd) && is_lone_store());
        if had_api && !serving(self) && !api_excused {
            self.violate("api", format!("`{action}` on {on} stopped the last API server"));
        }
        if restarted.is_some() || matches!(action, Action::Start { .. }) {
            self.check_skew();
        }
        // With its first certificate, a new life has begun that nobody has asked to end.
        if was_blank && !self.hosts[on].disk.held.certs.is_empty() {
            self.checker.condemned.remove(on);
        }
        self.check_bootstraps();
        if self.checker.keys_have_changed
            && (restarted.is_some() || matches!(action, Action::Start { .. }))
        {
            self.check_trust();
        }
        done
    }

    fn check_bootstraps(&mut self) {
        let keys = self.hosts.values().filter_map(|host| host.disk.held.keyring.as_ref());
        if self.etcd.extra_bootstraps > 0
            || BTreeSet::from_iter(keys.map(|it| &it.cluster_id)).len() > 1
        {
            self.violate("bootstrap", "there is a second cluster".to_owned());
        }
    }

    fn check_removal(&mut self, on: &str, action: &Action) {
        let victim = match action {
            Action::Reset | Action::StopApi => Some(on),
            Action::DeleteNode(name) => Some(name.as_str()),
            Action::RemoveMember { id } => self.host_of(*id).map(|(name, _)| name),
            _ => None,
        };
        let spared = |name: &&str| {
            let held = self.hosts[name].disk.held.membership.as_ref();
            !self.checker.condemned.contains(*name)
                || (*name == on && held.is_some_and(|it| it.cluster_name != self.cluster.name))
        };
        if let Some(name) = victim.filter(spared) {
            self.violate("removal", format!("nobody asked for `{action}` of {name}"));
        }
    }

    fn check_keys(&mut self, on: &str, action: &Action) {
        let roles: &[Role] = match action {
            Action::CreateKeys | Action::CopyKeys { .. } => &[Role::Controller],
            Action::Issue { certs, .. }
                if certs.values().any(|it| it.authority == Authority::EtcdCa) =>
            {
                &[Role::Controller, Role::Etcd]
            }
            _ => return,
        };
        let written = self.cluster.node(on).map(|node| &node.roles);
        let recorded = self.record().and_then(|record| record.members.get(on)).map(|it| &it.roles);
        if !written.into_iter().chain(recorded).flatten().any(|role| roles.contains(role)) {
            self.violate("keys", format!("`{action}` on {on}, which is a worker"));
        }
    }

    /// The minors that run, or that would after a power cut, on the members that are staying.
    fn minors(&self, units: &[Unit]) -> BTreeSet<u32> {
        let staying = |name: &str| self.record().is_some_and(|it| !it.members[name].departing);
        let of = |host: &Host, unit: Unit| {
            let running = host.processes.get(&unit).filter(|it| it.state != State::Stopped);
            let installed = host.disk.enabled.contains(&unit).then(|| host.installed(unit));
            [running.and_then(|it| it.version), installed.flatten()]
        };
        let hosts = self.members().filter(|(name, _)| staying(name));
        let versions = hosts.flat_map(|(_, host)| units.iter().flat_map(|unit| of(host, *unit)));
        versions.flatten().map(|version| version.minor).collect()
    }

    /// Upstream's version skew policy.
    fn check_skew(&mut self) {
        let (servers, etcd) = (self.minors(&[Unit::KubeApiserver]), self.minors(&[Unit::Etcd]));
        let controllers = self.minors(&[Unit::KubeControllerManager, Unit::KubeScheduler]);
        let nodes = self.minors(&[Unit::Kubelet, Unit::KubeProxy]);
        let close =
            |minors: &BTreeSet<u32>| minors.iter().all(|a| minors.iter().all(|b| *a <= b + 1));
        let trails = |minors: &BTreeSet<u32>, most: u32| {
            minors
                .iter()
                .all(|it| servers.iter().all(|server| it <= server && *server <= it + most))
        };
        let readable = etcd.iter().all(|minor| *minor >= self.etcd.storage_minor);
        if !(close(&servers)
            && close(&etcd)
            && readable
            && trails(&controllers, 1)
            && trails(&nodes, 3))
        {
            let storage = self.etcd.storage_minor;
            self.violate("skew", format!("API servers {servers:?}, controllers {controllers:?}, nodes {nodes:?}, etcd {etcd:?} on data of {storage}"));
        }
    }

    /// Whether the cluster is the file's, with nothing left over.
    pub fn check_converged(&mut self) {
        self.check_bootstraps();
        let (cluster, mut faults) = (&self.cluster, Vec::new());
        let mut expect = |holds: bool, name: &str, what: &str| {
            faults.extend((!holds).then(|| format!("{name}: {what}")))
        };
        for node in &cluster.nodes {
            let (name, host) = (node.name.as_str(), &self.hosts[node.name.as_str()]);
            expect(
                host.disk.enabled.iter().copied().eq(node.units()),
                name,
                "other units than its roles'",
            );
            expect(host.disk.trials.is_empty(), name, "an unfinished trial");
            expect(
                host.disk.held.keyring.is_some() == node.is(Role::Controller),
                name,
                "keys do not follow its role",
            );
            expect(
                host.disk.etcd_data.is_some() == node.is(Role::Etcd),
                name,
                "etcd's data does not follow its role",
            );
            for unit in node.units() {
                let wanted = match unit {
                    Unit::IronkeelBalancer | Unit::IronkeelNode => None,
                    Unit::Etcd => cluster.pins.etcd,
                    Unit::Containerd => cluster.pins.containerd,
                    _ => Some(cluster.pins.kubernetes),
                };
                let flag =
                    cluster.extra_args.get(&unit).and_then(|args| args.get("tuning")?.first());
                let current = host.processes.get(&unit).zip(host.spawn(unit, 0, 0));
                let current = current
                    .is_some_and(|(it, fresh)| it.version == wanted && it.stamp == fresh.stamp);
                let flagged = host.flag(unit, "tuning") == flag.map(String::as_str);
                expect(host.is_healthy(unit) && current && flagged, name, unit.name());
            }
            let view = self.api.nodes.get(name);
            let labelled =
                view.is_some_and(|it| it.shape.labels.get("rack") == node.labels.get("rack"));
            expect(labelled == node.has_kubelet(), name, "its Node is not as written");
            let others = cluster.nodes.iter().filter(|it| it.has_kubelet() && it.name != name);
            for other in others.filter(|_| node.has_kubelet()) {
                let transport = self.transport_between(name, &other.name);
                expect(
                    transport == Transport::of(cluster.network.backend),
                    name,
                    "its pod network",
                );
            }
            expect(
                view.is_none_or(|it| it.cordon.is_none() && it.error.is_none()),
                name,
                "cordoned or not Ready",
            );
        }
        let seats = BTreeSet::from_iter(
            self.etcd.members.iter().map(|it| (it.peer_url.clone(), it.learner)),
        );
        let wanted = cluster.with_role(Role::Etcd).map(|node| (node.peer_url(), false));
        expect(seats == wanted.collect(), "etcd", "a learner, or other members than the file's");
        expect(self.rotation().is_none(), "keys", "a rotation is under way");
        let known =
            self.api.nodes.keys().map(String::as_str).chain(self.members().map(|(name, _)| name));
        known.for_each(|name| expect(cluster.node(name).is_some(), name, "it has not left"));
        faults.into_iter().for_each(|how| self.violate("convergence", how));
    }
}

fn describe(action: &Action) -> String {
    match action {
        Action::Cordon { name, .. } | Action::DeleteNode(name) | Action::ShapeNode { name, .. } => {
            format!("{action} ({name})")
        }
        Action::AddLearner { peer_url } => format!("{action} ({peer_url})"),
        Action::Promote { id } | Action::RemoveMember { id } => format!("{action} ({id})"),
        Action::WriteRecord(record) => {
            let members = record.members.iter().map(|(name, it)| {
                format!(" {name}{}", if it.departing { " (leaving)" } else { "" })
            });
            format!("{action}:{}", String::from_iter(members))
        }
        _ => action.to_string(),
    }
}
