//! Starts a container as the runtime starts a pod's sandbox, and removes it.

use anyhow::{Result, bail, ensure};
use ironkeel_core::render::spec::Image;
use ironkeel_core::report::diagnosis::work::Attempt;
use ironkeel_wire::https::TimedOut;

use crate::actions::images::containerd_client;
use crate::os::process;

const PREFIX: &str = "ironkeel-probe-";
const SECONDS: u64 = 60;

async fn ctr(args: &[&str]) -> Result<String> {
    process::finish(containerd_client(args)?, SECONDS).await
}

pub async fn attempt(runc: &str) -> Attempt {
    let id = format!("{PREFIX}{}", std::process::id());
    let (cgroup, image) = (format!("kubepods.slice:ironkeel:{id}"), Image::Sandbox.name());
    let options =
        ["--detach", "--null-io", "--read-only", "--runc-systemd-cgroup", "--runc-binary", runc];
    let run = [&["run"], &options[..], &["--cgroup", &cgroup, &image, &id]].concat();
    let (served, started) = tokio::join!(serves_cri(), ctr(&run));
    match served.and(started).and(remove(&id).await) {
        Ok(()) => Attempt::Worked,
        Err(error) if error.is::<TimedOut>() => Attempt::TimedOut(format!("{error:#}")),
        Err(error) => Attempt::Failed(format!("{error:#}")),
    }
}

/// containerd runs on without a plugin that is disabled or fails to load, and `ctr` needs none of CRI's.
async fn serves_cri() -> Result<()> {
    let listed =
        ctr(&["plugins", "list", "--detailed", "type==io.containerd.cri.v1", "id==cri"]).await?;
    let field =
        |name| listed.lines().filter_map(move |line| Some(line.trim().strip_prefix(name)?.trim()));
    if let Some(error) = field("Message:").next() {
        bail!("containerd could not load its CRI plugin: {error}");
    }
    ensure!(field("ID:").any(|id| id == "cri"), "containerd's CRI plugin is disabled");
    Ok(())
}

/// With those of agents that were killed.
async fn remove(own: &str) -> Result<()> {
    let listed = ctr(&["containers", "list", "--quiet", &format!("id~=^{PREFIX}")]).await?;
    let is_left = |id: &&str| *id == own || process::is_orphaned(id, PREFIX);
    for id in listed.lines().filter(is_left) {
        // It has no task if it never started.
        let _ = ctr(&["tasks", "delete", "--force", id]).await;
        let removed = ctr(&["containers", "delete", id]).await;
        // Another agent may have come first to the others.
        if id == own {
            removed?;
        }
    }
    Ok(())
}
