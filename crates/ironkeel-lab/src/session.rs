//! `lab run`: a command on the lab's network, with the cluster's credentials and tools at hand.

use std::env;
use std::ffi::OsString;
use std::io::{ErrorKind, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::host::Host;
use crate::lab::Lab;
use crate::network::Network;
use crate::{proxy, system};

/// Dead hosts are skipped at once, so only a host that hangs can use this up.
const FETCH_LIMIT: Duration = Duration::from_secs(8);

/// No proxy can be reached from the lab, and kubectl would try to use it.
const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// Replaces this process with the command, and returns only if it cannot be started.
pub fn run(lab: &Lab, words: &[OsString]) -> Result<ExitCode> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let hosts = Host::all(lab)?;
    Network::of(lab).enter()?;
    if env::var_os("IRONKEEL_LAB_KEEP_KUBECONFIG").is_none_or(|value| value != "1") {
        refresh_kubeconfig(lab)?;
    }
    copy_missing_tools(lab, &hosts)?;

    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([lab.bin()].into_iter().chain(env::split_paths(&inherited)))?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("PATH", path)
        .env("KUBECONFIG", lab.kubeconfig())
        .env("KUBECACHEDIR", lab.state().join("kubectl-cache"))
        .env("IRONKEEL_CONFIG", lab.cluster_file())
        .env("IRONKEEL_LAB", &lab.dir);
    for variable in PROXY_VARIABLES {
        command.env_remove(variable);
    }
    let error = command.exec();
    eprintln!("error: cannot run {}: {error}", program.display());
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

/// Asks the product for a kubeconfig. When it has none to give, the old file stays.
pub fn refresh_kubeconfig(lab: &Lab) -> Result<()> {
    let mut printed = tempfile::tempfile_in(lab.state()).context("cannot create a scratch file")?;
    let mut child = lab
        .product()?
        .arg("kubeconfig")
        .env(proxy::SKIP_DEAD_HOSTS, "1")
        .stdin(Stdio::null())
        .stdout(printed.try_clone()?)
        .stderr(Stdio::null())
        // A group of its own, so that its ssh processes can be ended with it.
        .process_group(0)
        .spawn()
        .context("cannot run the kubeconfig command")?;
    if !system::wait_until(FETCH_LIMIT, || !matches!(child.try_wait(), Ok(None))) {
        killpg(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
    }
    let mut kubeconfig = Vec::new();
    if child.wait()?.success() {
        printed.rewind()?;
        printed.read_to_end(&mut kubeconfig)?;
    }
    if kubeconfig.is_empty() && lab.record()?.plan.kubeadm {
        // Ironkeel's own file there only names the keys.
        let read = Host::find(lab, "cp1")?.read_file(crate::kubeadm::ADMIN_KUBECONFIG);
        let has_key = |it: &Vec<u8>| String::from_utf8_lossy(it).contains("client-key-data");
        kubeconfig = read.ok().filter(has_key).unwrap_or_default();
    }
    if kubeconfig.is_empty() { Ok(()) } else { system::write(&lab.kubeconfig(), kubeconfig, 0o600) }
}

/// Without a mirror, the tools come from a host that the product has installed them on.
fn copy_missing_tools(lab: &Lab, hosts: &[Host]) -> Result<()> {
    for tool in ["kubectl", "etcdctl"] {
        let (source, copy) = (format!("/opt/ironkeel/bin/{tool}"), lab.bin().join(tool));
        if !copy.exists()
            && let Some(program) = hosts.iter().find_map(|host| host.read_file(&source).ok())
        {
            system::write(&copy, program, 0o755)?;
        }
    }
    Ok(())
}
