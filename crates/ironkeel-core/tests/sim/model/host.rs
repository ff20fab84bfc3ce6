//! One machine: what is on its disk, and the processes that systemd runs from that.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ironkeel_core::base::version::Version;
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{FileState, Observation, StartedWith};
use ironkeel_core::state::keyring::Keyring;

#[derive(Clone, Default)]
pub struct Host {
    pub addresses: Vec<IpAddr>,
    pub power: Power,
    /// SSH does not get through. Everything else does.
    pub cut_off: bool,
    pub boots: u32,
    pub disk: Disk,
    pub processes: BTreeMap<Unit, Process>,
    /// Programs that crash on this machine alone.
    pub broken: Vec<(Unit, Version)>,
    /// It was wiped, and has not enrolled since.
    pub wiped: bool,
    /// Changes whenever [`Disk::held`] may have, so that an observation can be kept until then.
    pub revision: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Power {
    #[default]
    On,
    Off,
    BootingUntil(u64),
}

#[derive(Clone, Default)]
pub struct Disk {
    /// Only the fields that describe files are used.
    pub held: Observation,
    /// What `held.keyring` describes.
    pub keys: Option<Arc<Keyring>>,
    pub enabled: BTreeSet<Unit>,
    /// The files from before each unfinished trial.
    pub trials: BTreeMap<Unit, BTreeMap<String, FileState>>,
    pub images: BTreeSet<String>,
    /// The member whose data this is.
    pub etcd_data: Option<u64>,
    pub backends: Vec<SocketAddr>,
    pub kubeadm: super::adoption::Kubeadm,
}

#[derive(Clone)]
pub struct Process {
    pub state: State,
    pub version: Option<Version>,
    pub stamp: StartedWith,
    pub since: u64,
    pub ready_at: u64,
    pub crashes: u32,
    /// As of the last tick.
    pub healthy: bool,
    /// Of an API server.
    pub etcd_servers: Vec<IpAddr>,
    /// The trust bundles that it read as it started.
    pub trusts: Vec<(Authority, String)>,
    /// The issuers of the certificates that it read.
    pub shows: Vec<(Authority, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    /// It runs, and never does its job.
    Hung,
    Crashing,
    Stopped,
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}

impl Host {
    pub fn answers(&self) -> bool {
        self.power == Power::On && !self.cut_off
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.disk.held.files.get(path)?.text.as_deref()
    }

    /// The value of a flag in a unit's file.
    pub fn flag(&self, unit: Unit, name: &str) -> Option<&str> {
        let (_, rest) = self.text(&unit.path())?.split_once(&format!(" --{name}="))?;
        rest.split_whitespace().next()
    }

    /// The version that the unit would start with.
    pub fn installed(&self, unit: Unit) -> Option<Version> {
        if self.disk.kubeadm.foreign.contains(&unit) {
            return self.disk.held.former.as_ref()?.units[&unit];
        }
        between(self.text(&unit.path())?, "ExecStart=", " ")?.split('/').nth(4)?.parse().ok()
    }

    /// Whether the process is past its start and sound, whatever the state of those that it needs.
    pub fn works(&self, unit: Unit, now: u64) -> bool {
        self.processes.get(&unit).is_some_and(|it| it.state == State::Running && it.ready_at <= now)
    }

    pub fn is_healthy(&self, unit: Unit) -> bool {
        self.processes.get(&unit).is_some_and(|process| process.healthy)
    }

    pub fn stop(&mut self, unit: Unit) {
        self.processes
            .entry(unit)
            .and_modify(|it| (it.state, it.healthy) = (State::Stopped, false));
    }

    pub fn halt(&mut self, power: Power) {
        self.processes.clear();
        self.power = power;
    }

    /// What systemd makes of the unit's file. The flag `poison` says how the program misbehaves.
    pub fn spawn(&self, unit: Unit, now: u64, delay: u64) -> Option<Process> {
        if self.disk.kubeadm.foreign.contains(&unit) {
            return self.spawn_foreign(unit, now, delay);
        }
        let (text, held) = (self.text(&unit.path())?, &self.disk.held);
        let digest = |path: &str| {
            let leaf = || held.certs.iter().find(|(leaf, _)| Leaf::cert_path(**leaf) == path);
            held.files.get(path).map(|file| &file.digest).or_else(|| Some(&leaf()?.1.digest))
        };
        let inputs = between(text, "sha256sum ", ";")?.split_whitespace();
        let inputs: Vec<&str> = inputs.filter(|word| *word != "\\").collect();
        let stamp = StartedWith {
            definition: between(text, "{ echo ", ";")?.to_owned(),
            inputs: inputs
                .iter()
                .filter_map(|path| Some(((*path).to_owned(), digest(path)?.clone())))
                .collect(),
        };
        let version = self.installed(unit);
        let runnable = version.is_none_or(|version| {
            held.artifacts.contains(&format!("{}/{unit}/{version}", layout::OPT))
                && !self.broken.contains(&(unit, version))
        });
        let state = match self.flag(unit, "poison") {
            _ if !runnable || stamp.inputs.len() < inputs.len() => State::Crashing,
            Some("hang") => State::Hung,
            Some(_) => State::Crashing,
            None => State::Running,
        };
        let urls = self.flag(unit, "etcd-servers").unwrap_or_default().split(',');
        let etcd_servers = urls.filter_map(|url| between(url, "//", ":")?.parse().ok()).collect();
        let trusts = Authority::ALL.into_iter().filter(|ca| inputs.contains(&ca.trust_path()));
        let trusts = trusts.filter_map(|ca| Some((ca, self.text(ca.trust_path())?.to_owned())));
        let own = held.certs.iter().filter(|(leaf, _)| leaf.profile().unit == Some(unit));
        let shows = own.map(|(leaf, it)| (leaf.profile().authority, it.info.issuer_key_id.clone()));
        let (since, ready_at) = (now, now + delay);
        Some(Process {
            state,
            version,
            stamp,
            since,
            ready_at,
            crashes: 0,
            healthy: false,
            etcd_servers,
            trusts: trusts.collect(),
            shows: shows.collect(),
        })
    }
}
