//! Starts a container as the runtime starts a pod's sandbox, and removes it.

use anyhow::{Result, bail, ensure};
use ironkeel_core::render::spec::Image;
use ironkeel_core::report::diagnosis::work::Attempt;
use ironkeel_wire::https::TimedOut;
use serde_json::{Value, json};

use crate::actions::images::containerd_client;
use crate::clients::containerd::{Containerd, NotFound};
use crate::image::{PAUSE, USER};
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
    let (served, started) = tokio::join!(serves_cri(&runtime), start(&runtime, &id, runc));
    served.and(started).and(remove(&runtime, &id).await)
}

async fn start(runtime: &Containerd, id: &str, runc: &str) -> Result<()> {
    let image = Image::Sandbox.name();
    let manifest = runtime.manifest(&image).await?;
    runtime.create_container(id, &image, runc, &spec(id)).await?;
    let mounts = match runtime.prepare_files(id, &manifest).await {
        // The runtime would unpack it again too.
        Err(error) if error.is::<NotFound>() => {
            process::finish(containerd_client(&["snapshots", "unpack", &manifest])?, SECONDS)
                .await?;
            runtime.prepare_files(id, &manifest).await?
        }
        prepared => prepared?,
    };
    runtime.start_container(id, mounts).await
}

/// It has every kind of namespace and filesystem that a pod needs, and no rights.
fn spec(id: &str) -> Value {
    let mount = |(at, kind, option): (&str, &str, &str)| json!({"destination": at, "type": kind, "source": kind, "options": ["nosuid", option]});
    let mounts = [
        ("/proc", "proc", "noexec"),
        ("/dev", "tmpfs", "mode=755"),
        ("/dev/pts", "devpts", "newinstance"),
        ("/dev/mqueue", "mqueue", "noexec"),
        ("/sys", "sysfs", "ro"),
    ];
    json!({
        "ociVersion": "1.1.0",
        "root": {"path": "rootfs", "readonly": true},
        "process": {
            "args": [PAUSE], "cwd": "/", "user": {"uid": USER, "gid": USER},
            "capabilities": {}, "noNewPrivileges": true,
        },
        "mounts": mounts.map(mount),
        "linux": {
            "namespaces": (["pid", "ipc", "uts", "mount", "network"].map(|it| json!({"type": it}))),
            "cgroupsPath": format!("kubepods.slice:ironkeel:{id}"),
            "resources": {"devices": [{"allow": false, "access": "rwm"}]},
            "maskedPaths": ["/proc/kcore"],
            "readonlyPaths": ["/proc/sys"],
        },
    })
}

/// containerd runs on without a plugin that is disabled or fails to load, and [`start`] needs none of CRI's.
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
