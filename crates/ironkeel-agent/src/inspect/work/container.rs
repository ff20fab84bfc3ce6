//! Starts a container as the runtime starts a pod's sandbox, and removes it.

use anyhow::Result;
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
    let started =
        ctr(&[&["run"], &options[..], &["--cgroup", &cgroup, &image, &id]].concat()).await;
    match started.and(remove(&id).await) {
        Ok(()) => Attempt::Worked,
        Err(error) if error.is::<TimedOut>() => Attempt::TimedOut(format!("{error:#}")),
        Err(error) => Attempt::Failed(format!("{error:#}")),
    }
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
