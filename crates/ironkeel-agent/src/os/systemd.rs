//! Asks systemd about the node's units, and tells it what to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{Activity, StartedWith, UnitState};
use nix::time::ClockId;

use super::{disk, process};

/// Exists from before a unit file changes until systemd has reloaded.
const RELOAD_OWED: &str = "/run/ironkeel/reload-owed";

const PROPERTIES: &str = "--property=Id,LoadState,ActiveState,SubState,NRestarts,Result,ExecMainStatus,InvocationID,ExecMainStartTimestampMonotonic,DropInPaths";
const RECALL: Duration = Duration::from_secs(5);

pub struct UnitProperties {
    /// Its health is not filled in.
    pub state: UnitState,
    /// Differs for each run.
    pub invocation: String,
}

pub async fn systemctl(args: &[&str]) -> Result<String> {
    process::run("systemctl", args, 120).await
}

/// Ironkeel's own units alone.
pub async fn show() -> Result<BTreeMap<Unit, UnitProperties>> {
    let mut all = UnitCache::default().show().await?;
    all.retain(|_, shown| !shown.state.foreign);
    Ok(all)
}

/// The whole of a drop-in that shadows another of its name.
pub const MASK: &str =
    "# Written by Ironkeel: the drop-in of this name must not replace the unit's command.\n";

pub fn foreign_mark(unit: Unit) -> PathBuf {
    Path::new(layout::FOREIGN_UNITS).join(unit.name())
}

/// Whether a unit of this name is somebody else's, if there is one. An adoption marks kubeadm's. A
/// containerd is the host's own unless something shows that Ironkeel has set it up.
pub fn is_foreign(unit: Unit) -> bool {
    let is_ours = || {
        [layout::CONTAINERD_CONFIG, &unit.stamp_path()].iter().any(|path| Path::new(path).exists())
            || has_own_file(unit)
    };
    foreign_mark(unit).exists() || unit == Unit::Containerd && !is_ours()
}

pub fn has_own_file(unit: Unit) -> bool {
    super::kernel::read(unit.path()).starts_with(ironkeel_core::render::HEADER)
}

/// What systemd says of one unit, a property a line.
pub async fn properties(unit: Unit, names: &str) -> Result<Vec<(String, String)>> {
    let text =
        process::run("systemctl", &["show", &format!("--property={names}"), &unit.service()], 10)
            .await?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// The drop-ins of a unit, and not those for all services, which are the distribution's business.
pub fn drop_ins(unit: Unit, listed: &str) -> Vec<String> {
    let paths = listed.split(' ').filter(|path| path.contains(&format!("/{}.d/", unit.service())));
    paths
        .filter(|path| {
            *path != layout::OPEN_FILES && super::kernel::read(path).trim() != MASK.trim()
        })
        .map(str::to_owned)
        .collect()
}

pub fn sets_command(drop_in: &Path) -> bool {
    super::kernel::read(drop_in).lines().any(|line| line.starts_with("ExecStart="))
}

/// What systemd last said of each unit. Asking is most of an observation's cost, so a unit at rest
/// is asked about only when a sign of it has changed, or after [`RECALL`].
#[derive(Default)]
pub struct UnitCache {
    since: Option<Instant>,
    blocks: BTreeMap<Unit, (Signs, String)>,
}

/// The id of its run, which systemd publishes for the journal, and when its file was written.
type Signs = (Option<PathBuf>, Option<SystemTime>);

fn signs(unit: Unit) -> Signs {
    let run = std::fs::read_link(format!("/run/systemd/units/invocation:{}", unit.service()));
    (run.ok(), std::fs::symlink_metadata(unit.path()).and_then(|meta| meta.modified()).ok())
}

/// Whether `block` is of a unit at rest, whose signs will show when that ends.
fn is_at_rest((run, _): &Signs, block: &str) -> bool {
    let says = |line: &str| block.lines().any(|said| said == line);
    match run {
        Some(run) => says("ActiveState=active") && says(&format!("InvocationID={}", run.display())),
        None => says("ActiveState=inactive"),
    }
}

impl UnitCache {
    pub fn forget(&mut self, unit: Unit) {
        self.blocks.remove(&unit);
    }

    pub async fn show(&mut self) -> Result<BTreeMap<Unit, UnitProperties>> {
        if self.since.is_none_or(|since| since.elapsed() > RECALL) {
            *self = Self { since: Some(Instant::now()), blocks: BTreeMap::new() };
        }
        self.blocks.retain(|unit, (then, block)| *then == signs(*unit) && is_at_rest(then, block));
        let stale = Unit::ALL.into_iter().filter(|unit| !self.blocks.contains_key(unit));
        let stale = Vec::from_iter(stale.map(|unit| (unit, signs(unit))));
        if !stale.is_empty() {
            let names = Vec::from_iter(stale.iter().map(|(unit, _)| unit.service()));
            let args = ["show", PROPERTIES].into_iter().chain(names.iter().map(String::as_str));
            let text = process::run("systemctl", &Vec::from_iter(args), 10).await?;
            let blocks = stale.into_iter().zip(text.split("\n\n"));
            self.blocks
                .extend(blocks.map(|((unit, signs), block)| (unit, (signs, block.to_owned()))));
        }
        read(self.blocks.values().map(|(_, block)| block.as_str()))
    }
}

fn read<'a>(blocks: impl Iterator<Item = &'a str>) -> Result<BTreeMap<Unit, UnitProperties>> {
    let mut units = BTreeMap::new();
    let now = Duration::from(ClockId::CLOCK_MONOTONIC.now()?);
    for block in blocks {
        let properties: BTreeMap<&str, &str> =
            block.lines().filter_map(|line| line.split_once('=')).collect();
        let get = |name: &str| properties.get(name).copied().unwrap_or_default();
        let Some(unit) = Unit::ALL.into_iter().find(|unit| unit.service() == get("Id")) else {
            continue;
        };
        let activity = match (get("ActiveState"), get("SubState")) {
            ("active" | "reloading", _) => Activity::Running,
            (_, sub) if sub.contains("auto-restart") => {
                Activity::Restarting(format!("{} {}", get("Result"), get("ExecMainStatus")))
            }
            ("activating" | "deactivating", _) => Activity::Changing,
            _ => Activity::Stopped,
        };
        let enabled = Path::new(&boot_link(unit)).is_symlink();
        if get("LoadState") == "not-found" && activity == Activity::Stopped && !enabled {
            continue;
        }
        let is_in_use =
            enabled || activity != Activity::Stopped || Path::new(&unit.path()).exists();
        let foreign = is_in_use && get("LoadState") != "not-found" && is_foreign(unit);
        let stamp = disk::read(unit.stamp_path())?.map(|text| StartedWith::parse(&text));
        let state = UnitState {
            activity,
            enabled,
            crashes: get("NRestarts").parse().unwrap_or(0),
            stamp,
            uptime_seconds: get("ExecMainStartTimestampMonotonic")
                .parse()
                .map_or(0, |micros| now.saturating_sub(Duration::from_micros(micros)).as_secs()),
            on_trial: Path::new(&unit.trial_path()).exists(),
            drop_ins: drop_ins(unit, get("DropInPaths")),
            foreign,
            ..UnitState::default()
        };
        units.insert(unit, UnitProperties { state, invocation: get("InvocationID").to_owned() });
    }
    Ok(units)
}

/// What `systemctl enable` makes. Making it here spares a slow reload for each unit.
pub fn boot_link(unit: Unit) -> String {
    format!("{}/multi-user.target.wants/{}", layout::UNITS, unit.service())
}

pub fn owe_reload() -> Result<()> {
    std::fs::create_dir_all(layout::RUN)?;
    Ok(std::fs::write(RELOAD_OWED, "")?)
}

pub async fn reload_if_owed() -> Result<()> {
    if Path::new(RELOAD_OWED).exists() {
        systemctl(&["daemon-reload"]).await?;
        disk::remove(RELOAD_OWED)?;
    }
    Ok(())
}

/// The planner has put things in order. systemd's own ordering is for boot, and here would only
/// wait for `network-online.target`, which on some hosts never comes.
pub async fn job(verb: &str, name: &str) -> Result<()> {
    systemctl(&[verb, "--job-mode=ignore-dependencies", name]).await.map(drop)
}

#[test]
fn only_a_unit_whose_end_would_show_is_at_rest() {
    let (running, gone) = ((Some("ab".into()), None), (None, None));
    assert!(is_at_rest(&running, "ActiveState=active\nInvocationID=ab"));
    assert!(is_at_rest(&gone, "ActiveState=inactive\nInvocationID="));
    assert!(!is_at_rest(&gone, "ActiveState=active\nInvocationID=ab"));
    assert!(!is_at_rest(&running, "ActiveState=active\nInvocationID=cd"));
    assert!(!is_at_rest(&running, "ActiveState=activating\nInvocationID=ab"));
}
