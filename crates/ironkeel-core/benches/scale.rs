//! The planner on simulated clusters of 500 and 5,000 nodes: `cargo bench -p ironkeel-core`.

#![allow(clippy::disallowed_methods, reason = "it measures time and memory")]

#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/sim/model/mod.rs"]
mod model;

use std::time::Instant;

use ironkeel_core::observed::World;
use ironkeel_core::plan::{self, Intent, Plan, RenderCache};
use peak_alloc::PeakAlloc;

use model::Sim;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

fn main() {
    if std::env::args().all(|argument| argument != "--bench") {
        return eprintln!("Run this with `cargo bench`.");
    }
    println!(
        "| Nodes | Plan of an install | Its slowest round | Plan with nothing to do | Plan of an upgrade | Heap |"
    );
    println!("|---|---|---|---|---|---|");
    for nodes in [500, 5000] {
        let mut sim = Sim::crowd(nodes);
        let install = whole_plan(&mut sim);
        let (cluster, mut memory, mut slowest) =
            (sim.cluster.clone(), RenderCache::default(), 0.0_f64);
        sim.converge(|world| {
            let (plan, seconds) = timed(|| plan::replan(Intent::of(&cluster), world, &mut memory));
            slowest = slowest.max(seconds);
            plan
        });
        drop(memory);
        let idle = whole_plan(&mut sim);
        sim.edit(|file| file.set("kubernetes.version", "1.33.4")).expect("a valid file");
        let upgrade = whole_plan(&mut sim);
        let times =
            [install.0, slowest, idle.0, upgrade.0].map(|seconds| format!("{seconds:.3} s"));
        let heap = install.1.max(idle.1).max(upgrade.1) / 1_000_000;
        println!("| {nodes} | {} | {heap} MB |", times.join(" | "));
    }
}

fn timed(planner: impl FnOnce() -> Plan) -> (Plan, f64) {
    let started = Instant::now();
    (planner(), started.elapsed().as_secs_f64())
}

/// With its diffs, and with nothing remembered: the median seconds of three, and the most bytes that
/// the observations, the specs and the plan take together.
fn whole_plan(sim: &mut Sim) -> (f64, usize) {
    let model = HEAP.current_usage();
    HEAP.reset_peak_usage();
    let mut world: World = sim.world();
    world.deprecated = Some(Default::default());
    world.api.iter_mut().for_each(|api| api.evictable_pods = Some(Vec::new()));
    let mut times = [(); 3].map(|()| {
        let (plan, seconds) = timed(|| plan::plan(Intent::of(&sim.cluster), &world));
        assert_eq!(plan.refusals, []);
        seconds
    });
    times.sort_by(f64::total_cmp);
    (times[1], HEAP.peak_usage() - model)
}
