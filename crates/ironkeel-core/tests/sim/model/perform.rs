//! What each step does to the model, in the order in which the agent does it.

use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::FileState;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::spec::{File, Image};
use ironkeel_core::services::BalancerSettings;
use ironkeel_core::state::patch::{PatchProgress, PatchStage};

use super::host::{Disk, Power, State};
use super::{Done, Sim, require};

/// How many parts of a step happen before its agent dies.
pub struct Fuse(pub u64);

pub const CUT_SHORT: &str = "the connection closed";

impl Fuse {
    pub const ENDLESS: Self = Self(u64::MAX);

    pub(super) fn burn(&mut self) -> Done {
        self.0 = self.0.checked_sub(1).ok_or(CUT_SHORT)?;
        Ok(())
    }
}

impl Sim {
    pub(super) fn effect(&mut self, on: &str, action: &Action, fuse: &mut Fuse) -> Done {
        fuse.burn()?;
        match action {
            Action::CreateKeys => self.create_keys(on),
            Action::CopyKeys { from } => self.copy_keys(on, from),
            Action::Enrol(membership) => self.enrol(on, membership, fuse),
            Action::MendState { paths, membership } => {
                let held = self.held(on);
                held.membership = membership.clone().or(held.membership.take());
                held.state.retain(|path, _| !paths.contains(path));
                Ok(())
            }
            Action::WriteRecord(record) => self.write_record(on, record),
            Action::Issue { signer, certs } => certs
                .iter()
                .try_for_each(|(leaf, spec)| self.issue(on, signer, *leaf, spec).and(fuse.burn())),
            Action::Deliver(artifact) => {
                self.held(on).artifacts.insert(artifact.dir());
                Ok(())
            }
            Action::ApplyAddon(_) | Action::PruneAddon(_) | Action::InstallOs(_) => {
                unreachable!("the model's machines have an OS")
            }
            Action::Adopt(step) => self.adopt(on, step, fuse),
            Action::Start { unit, .. } if self.is_foreign(on, *unit) => {
                self.give_back(on, *unit, fuse)
            }
            Action::Restart { unit, files } if self.is_foreign(on, *unit) => {
                self.take_over(on, *unit, files, fuse)
            }
            Action::RollBack(unit)
                if self.is_foreign(on, *unit)
                    || self.hosts[on].disk.kubeadm.tried.contains(unit) =>
            {
                self.give_back(on, *unit, fuse)
            }
            Action::SupplyKeys => unreachable!("the model's file names no secret"),
            Action::AdvanceRotation(from) => self.advance_rotation(on, from),
            // The real proof would stop a wrong planner. Here it passes, so that the checker sees one.
            Action::ProveKeys(_) | Action::ForgetTrust | Action::RenewTokens => self.call_api(on),
            Action::RewriteSecrets => self.rewrite_secrets(on, fuse),
            Action::RestartPod { holder, .. } => {
                self.call_api(on).and_then(|()| self.evict(std::slice::from_ref(&holder.pod)))
            }
            Action::Tune { .. }
            | Action::OpenFirewall(..)
            | Action::RestartDns(_)
            | Action::CheckCorefile { .. } => {
                unreachable!("the model's hosts need nothing")
            }
            Action::SetPeerUrl { id, peer_url } => self.call_etcd(on).map(|()| {
                let seats = self.etcd.members.iter_mut().filter(|seat| seat.id == *id);
                seats.for_each(|seat| seat.peer_url.clone_from(peer_url));
            }),
            Action::WriteFiles(files) => self.write(on, states(files), fuse),
            Action::RemoveFiles(paths) => paths.iter().try_for_each(|path| {
                self.held(on).files.remove(path);
                self.held(on).certs.retain(|leaf, _| leaf.cert_path() != *path);
                fuse.burn()
            }),
            Action::Start { unit, files } => self.start(on, *unit, files, fuse),
            Action::Restart { unit, files } => {
                let Disk { held, trials, .. } = &mut self.host(on).disk;
                let saved = trials.entry(*unit).or_default();
                for (path, state) in
                    files.iter().filter_map(|it| held.files.get_key_value(&it.path))
                {
                    if state.text.is_some() {
                        saved.entry(path.clone()).or_insert_with(|| state.clone());
                    }
                }
                fuse.burn()?;
                self.restart(on, *unit, states(files), fuse)
            }
            Action::Confirm(unit) => {
                self.host(on).disk.kubeadm.tried.remove(unit);
                self.host(on).disk.trials.remove(unit);
                Ok(())
            }
            Action::RollBack(unit) => {
                let saved =
                    self.host(on).disk.trials.get(unit).ok_or("no earlier files are kept")?.clone();
                self.restart(on, *unit, saved, fuse)?;
                self.effect(on, &Action::Confirm(*unit), fuse)
            }
            Action::CheckFlags { program, flags, .. } => {
                let mut folders = self.hosts[on].disk.held.artifacts.iter();
                require(folders.any(|folder| program.starts_with(folder)), "no such program")?;
                require(flags.iter().all(|flag| flag != "--poison=unknown"), "unknown flag")
            }
            Action::LoadImages(images) => {
                require(
                    self.hosts[on].works(Unit::Containerd, self.now)
                        || self.hosts[on].disk.kubeadm.has_runtime,
                    "containerd is down",
                )?;
                self.host(on).disk.images.extend(images.iter().map(Image::name));
                Ok(())
            }
            Action::PruneImages(names) => names.iter().try_for_each(|name| {
                self.host(on).disk.images.remove(name);
                fuse.burn()?;
                self.held(on)
                    .artifacts
                    .retain(|it| Image::name_of_archive(it).as_ref() != Some(name));
                Ok(())
            }),
            Action::Snapshot => require(self.has_quorum(), "etcd has no leader"),
            Action::AddLearner { peer_url } => {
                self.call_etcd(on).and_then(|()| self.add_learner(peer_url))
            }
            Action::Promote { id } => self.call_etcd(on).and_then(|()| self.promote(*id)),
            Action::RemoveMember { id } => {
                self.call_etcd(on).and_then(|()| self.remove_member(*id))
            }
            Action::MoveLeader { id, .. } => {
                self.call_etcd(on).and_then(|()| self.move_leader(on, *id))
            }
            Action::Cordon { name, cordon } => {
                self.call_api(on).map(|()| self.cordon(name, *cordon))
            }
            Action::Evict { pods, .. } => self.call_api(on).and_then(|()| self.evict(pods)),
            Action::DeleteNode(name) => {
                self.call_api(on).map(|()| drop(self.api.nodes.remove(name)))
            }
            Action::DeleteObjects(paths) => self.call_api(on).map(|()| {
                self.api.objects.retain(|path, _| !paths.contains(path));
                self.api.revision += 1;
            }),
            Action::ShapeNode { name, shape, .. } => {
                self.call_api(on).map(|()| self.shape_node(name, shape))
            }
            Action::LabelNetwork { name, labels, .. } => self.call_api(on).map(|()| {
                self.api
                    .nodes
                    .entry(name.clone())
                    .and_modify(|it| labels.write(&mut it.shape.labels));
            }),
            Action::ApplyObjects(objects) => objects.iter().try_for_each(|object| {
                self.call_api(on)?;
                self.apply_object(object);
                fuse.burn()
            }),
            Action::StopApi => {
                self.host(on).stop(Unit::KubeApiserver);
                Ok(())
            }
            Action::Reboot => {
                self.host(on).stop(Unit::KubeApiserver);
                fuse.burn()?;
                let back = self.now + 4 + self.rng.below(20);
                self.host(on).halt(Power::BootingUntil(back));
                Ok(())
            }
            Action::Reset => self.reset(on, fuse),
            Action::Patch(patch) => {
                let stage = match patch.command.contains(&format!("fails on {on}")) {
                    true => PatchStage::Failed { why: "it failed".to_owned(), log: Vec::new() },
                    false => PatchStage::Succeeded { reboots: patch.always_reboots },
                };
                let (boot_id, started) = (self.hosts[on].boots.to_string(), self.unix_time());
                self.held(on).patch =
                    Some(PatchProgress { format: 1, id: patch.id(), boot_id, started, stage });
                Ok(())
            }
            Action::EndPatch => {
                self.held(on).patch = None;
                Ok(())
            }
            Action::PassHealthGate { gate, .. } => {
                require(gate.check.to_string() != "false", "it is shut")
            }
        }
    }

    pub(super) fn write(
        &mut self,
        on: &str,
        files: impl IntoIterator<Item = (String, FileState)>,
        fuse: &mut Fuse,
    ) -> Done {
        for (path, state) in files {
            require(state.text.is_some() || self.held(on).keyring.is_some(), "it has no keys")?;
            if let Some(text) = state.text.as_ref().filter(|_| path == layout::BALANCER_SETTINGS) {
                let settings: BalancerSettings =
                    serde_json::from_str(text).map_err(|_| "not JSON")?;
                self.host(on).disk.backends = settings.backends;
            }
            self.held(on).files.insert(path, state);
            fuse.burn()?;
        }
        Ok(())
    }

    fn start(&mut self, on: &str, unit: Unit, files: &[File], fuse: &mut Fuse) -> Done {
        self.write(on, states(files), fuse)?;
        require(self.hosts[on].text(&unit.path()).is_some(), "no such unit")?;
        self.host(on).disk.enabled.insert(unit);
        fuse.burn()?;
        if self.hosts[on].processes.get(&unit).is_none_or(|it| it.state == State::Stopped) {
            self.launch(on, unit, 0);
        }
        Ok(())
    }

    fn restart(
        &mut self,
        on: &str,
        unit: Unit,
        files: impl IntoIterator<Item = (String, FileState)>,
        fuse: &mut Fuse,
    ) -> Done {
        if matches!(unit, Unit::Etcd | Unit::KubeApiserver) {
            self.host(on).stop(Unit::KubeApiserver);
            fuse.burn()?;
        }
        self.write(on, files, fuse)?;
        self.host(on).disk.enabled.insert(unit);
        self.launch(on, unit, 0);
        Ok(())
    }

    fn reset(&mut self, on: &str, fuse: &mut Fuse) -> Done {
        if self.held(on).membership.is_some() {
            self.host(on).disk.enabled.clear();
            self.host(on).processes.clear();
            fuse.burn()?;
            self.held(on).files.clear();
            self.held(on).certs.clear();
            self.host(on).disk.etcd_data = None;
            fuse.burn()?;
            self.held(on).keyring = None;
            fuse.burn()?;
            self.held(on).record = None;
            self.held(on).identity = None;
            fuse.burn()?;
        }
        self.erase(on);
        Ok(())
    }
}

pub(super) fn states(files: &[File]) -> impl Iterator<Item = (String, FileState)> {
    files.iter().map(|file| {
        let (digest, text) = (file.digest(), file.shown());
        (file.path.clone(), FileState { digest, owner: file.owner.clone(), mode: file.mode, text })
    })
}
