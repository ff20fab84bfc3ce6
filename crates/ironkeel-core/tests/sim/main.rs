//! Drives the real planner through seeded histories of edits and faults.
//!
//! `IRONKEEL_SIM_HISTORIES=100000` runs more than the usual thousand, and `IRONKEEL_SIM_SEED=N`
//! runs that one alone, or with both, that many from there.

mod adoption;
mod edits;
mod history;
mod model;
mod reckless;
mod scripts;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

/// Each must occur in every thousand histories, or the run proves less than it seems to.
const EXPECTED: &str = "create-keys, copy-keys, enrol, write-record, deliver, issue, write-files, \
    start, restart, load-images, confirm, roll-back, check-flags, snapshot, add-learner, promote, \
    remove-member, move-leader, cordon, uncordon, drain, delete-node, stop-api, reset, reboot, \
    apply-objects, shape-node, kill, restart cut short, reset cut short, interrupt, lost reply, \
    cut off, power off, mend, wipe, given away, broken program, awkward pod, wind down, refusal, only, \
    node replace, edit undone, rotation, advance-rotation, prove-keys, forget-trust, renew-tokens, \
    rewrite-secrets, restart-pod, restore, restore cut short";

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, u64>,
    failures: BTreeMap<u64, String>,
}

impl Tally {
    fn add(&mut self, counts: BTreeMap<&'static str, u64>) {
        counts.into_iter().for_each(|(kind, count)| *self.counts.entry(kind).or_default() += count);
    }
}

#[expect(clippy::disallowed_methods, reason = "the test is told how long to run")]
fn setting(name: &str) -> Option<u64> {
    std::env::var(name)
        .ok()
        .map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

#[test]
fn histories_keep_every_invariant() {
    let seed = setting("IRONKEEL_SIM_SEED");
    let histories =
        setting("IRONKEEL_SIM_HISTORIES").unwrap_or(if seed.is_some() { 1 } else { 1000 });
    let next = AtomicU64::new(0);
    let tally = std::sync::Mutex::new(Tally::default());
    let work = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in indices.take_while(|index| *index < histories).map(|it| it + seed.unwrap_or(0))
        {
            let lived = std::panic::catch_unwind(|| history::live(seed, false));
            let mut tally = tally.lock().unwrap();
            let Ok(sim) = lived else {
                tally.failures.insert(seed, "a panic".to_owned());
                continue;
            };
            let first = sim.checker.violations.first();
            tally.failures.extend(first.map(|(name, how)| (seed, format!("{name}: {how}"))));
            tally.add(sim.counts);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let Tally { counts, failures } = tally.into_inner().unwrap();
    println!("{histories} histories: {counts:?}");
    if let Some(first) = failures.keys().next() {
        let all = failures
            .iter()
            .take(50)
            .map(|(seed, how)| format!("IRONKEEL_SIM_SEED={seed}  {how:.300}\n"));
        println!("{} failed:\n{}", failures.len(), String::from_iter(all));
        panic!("seed {first}:\n{}", history::live(*first, true).trace.unwrap_or_default());
    }
    for kind in EXPECTED.split(", ").chain(edits::KINDS) {
        let count = counts.get(kind).copied().unwrap_or(0);
        assert!(count >= histories / 1000, "`{kind}` occurred only {count} times");
    }
}

#[test]
fn a_new_worker_changes_nothing_but_the_controllers_firewall_and_record() {
    use ironkeel_core::plan::{Intent, plan};
    let (mut sim, mut touched) = (model::Sim::crowd(40), BTreeMap::new());
    let cluster = sim.cluster.clone();
    sim.converge(|world| plan(Intent::of(&cluster), world));
    sim.add_workers(40..41);
    let (cluster, before) = (sim.cluster.clone(), sim.world());
    sim.converge(|world| {
        let plan = plan(Intent::of(&cluster), world);
        let others = plan.ready().filter(|step| step.node.as_deref() != Some("n0040"));
        touched.extend(others.map(|step| ((step.on.clone(), step.kind), ())));
        plan
    });
    let writes = |name: &str| ["write-files", "write-record"].map(|kind| (name.to_owned(), kind));
    assert_eq!(Vec::from_iter(touched.into_keys()), ["cp1", "cp2", "cp3"].map(writes).concat());
    assert_eq!([before, sim.world()].map(|it| it.api.unwrap().nodes.len()), [40, 41]);
}
