//! Starts a container as the runtime starts a pod's sandbox, and removes it.

use anyhow::{Result, bail, ensure};
use ironkeel_core::render::spec::Image;
use ironkeel_core::report::diagnosis::work::Attempt;
use ironkeel_wire::https::TimedOut;

use crate::actions::images::containerd_client;
use crate::clients::containerd::Containerd;
use crate::os::process;

const PREFIX: &str = "ironkeel-probe-";
const SECONDS: u64 = 60;

pub async fn attempt(runc: &str) -> Attempt {
    // Those of one agent have the same name.
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = TURN.lock().await;
    match start_and_remove(runc).await {
        Ok(()) => Attempt::Worked,
        Err(error) if error.is::<TimedOut>() => Attempt::TimedOut(format!("{error:#}")),
        Err(error) => Attempt::Failed(format!("{error:#}")),
    }
}

async fn start_and_remove(runc: &str) -> Result<()> {
    let runtime = Containerd::connect(SECONDS).await?;
    let id = format!("{PREFIX}{}", std::process::id());
    let (cgroup, image) = (format!("kubepods.slice:ironkeel:{id}"), Image::Sandbox.name());
    let options =
        ["--detach", "--null-io", "--read-only", "--runc-systemd-cgroup", "--runc-binary", runc];
    let run =
        containerd_client(&[&["run"], &options[..], &["--cgroup", &cgroup, &image, &id]].concat())?;
    let (served, started) = tokio::join!(serves_cri(&runtime), process::finish(run, SECONDS));
    served.and(started).and(remove(&runtime, &id).await)
}

/// containerd runs on without a plugin that is disabled or fails to load, and `ctr` needs none of CRI's.
async fn serves_cri(runtime: &Containerd) -> Result<()> {
    let own = runtime.plugins("id==cri").await?;
    let parts = runtime.plugins("type==io.containerd.cri.v1").await?;
    if let Some(error) = parts.iter().chain(&own).find_map(|it| it.init_err.as_ref()) {
        bail!("containerd could not load its CRI plugin: {}", error.message);
    }
    ensure!(!own.is_empty(), "containerd's CRI plugin is disabled");
    Ok(())
}

/// With those of agents that were killed.
async fn remove(runtime: &Containerd, own: &str) -> Result<()> {
    for container in runtime.containers(&format!("id~=^{PREFIX}")).await? {
        if container.id == own {
            runtime.remove_container(container).await?;
        } else if process::is_orphaned(&container.id, PREFIX) {
            // Another agent may be at it too.
            let _ = runtime.remove_container(container).await;
        }
    }
    Ok(())
}
