//! `versions`: what runs, what could, what gets no more fixes, and the upgrades that lead on.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::base::text::date;
use crate::base::version::{self, KUBERNETES_MINORS, Version, Versions};
use crate::finding::{Finding, Id};
use crate::model::artifact::Program;
use crate::model::unit::Unit;
use crate::plan::Survey;
use crate::plan::checks::fitness::untested_runtime;

/// The versions that the download source has. A program of which that is unknown is left out.
pub type Available = BTreeMap<Program, BTreeSet<Version>>;

/// Each by its key in the file. The kubelet stands for all of Kubernetes.
pub const PROGRAMS: [(&str, Program); 7] = [
    ("kubernetes", Program::Kubelet),
    ("etcd", Program::Etcd),
    ("containerd", Program::Containerd),
    ("runc", Program::Runc),
    ("cni", Program::Cni),
    ("coredns", Program::Coredns),
    ("traefik", Program::Traefik),
];

#[derive(Debug, Serialize)]
pub struct VersionReport {
    pub programs: Vec<ProgramVersions>,
    /// One `apply` for each.
    pub path: Vec<Upgrade>,
    pub findings: Vec<Finding>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProgramVersions {
    pub name: &'static str,
    /// The nodes that answered, by the version that each runs.
    pub running: BTreeMap<Version, BTreeSet<String>>,
    pub wanted: Version,
    /// What a new cluster gets from this Ironkeel.
    pub recommended: Option<Version>,
    /// Those that are newer than the oldest that runs. `None` if that is unknown.
    pub available: Option<Vec<Version>>,
    pub end_of_life: Option<&'static str>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Upgrade {
    pub key: &'static str,
    /// It ends in `.x` where no patch is known.
    pub version: String,
    pub reason: String,
}

pub fn assess(survey: &Survey, available: &Available, now: i64) -> VersionReport {
    let (cluster, today) = (survey.cluster, date(now));
    let is_used = |program: Program| match program {
        Program::Etcd => cluster.external_etcd.is_none(),
        Program::Containerd | Program::Runc => cluster.hosts.runtime_socket.is_none(),
        Program::Traefik => survey.versions.traefik.is_some(),
        _ => true,
    };
    let mut findings =
        Vec::from_iter(survey.world.hosts.values().filter_map(|it| it.clone().err()));
    let (mut programs, mut oldest) = (Vec::new(), survey.versions);
    for (name, program) in PROGRAMS.into_iter().filter(|(_, program)| is_used(*program)) {
        let (running, wanted) = (running(survey, program), program.of(&survey.versions).version);
        let first = running.keys().next().copied().unwrap_or(wanted);
        let end_of_life = match program {
            Program::Kubelet => version::kubernetes_ends(first),
            Program::Containerd => version::containerd_ends(first),
            _ => None,
        };
        match program {
            Program::Kubelet => oldest.kubernetes = first,
            Program::Etcd => oldest.etcd = first,
            Program::Containerd => oldest.containerd = first,
            _ => {}
        }
        if let Some(end) = end_of_life.filter(|end| today.get(..end.len()) > Some(*end)) {
            let message =
                format!("{name} {}.{} is past its end of life ({end})", first.major, first.minor);
            findings
                .push(Finding::warning(Id::EndOfLife, message).fix("upgrade, as the path shows"));
        }
        let default = program.of(&version::defaults(survey.versions.kubernetes)).version;
        programs.push(ProgramVersions {
            name,
            running,
            wanted,
            recommended: (program != Program::Kubelet).then_some(default),
            available: available
                .get(&program)
                .map(|all| all.iter().filter(|it| **it > first).copied().collect()),
            end_of_life,
        });
    }
    findings.extend(untested_runtime(survey));
    let mut path = path(oldest, available);
    path.retain(|step| programs.iter().any(|it| it.name == step.key));
    VersionReport { programs, path, findings }
}

/// Of a program that is no unit, the record says what each node was given.
fn running(survey: &Survey, program: Program) -> BTreeMap<Version, BTreeSet<String>> {
    let is_it = |unit: &Unit| match (unit.program(), program) {
        (Some(Program::Etcd | Program::Containerd), _) | (None, _) => {
            unit.program() == Some(program)
        }
        (Some(_), _) => program == Program::Kubelet,
    };
    let units = Vec::from_iter(Unit::ALL.into_iter().filter(is_it));
    let mut nodes = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, found) in survey.world.all_seen() {
        let member = survey.record.and_then(|it| it.members.get(name));
        let given = member.filter(|it| units.is_empty() && it.node(name).has_kubelet());
        let own = units.iter().flat_map(|unit| found.versions(*unit));
        for version in own.chain(given.map(|it| program.of(&it.floor).version)) {
            nodes.entry(version).or_default().insert(name.to_owned());
        }
    }
    nodes
}

/// To the newest minor that this Ironkeel knows, by steps that `apply` accepts.
fn path(mut now: Versions, available: &Available) -> Vec<Upgrade> {
    let mut path = Vec::new();
    let mut add = |key, version: String, mut reason: String| {
        let listed = PROGRAMS.iter().find(|it| it.0 == key).and_then(|it| available.get(&it.1));
        let is_it = |it: &Version| match version.strip_suffix('x') {
            Some(minor) => it.to_string().starts_with(minor),
            None => it.to_string() == version,
        };
        if listed.is_some_and(|all| !all.iter().any(is_it)) {
            reason += "; not found";
        }
        path.push(Upgrade { key, version, reason });
    };
    let newest = |minor: u32| {
        available.get(&Program::Kubelet)?.iter().rfind(|it| it.minor == minor).copied()
    };
    if let Some(patch) = newest(now.kubernetes.minor).filter(|it| *it > now.kubernetes) {
        add("kubernetes", patch.to_string(), "the newest patch".to_owned());
    }
    for minor in now.kubernetes.minor..=*KUBERNETES_MINORS.end() {
        let next = version::v(1, minor, 0);
        let defaults = version::defaults(next);
        if !version::containerd_suits(now.containerd, next) && now.containerd < defaults.containerd
        {
            while version::containerd_skips(now.containerd, defaults.containerd) {
                now.containerd = version::v(2, now.containerd.minor + 1, 0);
                add(
                    "containerd",
                    format!("2.{}.x", now.containerd.minor),
                    "one minor version at a time".to_owned(),
                );
            }
            now.containerd = defaults.containerd;
            add(
                "containerd",
                now.containerd.to_string(),
                format!("its makers test it with Kubernetes 1.{minor}"),
            );
        }
        if minor > now.kubernetes.minor {
            let version = newest(minor).map_or(format!("1.{minor}.x"), |it| it.to_string());
            add("kubernetes", version, "one minor version at a time".to_owned());
        }
        if now.etcd.line() < defaults.etcd.line() {
            if let Some(first) = version::etcd_step_before(now.etcd, defaults.etcd) {
                add(
                    "etcd",
                    first.to_string(),
                    "older patches cannot go to the next minor".to_owned(),
                );
            }
            now.etcd = defaults.etcd;
            add("etcd", now.etcd.to_string(), format!("it goes with Kubernetes 1.{minor}"));
        }
    }
    path
}

#[test]
fn the_path_takes_each_minor_and_what_it_needs_first() {
    use version::v;
    let now =
        Versions { etcd: v(3, 5, 21), containerd: v(1, 7, 24), ..version::defaults(v(1, 33, 1)) };
    let available = [(Program::Kubelet, [v(1, 33, 4), v(1, 34, 2), v(1, 34, 3)].into())].into();
    let steps = Vec::from_iter(
        path(now, &available).into_iter().map(|it| format!("{} {}", it.key, it.version)),
    );
    let expected = "kubernetes 1.33.4, containerd 2.3.4, kubernetes 1.34.3, etcd 3.5.32, etcd 3.6.14, \
                    kubernetes 1.35.x, kubernetes 1.36.x, kubernetes 1.37.x";
    assert_eq!(steps.join(", "), expected);
    let lacking = path(now, &available).into_iter().filter(|it| it.reason.ends_with("not found"));
    assert!(lacking.map(|it| it.version).eq(["1.35.x", "1.36.x", "1.37.x"]));
}
