//! A model of machines, etcd and the Kubernetes API, which the real planner observes and changes.

pub mod adoption;
pub mod api;
mod check;
mod clock;
mod crowd;
mod etcd;
pub mod faults;
pub mod file;
pub mod host;
mod keys;
mod network;
pub mod observe;
pub mod operator;
pub mod perform;
pub mod restore;
pub mod rng;
mod rotation;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use ironkeel_core::model::Cluster;
use ironkeel_core::observed::Observation;
use ironkeel_core::plan::{Options, RenderCache};
use ironkeel_core::state::record::Record;

use file::{File, MACHINES};
use host::Host;
use rng::Rng;

/// How a step ended.
pub type Done = Result<(), &'static str>;

fn require(condition: bool, error: &'static str) -> Done {
    condition.then_some(()).ok_or(error)
}

#[derive(Clone)]
pub struct Sim {
    pub rng: Rng,
    /// Seconds since the history began.
    pub now: u64,
    pub file: File,
    pub cluster: Arc<Cluster>,
    /// The machines that have ever been in the file.
    pub hosts: BTreeMap<&'static str, Host>,
    pub etcd: etcd::Etcd,
    pub api: api::Api,
    pub checker: check::Checker,
    /// How often each kind of step, edit and fault has happened.
    pub counts: BTreeMap<&'static str, u64>,
    /// Kept only if it is `Some` to begin with.
    pub trace: Option<String>,
    memory: RenderCache,
    serial: u64,
}

impl Sim {
    /// Blank machines.
    pub fn new(file: File) -> Self {
        let mut sim = Self {
            rng: Rng(0),
            now: 0,
            cluster: Arc::new(file.parse().expect("a valid file")),
            file,
            hosts: BTreeMap::new(),
            etcd: etcd::Etcd::default(),
            api: api::Api::default(),
            checker: check::Checker::default(),
            counts: BTreeMap::new(),
            trace: None,
            memory: RenderCache::default(),
            serial: 0,
        };
        sim.rack();
        sim
    }

    /// A cluster with a two-replica application.
    pub fn installed(file: File) -> Self {
        let mut sim = Self::new(file);
        let outcome = sim.run(Options::new(), &[]);
        assert!(outcome.is_success(), "{outcome:#?} {:?}", sim.checker.violations);
        sim.api.pods = vec![api::pod("shop", "web-1", ""), api::pod("shop", "web-2", "")];
        sim.rest();
        sim.counts.clear();
        sim
    }

    /// Changes the file, unless that would make it invalid.
    pub fn edit(&mut self, change: impl FnOnce(&mut File)) -> Result<(), String> {
        let mut file = self.file.clone();
        change(&mut file);
        if file != self.file {
            (self.cluster, self.file) = (Arc::new(file.parse()?), file);
            self.rack();
            let text = self.trace.as_ref().map(|_| self.file.0.to_string());
            self.say(|| format!("FILE {}", text.unwrap_or_default()));
        }
        Ok(())
    }

    fn rack(&mut self) {
        for name in MACHINES.into_iter().filter(|name| self.cluster.node(name).is_some()) {
            let blank = || Host { addresses: file::addresses(name).into(), ..Host::default() };
            self.hosts.entry(name).or_insert_with(blank);
        }
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.get_mut(name).expect("a machine that has been in the file")
    }

    /// A machine's files, to change them.
    pub fn held(&mut self, name: &str) -> &mut Observation {
        let host = self.host(name);
        host.revision += 1;
        &mut host.disk.held
    }

    pub fn erase(&mut self, name: &str) {
        let host = self.host(name);
        (host.disk, host.processes) = Default::default();
        host.revision += 1;
    }

    /// The newest on any disk.
    pub fn record(&self) -> Option<&Record> {
        let records = self.hosts.values().filter_map(|host| host.disk.held.record.as_ref());
        records.max_by_key(|record| record.generation)
    }

    /// The machines that the newest record lists. One that was removed while away is not among them.
    pub fn members(&self) -> impl Iterator<Item = (&'static str, &Host)> {
        let record = self.record();
        let hosts = self.hosts.iter().map(|(name, host)| (*name, host));
        hosts.filter(move |(name, _)| record.is_some_and(|it| it.members.contains_key(*name)))
    }

    pub fn replacing(&self, name: &str) -> Options {
        let mut options = Options::new();
        let member = self.record().and_then(|record| record.members.get(name));
        options.replace.extend(member.map(|it| (name.to_owned(), it.identity.clone())));
        options
    }

    pub fn rebooting(&self, names: &[&str]) -> Options {
        let mut options = Options::new();
        options.hold = true;
        options
            .reboot
            .extend(names.iter().map(|it| ((*it).to_owned(), self.hosts[it].boots.to_string())));
        options
    }

    fn unix_time(&self) -> i64 {
        1_800_000_000 + self.now as i64
    }

    fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn count(&mut self, kind: &'static str) {
        *self.counts.entry(kind).or_default() += 1;
    }

    pub fn say(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            let _ = writeln!(trace, "{:>5} s  {}", self.now, line());
        }
    }
}
