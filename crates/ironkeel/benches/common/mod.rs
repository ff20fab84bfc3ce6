//! What the benchmarks on lab hosts share: their options, their table, and some tools.

#![allow(dead_code, reason = "no benchmark uses all of it")]

#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use more of it")]
#[path = "../../tests/lab/harness/mod.rs"]
pub mod harness;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use harness::{Lab, Ran, Run};

pub const SHAPE: &str = "--controllers 3 --workers 2";

pub type Benchmark = fn(&Options, &mut Report);

#[derive(Parser)]
pub struct Options {
    /// The benchmarks to run; by default, all
    names: Vec<String>,
    /// How often each measurement is taken
    #[arg(long, default_value_t = 5)]
    pub runs: usize,
    /// The build of Ironkeel to measure
    #[arg(long, default_value = harness::IRONKEEL)]
    executable: PathBuf,
    /// `cargo bench` passes this, and `cargo test --all-targets` does not
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    pub fn hosts(&self, shape: &str) -> Lab {
        Lab::made_by(self.executable.clone(), shape)
    }
}

pub fn run(benchmarks: &[(&str, Benchmark)]) {
    let options = Options::parse();
    if !options.bench {
        return eprintln!("Run this with `cargo bench`.");
    }
    let known = Vec::from_iter(benchmarks.iter().map(|(name, _)| *name));
    assert!(options.names.iter().all(|name| known.contains(&&**name)), "choose from {known:?}");
    let mut report = Report::default();
    for (name, benchmark) in benchmarks {
        if options.names.is_empty() || options.names.iter().any(|chosen| chosen == name) {
            benchmark(&options, &mut report);
        }
    }
    let cores = std::thread::available_parallelism().map_or(0, usize::from);
    println!("\n{} on {cores} cores.\n", options.executable.display());
    report.print();
}

#[derive(Default)]
pub struct Report(Vec<(String, Vec<f64>)>);

impl Report {
    pub fn add(&mut self, measure: &str, value: f64) {
        eprintln!("{measure}: {value:.2}");
        match self.0.iter_mut().find(|(name, _)| name == measure) {
            Some((_, values)) => values.push(value),
            None => self.0.push((measure.to_owned(), vec![value])),
        }
        self.0.iter_mut().for_each(|(_, values)| values.sort_by(f64::total_cmp));
    }

    pub fn median(&self, measure: &str) -> f64 {
        let (_, values) = self.0.iter().find(|(name, _)| name == measure).expect("that measure");
        values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
    }

    fn print(&self) {
        println!("| Measure | Median | Least | Most | Samples |\n|---|---|---|---|---|");
        for (measure, values) in &self.0 {
            let (median, count) = (self.median(measure), values.len());
            let (least, most) = (values[0], values[count - 1]);
            println!("| {measure} | {median:.2} | {least:.2} | {most:.2} | {count} |");
        }
    }
}

/// Through the API server of `cp1`.
pub fn create_all(lab: &Lab, path: &str, objects: impl Iterator<Item = Value> + Send) {
    let file = |name: &str| lab.read("cp1", &format!("/etc/kubernetes/pki/{name}"));
    let identity = file("admin.crt") + &file("admin.key");
    let client =
        ironkeel_wire::https::client_trusting(file("ca.crt").as_bytes(), Some(identity.as_bytes()))
            .expect("a client");
    let create = async |object: Value| {
        let sent =
            client.post(format!("https://127.0.0.1:6443/api/v1/{path}")).json(&object).send().await;
        sent.and_then(reqwest::Response::error_for_status).expect("an object");
    };
    lab.network_of("cp1").block_on(stream::iter(objects).for_each_concurrent(8, create));
}

/// Runs it to its end. Gives its peak memory, and the largest of an agent on any host.
pub fn watch(run: Run) -> (Ran, f64, f64) {
    let mut running = run.spawn();
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let peak = |id: &str| megabytes(&read(format!("/proc/{id}/status")), "VmHWM:").unwrap_or(0.0);
    let (mut operator, mut agent) = (0.0_f64, 0.0_f64);
    // The kernel keeps the peak, but only while the process lives.
    while running.is_running() && !running.is_overdue() {
        operator = operator.max(peak(&running.id().to_string()));
        let ids = std::fs::read_dir("/proc")
            .expect("/proc")
            .flatten()
            .flat_map(|entry| entry.file_name().into_string());
        let agents =
            ids.filter(|id| read(format!("/proc/{id}/cmdline")).contains("/ironkeel\0agent\0"));
        agent = agents.map(|id| peak(&id)).fold(agent, f64::max);
        std::thread::sleep(Duration::from_millis(200));
    }
    let ran = running.finish();
    assert!(ran.code == Some(0), "{ran}");
    (ran, operator, agent)
}

/// A field of `/proc/PID/status`.
pub fn megabytes(status: &str, field: &str) -> Option<f64> {
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim().strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0 / 1e6)
}
