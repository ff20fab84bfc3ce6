//! `certs rotate` in the model, and the invariants that only a change of keys can break.

use std::collections::BTreeSet;

use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::{CredentialPod, EvictablePod};
use ironkeel_core::plan::{Intent, Options, Survey};
use ironkeel_core::state::rotation::{Phase, RotationProgress, Target};

use super::faults::Fault;
use super::host::{Host, Process, State};
use super::observe::Fleet;
use super::operator::Outcome;
use super::perform::Fuse;
use super::{Done, Sim, keys, require};

/// The encryption keys that an API server has read. The first one encrypts.
fn encryption_keys(server: &Process) -> impl Iterator<Item = &str> {
    server
        .stamp
        .inputs
        .get(layout::ENCRYPTION_CONFIG)
        .into_iter()
        .flat_map(|it| it.split_whitespace())
}

fn encrypts_with(host: &Host) -> Option<String> {
    encryption_keys(host.processes.get(&Unit::KubeApiserver)?).next().map(str::to_owned)
}

impl Sim {
    /// The rotation that is under way by the newest keyring of any member.
    pub fn rotation(&self) -> Option<&RotationProgress> {
        let keyrings = self.members().filter_map(|(_, host)| host.disk.held.keyring.as_ref());
        keyrings.max_by_key(|keys| keys.generation)?.rotation.as_ref()
    }

    /// Runs `certs rotate`. If a rotation is under way it goes on with that, whatever the `targets`.
    pub fn rotate(
        &mut self,
        targets: BTreeSet<Target>,
        through: Phase,
        faults: &[(u32, Fault)],
    ) -> Outcome {
        let mut options = Options::new();
        options.allow.bare_pods = true;
        let refusals = self.plan(&options).refusals;
        let (cluster, fleet) = (self.cluster.clone(), self.observe());
        let survey = Survey::new(Intent::of(&cluster), &fleet.world);
        let Some((holder, held)) = survey.keyring.filter(|_| refusals.is_empty()) else {
            return Outcome::Refused(refusals);
        };
        if held.rotation.is_none() {
            self.say(|| format!("{holder}: begin to rotate {targets:?}"));
            self.begin_rotation(holder, targets);
        }
        options.rotate_through = Some(through);
        self.run(options, faults)
    }

    pub(super) fn observe(&mut self) -> Fleet {
        let mut fleet = Fleet::connect(self);
        fleet.observe(self);
        fleet
    }

    pub fn begin_rotation(&mut self, on: &str, targets: BTreeSet<Target>) {
        let mut keys = (**self.hosts[on].disk.keys.as_ref().expect("a controller")).clone();
        keys.begin_rotation(targets, &keys::keyring(&format!("new{}", self.serial())), &[]);
        self.store_keys(on, keys);
        self.checker.keys_have_changed = true;
        self.count("rotation");
    }

    pub(super) fn advance_rotation(&mut self, on: &str, from: &RotationProgress) -> Done {
        let mut keys = (**self.hosts[on].disk.keys.as_ref().ok_or("it has no keys")?).clone();
        require(keys.rotation.as_ref().is_some_and(|it| it.progress == *from), "it has moved on")?;
        let restarts_pods = from.targets.iter().any(|it| it.pods_restart_in() == Some(from.phase));
        let is_stale =
            |it: &CredentialPod| !it.pod.node.is_empty() && Some(it.created) < from.proved_at;
        if restarts_pods && self.holders().iter().any(is_stale) {
            self.violate(
                "pods",
                format!("a pod is older than the phase `{}` that ends", from.phase),
            );
        }
        keys.advance_rotation(self.unix_time());
        self.store_keys(on, keys);
        Ok(())
    }

    /// Every pod has been given the CA and a token. Those of a namespace are one workload.
    pub(super) fn holders(&self) -> Vec<CredentialPod> {
        let holder = |pod: &EvictablePod| CredentialPod {
            owner: (!pod.bare).then(|| pod.namespace.clone()),
            created: self.api.born.get(&pod.name).copied().unwrap_or(0),
            ready: !pod.terminating,
            pod: pod.clone(),
        };
        self.api.pods.iter().map(holder).collect()
    }

    /// Applications write Secrets all the time, through every member's API server that serves. No
    /// balancer leads to one that was removed while it was away.
    pub(super) fn write_secrets(&mut self) {
        let servers = self.members().filter(|(_, host)| host.is_healthy(Unit::KubeApiserver));
        let keys = Vec::from_iter(servers.filter_map(|(_, host)| encrypts_with(host)));
        self.api.secret_keys.extend(keys);
    }

    pub(super) fn rewrite_secrets(&mut self, on: &str, fuse: &mut Fuse) -> Done {
        self.call_api(on)?;
        fuse.burn()?;
        self.api.secret_keys = encrypts_with(&self.hosts[on]).into_iter().collect();
        Ok(())
    }

    /// Every process of a member that stays must accept the others' certificates, and every API
    /// server must be able to decrypt every Secret.
    pub(super) fn check_trust(&mut self) {
        let stays = |name: &str| self.record().is_some_and(|it| !it.members[name].departing);
        let hosts = self.members().filter(|(name, _)| stays(name));
        let all = hosts.flat_map(|(name, host)| {
            host.processes.iter().map(move |(unit, it)| (name, *unit, it))
        });
        let running = Vec::from_iter(all.filter(|(.., it)| it.state == State::Running));
        let shown = BTreeSet::from_iter(running.iter().flat_map(|(.., it)| &it.shows));
        let fault = running.iter().find_map(|(name, unit, process)| {
            let mut refused = shown.iter().filter(|(ca, issuer)| {
                process.trusts.iter().any(|(own, bundle)| own == ca && !bundle.contains(issuer))
            });
            let mut unreadable = self.api.secret_keys.iter().filter(|key| {
                *unit == Unit::KubeApiserver && encryption_keys(process).all(|own| own != *key)
            });
            let trust =
                refused.next().map(|(_, ca)| ("trust", format!("{unit} on {name} refuses {ca}")));
            trust.or(unreadable
                .next()
                .map(|key| ("secrets", format!("{unit} on {name} lacks {key}"))))
        });
        if let Some((invariant, how)) = fault {
            self.violate(invariant, how);
        }
    }
}
