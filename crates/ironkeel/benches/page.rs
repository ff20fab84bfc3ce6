//! How long Chromium takes to draw the overview of a simulated cluster: `cargo bench --bench page`.
//!
//! The real server gives the page. Its call for the overview is answered from the simulator's world.

mod common;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../ironkeel-core/tests/sim/model/mod.rs"]
mod model;

use ironkeel_core::plan::{self, Intent, RenderCache, Survey};
use ironkeel_core::report::overview;
use serde_json::json;

use common::harness::{Browser, IRONKEEL, Run, Served};
use common::{Options, Report};

const NODES: u32 = 500;
/// A task that is queued in a frame runs once that frame is painted.
const WATCH: &str = "const real = fetch; \
    window.fetch = (url, init) => String(url).includes('overview') ? Promise.resolve(new Response(ANSWER)) : real(url, init); \
    window.drawn = new Promise(function look(done) { requestAnimationFrame(() => \
      document.querySelectorAll('#machines tbody tr').length === NODES ? setTimeout(() => done(performance.now())) : look(done)) })";

fn main() {
    common::run(&[("overview", draw)]);
}

fn draw(options: &Options, report: &mut Report) {
    let mut sim = model::Sim::crowd(NODES);
    let (cluster, mut memory) = (sim.cluster.clone(), RenderCache::default());
    sim.converge(|world| plan::replan(Intent::of(&cluster), world, &mut memory));
    let overview = overview::assess(&Survey::new(Intent::of(&cluster), &sim.world()));
    let answer = json!({"serial": 1, "look": {"overview": overview}}).to_string();

    let dir = tempfile::tempdir().expect("a directory");
    let page = Served::by(Run::new(IRONKEEL).bare_env().in_dir(&dir).arg("ui"));
    let browser = Browser::start();
    let source =
        WATCH.replace("NODES", &NODES.to_string()).replace("ANSWER", &json!(answer).to_string());
    browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": source}));
    for _ in 0..options.runs {
        browser.open(&format!("{}#overview", page.url));
        let took = browser.script("return window.drawn").as_f64().expect("milliseconds");
        report.add(&format!("from opening the URL to {NODES} painted rows (ms)"), took);
    }
}
