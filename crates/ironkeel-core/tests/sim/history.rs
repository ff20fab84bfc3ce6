//! One history: a cluster, a few troubled runs, and then calm, in which everything must come right.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::plan::{Options, restore};
use ironkeel_core::state::rotation::{Phase, Target};

use crate::edits;
use crate::model::faults::Fault;
use crate::model::file::File;
use crate::model::operator::Outcome;
use crate::model::perform::Fuse;
use crate::model::rng::Rng;
use crate::model::{Sim, api};

const SHAPES: [&[&str]; 8] = [
    &["cp1"],
    &["cp1", "w1"],
    &["cp1", "cp2"],
    &["cp1", "cp2", "cp3"],
    &["cp1", "cp2", "cp3", "w1"],
    &["cp1", "cp2", "cp3", "w1", "w2"],
    &["cp1", "cp2", "cp3", "cp4", "cp5"],
    &["cp1", "cp2", "e1", "e2", "e3"],
];

pub fn live(seed: u64, traced: bool) -> Sim {
    // An undisturbed install is always the same, so most histories begin from a copy of one.
    static INSTALLED: [OnceLock<Sim>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let mut rng = Rng(seed);
    let shape = rng.below(SHAPES.len() as u64) as usize;
    let file = || File::of(SHAPES[shape]);
    let blank = rng.one_in(8);
    let mut sim = if blank {
        Sim::new(file())
    } else {
        INSTALLED[shape].get_or_init(|| Sim::installed(file())).clone()
    };
    (sim.rng, sim.trace) = (rng, traced.then(String::new));
    sim.say(|| format!("{} {:?}", if blank { "blank" } else { "installed" }, SHAPES[shape]));

    if !blank && sim.rng.one_in(12) {
        disaster(&mut sim);
    }
    let mut earlier = sim.file.clone();
    // A few are long, for what only many upgrades in a row can show.
    let runs = if sim.rng.one_in(20) { 10 } else { 1 + sim.rng.below(4) };
    for _ in 0..runs {
        troubled_run(&mut sim, &mut earlier);
        if sim.has_violation() {
            return sim;
        }
    }
    calm(&mut sim);
    sim
}

fn host_fault(sim: &mut Sim) -> Option<Fault> {
    let name = *sim.rng.pick(sim.hosts.keys())?;
    let away = sim.rng.pick(sim.hosts.iter().filter(|(_, host)| !host.answers()));
    match away.filter(|_| !sim.rng.one_in(3)) {
        Some((name, _)) => Some(Fault::Mend(name)),
        None => sim.rng.pick([Fault::CutOff(name), Fault::PowerOff(name), Fault::Wipe(name)]),
    }
}

fn troubled_run(sim: &mut Sim, earlier: &mut File) -> Option<()> {
    if sim.rng.one_in(3) {
        let fault = host_fault(sim)?;
        sim.suffer(fault);
    }
    if sim.rng.one_in(12) {
        awkward_pod(sim);
    }
    let left =
        sim.hosts.iter().filter(|(name, host)| host.wiped && sim.cluster.node(name).is_none());
    if let Some(name) = sim.rng.pick(left.map(|(name, _)| *name)).filter(|_| sim.etcd.has_formed())
    {
        sim.give_away(name);
    }
    let pause = sim.rng.pick([1, 5, 100])?;
    sim.advance(pause);

    if sim.etcd.has_formed()
        && is_anchored(sim)
        && sim.rng.one_in(if sim.rotation().is_some() { 2 } else { 30 })
    {
        let faults = faults(sim)?;
        return rotate(sim, &faults);
    }
    let before = sim.file.clone();
    let options = command(sim, earlier)?;
    if !is_anchored(sim) {
        edits::list_the_members(sim);
    }
    let faults = faults(sim)?;
    if let Outcome::Refused(_) = sim.run(options, &faults) {
        sim.count("refusal");
        sim.edit(|file| *file = before).ok()?;
    } else if sim.file != before {
        *earlier = before;
    }
    Some(())
}

/// What strikes during one run, and before which of its rounds.
fn faults(sim: &mut Sim) -> Option<Vec<(u32, Fault)>> {
    let mut faults = Vec::new();
    for _ in 0..sim.rng.below(4) {
        let horizon = sim.rng.pick([6, 15, 40, 100])?;
        let of_host = host_fault(sim)?;
        let all = [Fault::Kill, Fault::Kill, Fault::Interrupt, Fault::LostReply, of_host, of_host];
        faults.push((1 + sim.rng.below(horizon) as u32, sim.rng.pick(all)?));
    }
    Some(faults)
}

fn rotate(sim: &mut Sim, faults: &[(u32, Fault)]) -> Option<()> {
    let targets =
        if sim.rng.one_in(3) { Target::ALL.into() } else { [sim.rng.pick(Target::ALL)?].into() };
    let through = sim.rng.pick([Phase::Trust, Phase::Switch, Phase::Drop, Phase::Drop])?;
    sim.rotate(targets, through, faults);
    Some(())
}

/// A backup, life after it, the loss of any of the machines that hold data or keys, and a restore.
fn disaster(sim: &mut Sim) -> Option<()> {
    if sim.rng.one_in(5) {
        rotate(sim, &[]);
    }
    let backup = sim.backup();
    match sim.rng.below(5) {
        0 => rotate(sim, &[])?,
        1 => drop((sim.edit(|file| file.add("w3")), sim.run(Options::new(), &[]))),
        2 => sim.edit(|file| file.set("kubernetes.apiServer.extraArgs.tuning", "1")).ok()?,
        _ => {}
    }
    let takes_all = sim.rng.one_in(3);
    for node in sim.cluster.clone().nodes.iter().filter(|node| restore::is_target(node)) {
        if takes_all || sim.rng.one_in(2) {
            sim.erase(&node.name);
        }
    }
    sim.advance(5);
    if sim.rng.one_in(2) {
        let fuse = Fuse(sim.rng.below(25));
        sim.restore(&backup, fuse, &[]);
        let is_cut_short = sim.hosts.values().any(|host| host.disk.held.restoring);
        let refusals = sim.plan(&Options::new()).refusals;
        if is_cut_short && refusals.iter().all(|it| it.id != Id::RestoreUnfinished) {
            sim.violate(
                "restore",
                "`apply` would start members that hold different data".to_owned(),
            );
        }
    }
    let faults = faults(sim)?;
    if let Outcome::Refused(refusals) = sim.restore(&backup, Fuse::ENDLESS, &faults) {
        sim.violate("restore", format!("it was refused: {}", refusals[0].message));
    }
    Some(())
}

/// A file that names no machine of the cluster describes a new one, and nothing could tell otherwise.
fn is_anchored(sim: &Sim) -> bool {
    let holds =
        |name: &str| sim.hosts[name].disk.held.cluster_id().is_some_and(|id| id != "theirs");
    sim.cluster.nodes.iter().any(|node| holds(&node.name))
        || !sim.hosts.keys().any(|name| holds(name))
}

fn awkward_pod(sim: &mut Sim) -> Option<()> {
    let pod = api::pod("awkward", &format!("pod-{}", sim.now), sim.rng.pick(sim.api.nodes.keys())?);
    let bare = sim.rng.one_in(2);
    sim.api.pods.push(EvictablePod {
        bare,
        immovable_by: (!bare).then(|| "keep".to_owned()),
        ..pod
    });
    sim.count("awkward pod");
    Some(())
}

/// Chooses a command, and for `apply` edits the file.
fn command(sim: &mut Sim, earlier: &File) -> Option<Options> {
    let cluster = sim.cluster.clone();
    let able = cluster.nodes.iter().map(|node| node.name.as_str());
    let able = able.filter(|name| sim.hosts[name].answers() && sim.etcd.has_formed());
    let mut able = Vec::from_iter(able);
    sim.rng.shuffle(&mut able);
    let wiped = able.iter().find(|name| sim.hosts[*name].wiped);
    match (sim.rng.below(12), wiped, able.first()) {
        (0..6, Some(name), _) | (0, _, Some(name)) => {
            sim.count("node replace");
            return Some(sim.replacing(name));
        }
        (1, _, Some(_)) => {
            able.truncate(1 + sim.rng.below(3) as usize);
            let mut options = sim.rebooting(&able);
            options.allow.downtime = sim.rng.one_in(4);
            return Some(options);
        }
        (2, ..) => {
            sim.count("edit undone");
            sim.edit(|file| *file = earlier.clone()).ok()?;
        }
        (3, ..) => {}
        (4, ..) => drop((edits::make(sim), edits::make(sim))),
        _ => drop(edits::make(sim)),
    }
    let mut options = Options::new();
    options.prune = !sim.rng.one_in(3);
    options.allow.bare_pods = sim.rng.one_in(2);
    if sim.rng.one_in(8) {
        sim.count("only");
        options.only.insert(sim.rng.pick(&sim.cluster.nodes)?.name.clone());
    }
    Some(options)
}

/// Wipes the machines of the file that belong to another cluster.
fn take_back(sim: &mut Sim) {
    for node in &sim.cluster.clone().nodes {
        if sim.hosts[node.name.as_str()].disk.held.cluster_id() == Some("theirs") {
            sim.erase(&node.name);
        }
    }
}

/// The faults end, and the operator does what the documentation says.
pub fn calm(sim: &mut Sim) {
    sim.say(|| "CALM".to_owned());
    for name in Vec::from_iter(sim.hosts.keys().copied()) {
        sim.suffer(Fault::Mend(name));
        sim.host(name).broken.clear();
    }
    sim.api.pods.retain(|pod| pod.namespace != "awkward");
    sim.edit(edits::repent).expect("still a valid file");
    take_back(sim);
    sim.rest();
    edits::follow_the_newest(sim);

    let mut apply = Options::new();
    apply.prune = true;
    // The refusal asks for this when a node must leave before the API can answer.
    apply.allow.local_volume_loss = true;
    // Under `--only`, or with hosts away, a run can accept a file that no run can finish.
    let hopeless = |it: &Finding| {
        [
            "would-lose-data",
            "would-lose-quorum",
            "would-lose-cluster",
            "keys-lost",
            "unfinished-install",
        ]
        .contains(&it.id.as_str())
    };
    // And a member that the quorum lacks can only be mended while the file lists it.
    let feasible = is_anchored(sim) && (sim.has_quorum() || !sim.etcd.has_formed());
    let first = feasible.then(|| sim.run(apply.clone(), &[]));
    let mut outcome = first.filter(|it| !it.findings().iter().any(hopeless)).unwrap_or_else(|| {
        edits::list_the_members(sim);
        take_back(sim);
        sim.run(apply.clone(), &[])
    });
    // One `apply` must do, unless machines were wiped: each of those takes a `node replace` too.
    let wiped = Vec::from_iter(sim.members().filter(|(_, host)| host.wiped).map(|(name, _)| name));
    for name in wiped.iter().chain(&wiped) {
        if sim.hosts[name].wiped && sim.cluster.node(name).is_some() && !sim.has_violation() {
            let mut replace = sim.replacing(name);
            replace.allow = apply.allow;
            sim.run(replace, &[]);
            outcome = sim.run(apply.clone(), &[]);
        }
    }
    if outcome.is_success() && sim.rotation().is_some() && !sim.has_violation() {
        outcome = sim.rotate(BTreeSet::new(), Phase::Drop, &[]);
    }
    if sim.has_violation() {
        return;
    } else if !outcome.is_success() {
        let first = outcome.findings().iter().map(|it| format!("{}: {}", it.id, it.message)).next();
        return sim.violate("convergence", first.unwrap_or_default());
    }
    sim.check_converged();
    sim.rest();
    let next = sim.plan(&Options::new());
    if !(next.steps.is_empty()
        && next.waits.is_empty()
        && next.refusals.is_empty()
        && next.findings.is_empty())
    {
        sim.violate("idempotence", format!("the next plan is not empty: {next:?}"));
    }
}
