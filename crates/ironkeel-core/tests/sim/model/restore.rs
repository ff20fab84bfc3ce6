//! `backup create` and `restore` in the model. The decisions are the real ones of `plan::restore`.

use std::sync::Arc;

use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Node, Role};
use ironkeel_core::plan::{Intent, Options, Survey, restore};
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::record::{FORMAT, Membership, Record};

use super::api::Api;
use super::faults::Fault;
use super::operator::Outcome;
use super::perform::Fuse;
use super::{Done, Sim};

pub struct Backup {
    keys: Arc<Keyring>,
    record: Record,
    api: Api,
    storage_minor: u32,
}

impl Sim {
    pub fn backup(&self) -> Backup {
        let keyrings = self.members().filter_map(|(_, host)| host.disk.keys.clone());
        Backup {
            keys: keyrings.max_by_key(|keys| keys.generation).expect("a cluster"),
            record: self.record().expect("a cluster").clone(),
            api: self.api.clone(),
            storage_minor: self.etcd.storage_minor,
        }
    }

    /// The operator is killed when `fuse` has burnt down. `faults` strike as the cluster starts.
    pub fn restore(&mut self, backup: &Backup, mut fuse: Fuse, faults: &[(u32, Fault)]) -> Outcome {
        self.say(|| "RESTORE".to_owned());
        let (cluster, fleet) = (self.cluster.clone(), self.observe());
        let refusals =
            restore::refusals(&Survey::new(Intent::of(&cluster), &fleet.world), &backup.record);
        if !refusals.is_empty() {
            return Outcome::Refused(refusals);
        }
        if self.swap(backup, &mut fuse).is_err() {
            self.count("restore cut short");
            return Outcome::Killed;
        }
        self.count("restore");
        self.run(Options::new(), faults)
    }

    /// Each part is over on all nodes before the next begins.
    fn swap(&mut self, backup: &Backup, fuse: &mut Fuse) -> Done {
        let cluster = self.cluster.clone();
        let targets = Vec::from_iter(cluster.nodes.iter().filter(|node| restore::is_target(node)));
        for Node { name, .. } in &targets {
            let Record { cluster_id, name: cluster_name, .. } = backup.record.clone();
            let membership =
                Membership { format: FORMAT, cluster_id, cluster_name, node: name.clone() };
            self.enrol(name, &membership, fuse)?;
        }
        let world = self.observe().world;
        let record = restore::record(&cluster, &world, &backup.record);
        let keys = restore::keyring(&world, &backup.keys);
        for node in restore::halted(&cluster, &world) {
            self.held(&node.name).restoring = restore::is_target(node);
            fuse.burn()?;
            let host = self.host(&node.name);
            for unit in Unit::ALL.into_iter().filter(|unit| *unit != Unit::Containerd) {
                host.disk.enabled.remove(&unit);
                host.disk.trials.remove(&unit);
                host.stop(unit);
            }
        }
        let seats =
            cluster.with_role(Role::Etcd).map(|it| self.seat(&it.name, &it.peer_url(), false));
        self.etcd.members = seats.collect();
        self.etcd.storage_minor = backup.storage_minor;
        self.api = Api { revision: self.serial(), ..backup.api.clone() };
        self.checker.condemned.extend(record.ghosts.iter().cloned());
        for node in &targets {
            fuse.burn()?;
            let seat = self.etcd.members.iter().find(|seat| seat.name == node.name);
            self.host(&node.name).disk.etcd_data = seat.map(|seat| seat.id);
            if node.is(Role::Controller) {
                self.store_keys(&node.name, keys.clone());
                fuse.burn()?;
                self.write_record(&node.name, &record)?;
            }
        }
        targets
            .iter()
            .try_for_each(|node| fuse.burn().map(|()| self.held(&node.name).restoring = false))
    }
}
