//! From evidence to root causes. `check` judges the hosts and the paths between them, and
//! `doctor` goes on to the cluster that runs on them.

mod brief;
mod certs;
mod disks;
pub mod endpoints;
pub mod evidence;
mod files;
mod fold;
mod host;
mod network;
mod objects;
mod openings;
mod paths;
mod services;
pub mod sysctls;
pub mod trace;
pub mod work;

use std::collections::BTreeMap;

use crate::base::text::size;
use crate::finding::{Finding, Id, Severity};
use crate::model::{Cluster, Node};
use crate::observed::Observation;
use crate::plan::checks::fitness;
use crate::plan::membership::copies;
use crate::plan::{self, Intent, Plan, Standing, Survey};
pub use brief::{Brief, Inside, PROBE_MARK, briefs};
use evidence::{Evidence, Exam};
pub use files::compare;
use fold::{Faults, Part};

const TRAILING: [Id; 8] = [
    Id::KubeletUnreachable,
    Id::DnsSilent,
    Id::PodUnreachable,
    Id::ServiceUnreachable,
    Id::HostPortUnreachable,
    Id::DnsDegraded,
    Id::DnsUpstream,
    Id::WorkUnknown,
];

/// A node that was examined.
#[derive(Clone, Copy)]
struct Subject<'a> {
    name: &'a str,
    node: &'a Node,
    found: &'a Observation,
    exam: &'a Exam,
}

impl<'a> Subject<'a> {
    fn is_member(&self) -> bool {
        self.found.membership.is_some() || self.found.former.is_some()
    }

    fn unit(&self, unit: crate::model::unit::Unit) -> Part<'a> {
        Part::Unit(self.name, unit)
    }

    fn error(&self, id: Id, message: String) -> Finding {
        Finding::error(id, message).on(self.name)
    }

    fn warning(&self, id: Id, message: String) -> Finding {
        Finding::warning(id, message).on(self.name)
    }

    /// A fix whose command stands on a line of its own.
    fn run(&self, command: &str) -> String {
        format!("on {}, run:\n  {command}", self.name)
    }
}

struct Case<'a> {
    survey: &'a Survey<'a>,
    cluster: &'a Cluster,
    evidence: &'a Evidence,
    subjects: BTreeMap<&'a str, Subject<'a>>,
}

impl<'a> Case<'a> {
    fn new(survey: &'a Survey<'a>, evidence: &'a Evidence) -> Self {
        let examined = |(node, found): (&'a Node, &'a Observation)| {
            let exam = evidence.exams.get(&node.name)?.as_ref().ok()?;
            Some((node.name.as_str(), Subject { name: &node.name, node, found, exam }))
        };
        let subjects = brief::subjects(survey).into_iter().filter_map(examined).collect();
        Self { survey, cluster: survey.cluster, evidence, subjects }
    }

    fn subjects(&self) -> impl Iterator<Item = Subject<'a>> {
        self.subjects.values().copied()
    }

    fn members(&self) -> impl Iterator<Item = Subject<'a>> {
        self.subjects().filter(Subject::is_member)
    }

    /// The nodes that are away, or are not who they should be.
    fn absences(&self, faults: &mut Faults<'a>) {
        let survey = self.survey;
        for node in &survey.with_departing.nodes {
            let stranger =
                survey.world.seen(&node.name).and_then(|found| plan::identity(survey, node, found));
            let stranger = stranger.filter(|_| survey.standing(node) != Standing::Maintenance);
            if let Some(finding) = stranger.or_else(|| plan::absence(survey, node)) {
                let host = [Part::Host(&node.name)];
                faults.add(finding.on(&node.name)).breaks(host).follows(host);
            }
        }
    }

    /// The members whose address in the file is not the one that the cluster has for them.
    fn moves(&self, faults: &mut Faults<'a>) {
        for host in self.members() {
            let Some(finding) = crate::report::status::moved(self.survey, host.node, host.found)
            else {
                continue;
            };
            let vital = [Part::Quorum, Part::Api]
                .into_iter()
                .filter(|_| finding.severity == Severity::Error);
            faults
                .add(finding.clone())
                .breaks([Part::Host(host.name), Part::Trust(host.name)])
                .breaks(vital);
        }
    }

    fn unexamined(&self, faults: &mut Faults<'a>) {
        for (name, error) in
            self.evidence.exams.iter().filter_map(|(name, exam)| Some((name, exam.as_ref().err()?)))
        {
            let finding =
                Finding::error(Id::Unobservable, format!("cannot examine {name}")).on(name);
            faults.add(finding.cause(error).fix("fix that, then run this again"));
        }
    }

    /// All that only an examination shows of the hosts and their network.
    fn judge_hosts_and_network(&self, faults: &mut Faults<'a>) {
        self.unexamined(faults);
        host::judge(self, faults);
        disks::judge(self, faults);
        network::judge(self, faults);
        paths::judge(self, faults);
        work::judge_hosts(self, faults);
        endpoints::judge(self, faults);
    }

    /// What the planner refuses by itself.
    fn fitness(&self, inside: bool, faults: &mut Faults<'a>) {
        for host in self.subjects() {
            for mut finding in fitness::host(self.survey, host.node, host.found) {
                let kubelet = crate::model::unit::Unit::Kubelet;
                if inside && fitness::is_only_in_the_way(self.survey, host.found, finding.id) {
                    finding.severity = Severity::Warning;
                }
                let (breaks, follows) = match finding.id {
                    Id::OptUnusable => (None, Some(Part::Opt(host.name))),
                    Id::AddressNotOwned => (Some(Part::Host(host.name)), None),
                    Id::CgroupV1 => (Some(host.unit(kubelet)), None),
                    Id::NoPacketFilter => (Some(Part::PodNetwork(host.name)), None),
                    _ => (None, None),
                };
                faults.add(finding.on(host.name)).breaks(breaks).follows(follows);
            }
        }
        let mut advice = Plan::default();
        fitness::advice(self.survey, &mut advice);
        for finding in advice.refusals.into_iter().chain(advice.findings) {
            // With the unit that it overrides, it is among the findings on files.
            if ![Id::UnitOverridden, Id::NoResolver].contains(&finding.id) {
                faults.add(finding);
            }
        }
        network::lost_resolvers(self, faults);
    }

    fn fold(&self, mut faults: Faults) -> Vec<Finding> {
        faults.0.retain(|fault| !self.cluster.skips(&fault.finding));
        faults.fold()
    }
}

fn diagnose(cluster: &Cluster, evidence: &Evidence, inside: bool) -> Vec<Finding> {
    let survey = Survey::new(Intent::of(cluster), &evidence.world);
    let (case, mut faults) = (Case::new(&survey, evidence), Faults::default());
    cluster.user_files.unreadable().for_each(|finding| _ = faults.add(finding));
    network::usurped(&case, &mut faults);
    case.absences(&mut faults);
    if inside {
        case.moves(&mut faults);
        openings::judge(&case, &mut faults);
    }
    case.judge_hosts_and_network(&mut faults);
    case.fitness(inside, &mut faults);
    plan::adoption_refusals(&survey).into_iter().for_each(|finding| _ = faults.add(finding));
    if inside && let Some(finding) = plan::membership::adoption::unfinished(&survey) {
        faults.add(finding).breaks(case.subjects().map(|host| Part::Host(host.name)));
    }
    if inside && survey.cluster_id.is_some() {
        copies::findings(&survey).into_iter().for_each(|finding| _ = faults.add(finding));
        sysctls::judge(&case, &mut faults);
        files::judge(&case, &mut faults);
        certs::judge(&case, &mut faults);
        paths::judge_trust(&case, &mut faults);
        services::judge(&case, &mut faults);
        endpoints::judge_inside(&case, &mut faults);
    } else if inside && evidence.world.all_seen().any(|(_, found)| !found.facts.state_lost) {
        faults.add(survey.not_installed());
    }
    case.fold(faults)
}

/// Whether the hosts are fit for the cluster.
pub fn check(cluster: &Cluster, evidence: &Evidence) -> Vec<Finding> {
    diagnose(cluster, evidence, false)
}

/// What is wrong with the cluster, the root cause first.
pub fn doctor(cluster: &Cluster, evidence: &Evidence) -> Vec<Finding> {
    diagnose(cluster, evidence, true)
}

/// What the checks add to a plan. An error counts as one only if the plan changes a node that it
/// is about, so that a sick node does not block work elsewhere.
pub fn before_change(intent: Intent, evidence: &Evidence, plan: &Plan) -> Vec<Finding> {
    let survey = Survey::new(intent, &evidence.world);
    let (case, mut faults) = (Case::new(&survey, evidence), Faults::default());
    case.judge_hosts_and_network(&mut faults);
    let changed: std::collections::BTreeSet<&str> =
        plan.steps.iter().filter_map(|step| step.node.as_deref()).collect();
    for fault in &mut faults.0 {
        let mut about =
            fault.finding.node.as_deref().into_iter().chain(fault.others.iter().copied());
        // A plan that is refused has no steps to go by.
        if plan.refusals.is_empty() && !about.any(|name| changed.contains(name)) {
            fault.finding.severity = Severity::Warning;
        }
    }
    for finding in &plan.refusals {
        let follows =
            finding.node.as_deref().filter(|_| finding.id == Id::OptUnusable).map(Part::Opt);
        faults.add(finding.clone()).follows(follows);
    }
    case.fold(faults)
}

/// Whether a second look may well find nothing: pods' addresses and rules trail a restart.
pub fn may_be_passing(findings: &[Finding]) -> bool {
    let mut errors =
        findings.iter().filter(|finding| finding.severity == Severity::Error).peekable();
    errors.peek().is_some() && errors.all(|finding| TRAILING.contains(&finding.id))
}

/// Whether the cluster fails at its job, by evidence that has no more than its [`work::Work`] and the
/// nodes' disks.
pub fn fails_at_work(cluster: &Cluster, evidence: &Evidence) -> bool {
    let survey = Survey::new(Intent::of(cluster), &evidence.world);
    let (case, mut faults) = (Case::new(&survey, evidence), Faults::default());
    case.unexamined(&mut faults);
    disks::judge(&case, &mut faults);
    certs::judge_pairs(&case, &mut faults);
    network::lost_resolvers(&case, &mut faults);
    work::judge_hosts(&case, &mut faults);
    work::judge_access(&case, &mut faults);
    work::judge(&case, &mut faults);
    case.fold(faults).iter().any(|finding| finding.severity == Severity::Error)
}
