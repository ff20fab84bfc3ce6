//! The command of `node patch`. It runs in a unit of its own, so that a lost connection never cuts
//! a package manager short, and notes how it ended.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::ROOT;
use ironkeel_core::state::patch::{self, FORMAT, Patch, PatchProgress, PatchStage};
use ironkeel_core::state::stored::read_versioned;

use crate::os::{disk, process, systemd};
use crate::state;

const UNIT: &str = "ironkeel-patch.service";
/// In memory and for root alone, so that no argument is in a unit or on the disk.
const ORDER: &str = "/run/ironkeel/patch.json";
/// A command may end by rebooting the host, and how it ended must still be noted.
const OUTLASTS_A_REBOOT: [&str; 3] =
    ["--property=KillMode=mixed", "--property=KillSignal=SIGCONT", "--property=TimeoutStopSec=60"];
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 10;

fn stored() -> Option<PatchProgress> {
    read_versioned(&disk::read(layout::PATCH).ok()??, FORMAT).ok()
}

fn store(progress: &PatchProgress) -> Result<()> {
    state::store_text(layout::PATCH, &serde_json::to_string(progress)?)
}

async fn is_running() -> Result<bool> {
    let state = systemd::systemctl(&["show", "--property=ActiveState", "--value", UNIT]).await?;
    Ok(!["inactive", "failed"].contains(&state.trim()))
}

pub async fn start(order: &Patch) -> Result<()> {
    ensure!(!is_running().await?, "another patch is running: see {}", layout::PATCH_LOG);
    let mut order_here = order.clone();
    if order.command.is_empty() {
        let own = patch::distribution_upgrade(|program| process::find(program).is_some());
        let own = own
            .context("it has no package manager that Ironkeel knows: give a command after `--`")?;
        order_here.command = own.iter().map(|it| (*it).to_owned()).collect();
    }
    disk::write(ORDER, &serde_json::to_vec(&order_here)?, ROOT, 0o600)?;
    disk::remove(layout::PATCH_LOG)?;
    store(&PatchProgress {
        format: FORMAT,
        id: order.id(),
        boot_id: crate::os::kernel::read("/proc/sys/kernel/random/boot_id"),
        started: ironkeel_wire::system::now(),
        stage: PatchStage::Running(String::new()),
    })?;
    let (unit, agent) = (format!("--unit={UNIT}"), std::env::args().next().unwrap_or_default());
    let words =
        [&[&*unit, "--collect"], &OUTLASTS_A_REBOOT[..], &[&agent, "agent", "patch"]].concat();
    process::run("systemd-run", &words, 30).await.map(drop)
}

/// The unit's main process. systemd ends whatever is left when it returns.
pub async fn run() -> Result<()> {
    let progress = stored().context("no patch was started")?;
    let (ended, is_going_down) = (execute().await, notice_a_shutdown().await);
    let stage = match ended {
        Ok(reboots) => PatchStage::Succeeded { reboots: reboots || is_going_down },
        Err(error) => PatchStage::Failed { why: format!("{error:#}"), log: Vec::new() },
    };
    // What it installed must be on the disk before it counts as done.
    let _ = process::run("sync", &["--file-system", "/usr", "/etc", "/var"], 300).await;
    store(&PatchProgress { stage, ..progress })
}

/// Marks the host as going down, if the command has set that off. logind knows first, while it
/// waits for the kubelet, and is gone by the time that systemd says so.
async fn notice_a_shutdown() -> bool {
    let question = "get-property org.freedesktop.login1 /org/freedesktop/login1 \
        org.freedesktop.login1.Manager PreparingForShutdown";
    let by_logind = process::run("busctl", &Vec::from_iter(question.split_whitespace()), 10).await;
    let by_systemd = systemd::systemctl(&["show", "--property=SystemState", "--value"]).await;
    let is_going_down = by_logind.is_ok_and(|it| it.trim() == "b true")
        || by_systemd.is_ok_and(|it| it.trim() == "stopping");
    if is_going_down {
        let _ = std::fs::write(layout::GOING_DOWN, "");
    }
    is_going_down
}

/// Says whether the host must reboot.
async fn execute() -> Result<bool> {
    let order: Patch = serde_json::from_str(&std::fs::read_to_string(ORDER)?)?;
    disk::remove(ORDER)?;
    let log = File::options().create(true).append(true).mode(0o600).open(layout::PATCH_LOG)?;
    let mut command = process::as_root_login(&order.command);
    // It would restart this very unit.
    command.env("NEEDRESTART_SUSPEND", "1").stdout(log.try_clone()?).stderr(log);
    let status = tokio::process::Command::from(command).status();
    let status = tokio::time::timeout(Duration::from_secs(order.seconds), status).await;
    let status = status.map_err(|_| {
        anyhow!("the command was ended after {} s: raise `--timeout`", order.seconds)
    })??;
    ensure!(status.success(), "the command ended with {status}");
    Ok(order.always_reboots || super::is_wanted() || package_manager_asks().await)
}

/// Those that leave no file to say so. Each has an exit status for it.
async fn package_manager_asks() -> bool {
    let questions: [(&str, &[&str], i32, &str); 3] = [
        ("dnf", &["needs-restarting", "--reboothint"], 1, "Reboot is required"),
        ("zypper", &["needs-rebooting"], 102, ""),
        ("update_engine_client", &["-status"], 0, "NEED_REBOOT"),
    ];
    for (program, args, code, sign) in questions {
        let answer = tokio::process::Command::from(process::command(program, args))
            .kill_on_drop(true)
            .output();
        if let Ok(Ok(answer)) = tokio::time::timeout(Duration::from_secs(120), answer).await
            && answer.status.code() == Some(code)
            && String::from_utf8_lossy(&answer.stdout).contains(sign)
        {
            return true;
        }
    }
    // That of transactional-update, and of `shutdown -r +5`.
    ["/run/reboot-needed", "/run/systemd/shutdown/scheduled"]
        .iter()
        .any(|it| Path::new(it).exists())
}

/// With the end of the command's output, as `redact` leaves it.
pub async fn observe(redact: impl Fn(&[String]) -> Vec<String>) -> Result<Option<PatchProgress>> {
    let Some(first) = stored() else { return Ok(None) };
    let is_gone = matches!(first.stage, PatchStage::Running(_)) && !is_running().await?;
    // It notes its end before it goes.
    let progress = stored().unwrap_or(first);
    let log = || redact(&tail().unwrap_or_default());
    let stage = match progress.stage {
        PatchStage::Running(_) if is_gone => {
            PatchStage::Failed { why: "the command was cut short".to_owned(), log: log() }
        }
        PatchStage::Running(_) => {
            notice_a_shutdown().await;
            PatchStage::Running(log().pop().unwrap_or_default())
        }
        PatchStage::Failed { why, .. } => PatchStage::Failed { why, log: log() },
        done => done,
    };
    Ok(Some(PatchProgress { stage, ..progress }))
}

fn tail() -> Result<Vec<String>> {
    let (mut file, mut bytes) = (File::open(layout::PATCH_LOG)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(
        text.split(['\n', '\r']).filter(|it| !it.trim().is_empty()).map(str::to_owned),
    );
    Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].to_vec())
}
