//! etcd: members, quorum, the leader, and what etcd itself refuses.

use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::EtcdMember;

use super::host::{Host, State};
use super::{Done, Sim, require};

#[derive(Clone, Default)]
pub struct Etcd {
    pub members: Vec<EtcdMember>,
    pub leader: u64,
    /// How often a member with no data has begun a cluster beside or after one that mattered.
    pub extra_bootstraps: u32,
    /// The oldest minor that can read the data. It moves on once every member runs a newer one.
    pub storage_minor: u32,
    /// How often the leader has changed, for whatever reason.
    pub terms: u32,
    /// What the founders were told.
    charter: String,
}

impl Etcd {
    pub fn voters(&self) -> impl Iterator<Item = &EtcdMember> {
        self.members.iter().filter(|member| !member.learner)
    }

    pub fn member(&self, id: u64) -> Option<&EtcdMember> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn has_formed(&self) -> bool {
        self.terms > 0
    }
}

impl Sim {
    pub fn host_of(&self, id: u64) -> Option<(&'static str, &Host)> {
        let mut hosts = self.hosts.iter();
        hosts.find(|(_, host)| host.disk.etcd_data == Some(id)).map(|(name, host)| (*name, host))
    }

    fn is_up(&self, id: u64) -> bool {
        self.host_of(id).is_some_and(|(_, host)| host.works(Unit::Etcd, self.now))
    }

    fn voters_up(&self) -> usize {
        self.etcd.voters().filter(|member| self.is_up(member.id)).count()
    }

    pub fn has_quorum(&self) -> bool {
        2 * self.voters_up() > self.etcd.voters().count()
    }

    /// Whether clients of this host's member get answers, given a quorum.
    pub fn votes(&self, host: &Host) -> bool {
        let member = host.disk.etcd_data.and_then(|id| self.etcd.member(id));
        member.is_some_and(|member| !member.learner) && host.works(Unit::Etcd, self.now)
    }

    /// What a starting etcd does. It exits if this gives `None`.
    pub(super) fn take_seat(&mut self, name: &str) -> Option<()> {
        let host = &self.hosts[name];
        if let Some(id) = host.disk.etcd_data {
            let readable = host.installed(Unit::Etcd)?.minor >= self.etcd.storage_minor;
            return self.etcd.member(id).filter(|_| readable).map(drop);
        }
        let url = host.flag(Unit::Etcd, "initial-advertise-peer-urls")?.to_owned();
        let charter = host.text(layout::ETCD_JOIN)?.to_owned();
        let told = charter.lines().find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER="))?;
        let told: Vec<(&str, &str)> = told.split(',').filter_map(|it| it.split_once('=')).collect();
        told.contains(&(name, &url)).then_some(())?;
        let members = &self.etcd.members;
        let free = members.iter().any(|seat| seat.peer_url == url && !seat.started);
        let peer_answers = members.iter().any(|seat| self.is_up(seat.id));
        if charter.contains("STATE=existing") {
            let listed = |seat: &EtcdMember| told.iter().any(|(_, url)| *url == seat.peer_url);
            let same = told.len() == members.len() && members.iter().all(listed);
            (same && free && peer_answers).then_some(())?;
        } else if charter != self.etcd.charter || !free {
            // A peer that answers says that this member has been bootstrapped already.
            (charter != self.etcd.charter || !peer_answers).then_some(())?;
            let has_data = self.hosts.values().any(|host| host.disk.etcd_data.is_some());
            self.etcd.extra_bootstraps += u32::from(has_data || self.etcd.has_formed());
            self.etcd.members =
                told.iter().map(|(name, url)| self.seat(name, url, false)).collect();
            self.etcd.charter.clone_from(&charter);
        }
        let id = self.etcd.members.iter().find(|seat| seat.peer_url == url)?.id;
        self.host(name).disk.etcd_data = Some(id);
        Some(())
    }

    pub(super) fn seat(&mut self, name: &str, url: &str, learner: bool) -> EtcdMember {
        let (name, peer_url) = (name.to_owned(), url.to_owned());
        EtcdMember { id: self.serial(), name, peer_url, learner, started: false }
    }

    /// Holds elections, and lets the members that are up publish themselves.
    pub(super) fn tick_etcd(&mut self) {
        if !self.has_quorum() {
            self.etcd.leader = 0;
            return;
        }
        let up: Vec<_> =
            self.etcd.members.iter().map(|it| it.id).filter(|id| self.is_up(*id)).collect();
        for id in &up {
            let name = self.host_of(*id).map_or("", |(name, _)| name);
            for seat in self.etcd.members.iter_mut().filter(|it| it.id == *id && !it.started) {
                (seat.started, seat.name) = (true, name.to_owned());
            }
        }
        if !up.contains(&self.etcd.leader) {
            let candidates = self.etcd.voters().map(|it| it.id).filter(|id| up.contains(id));
            self.etcd.leader = self.rng.pick(candidates).unwrap_or(0);
            self.etcd.terms += 1;
        }
        let minor = |seat: &EtcdMember| {
            let process = self.host_of(seat.id)?.1.processes.get(&Unit::Etcd)?;
            process.version.filter(|_| up.contains(&seat.id)).map(|version| version.minor)
        };
        let oldest = self.etcd.members.iter().map(minor).min().flatten();
        self.etcd.storage_minor = self.etcd.storage_minor.max(oldest.unwrap_or(0));
    }

    pub(super) fn call_etcd(&self, on: &str) -> Done {
        require(self.votes(&self.hosts[on]) && self.has_quorum(), "etcd does not answer")
    }

    pub(super) fn add_learner(&mut self, url: &str) -> Done {
        let members = &self.etcd.members;
        require(members.iter().all(|seat| seat.peer_url != url), "peer URLs already exist")?;
        require(members.iter().all(|seat| !seat.learner), "too many learner members")?;
        require(self.voters_up() == members.len(), "unhealthy cluster")?;
        let seat = self.seat("", url, true);
        self.etcd.members.push(seat);
        Ok(())
    }

    pub(super) fn promote(&mut self, id: u64) -> Done {
        require(self.etcd.member(id).is_some_and(|seat| seat.learner), "not a learner")?;
        let since =
            self.host_of(id).and_then(|(_, host)| Some(host.processes.get(&Unit::Etcd)?.since));
        let in_sync = since.is_some_and(|since| self.now - since > self.rng.below(12));
        require(self.is_up(id) && in_sync, "the learner is not in sync")?;
        self.etcd.members.iter_mut().for_each(|seat| seat.learner &= seat.id != id);
        Ok(())
    }

    pub(super) fn remove_member(&mut self, id: u64) -> Done {
        let seat = self.etcd.member(id).ok_or("member not found")?;
        if !seat.learner && self.is_up(id) {
            let holds = 2 * (self.voters_up() - 1) > self.etcd.voters().count() - 1;
            require(holds, "unhealthy cluster")?;
        }
        self.etcd.members.retain(|seat| seat.id != id);
        if let Some((name, _)) = self.host_of(id) {
            let process = self.host(name).processes.get_mut(&Unit::Etcd);
            if let Some(process) = process.filter(|it| it.state != State::Stopped) {
                process.state = State::Crashing;
            }
        }
        Ok(())
    }

    pub(super) fn move_leader(&mut self, on: &str, id: u64) -> Done {
        require(self.hosts[on].disk.etcd_data == Some(self.etcd.leader), "not the leader")?;
        require(self.host_of(id).is_some_and(|(_, host)| self.votes(host)), "bad transferee")?;
        (self.etcd.leader, self.etcd.terms) = (id, self.etcd.terms + 1);
        Ok(())
    }
}
