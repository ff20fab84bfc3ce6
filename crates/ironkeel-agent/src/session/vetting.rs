//! Has programs judge the user's settings before those take effect.

use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::model::layout;
use ironkeel_core::render::spec::File;
use ironkeel_core::rules::drop_ins;
use nix::sched::{CloneFlags, unshare};

use crate::os::process;

const NOBODY: u32 = 65532;
const START: Duration = Duration::from_secs(60);

/// Each of these programs parses its flags before it acts on `--help`.
pub async fn flags(program: &str, flags: &[String]) -> Result<()> {
    let args: Vec<&str> = flags.iter().map(String::as_str).chain(["--help"]).collect();
    process::run(program, &args, 30).await.map(drop).map_err(|error| {
        // Pages of usage text surround the one line that matters.
        let text = error.to_string();
        let telling = |line: &&str| {
            ["unknown flag", "not defined", "invalid"].iter().any(|sign| line.contains(sign))
                && !line.starts_with(char::is_whitespace)
        };
        anyhow::anyhow!(
            "{}",
            text.lines().find(telling).or(text.lines().next()).unwrap_or_default()
        )
    })
}

/// containerd starts with a handler whose program is missing, and then no pod of that class does.
pub fn runtimes(files: &[File]) -> Result<()> {
    let config = files.iter().find(|it| it.path == layout::CONTAINERD_CONFIG).and_then(File::shown);
    let config = drop_ins::parse(&config.unwrap_or_default()).map_err(anyhow::Error::msg)?;
    for (name, handler) in drop_ins::handlers(&config) {
        for program in drop_ins::programs(handler) {
            let is_coming =
                program.starts_with(layout::OPT) || files.iter().any(|it| it.path == program);
            ensure!(
                is_coming || process::find(&program).is_some(),
                "the runtime handler {name} needs {program}, which this host lacks: install it, or give the handler only to the `nodes` that have it"
            );
        }
    }
    Ok(())
}

/// CoreDNS has no dry run, so it is started: as in its pod with no files but its own, and with no network.
pub fn corefile(program: &str, text: &str) -> Result<()> {
    let root = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir_in(layout::OPT)?;
    std::fs::hard_link(program, root.path().join("coredns"))?;
    std::fs::create_dir(root.path().join("etc"))?;
    std::fs::set_permissions(root.path().join("etc"), PermissionsExt::from_mode(0o755))?;
    for (path, text) in
        [("Corefile", text), ("etc/resolv.conf", "nameserver 192.0.2.1\n"), ("etc/hosts", "")]
    {
        std::fs::write(root.path().join(path), text)?;
        std::fs::set_permissions(root.path().join(path), PermissionsExt::from_mode(0o644))?;
    }
    let (reader, writer) = io::pipe()?;
    let started =
        std::thread::scope(|scope| scope.spawn(|| start_inside(root.path(), writer)).join());
    let mut child = started
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        .context("cannot start CoreDNS")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        // It prints its version once every server has started, and else ends with its reason.
        let mut lines = BufReader::new(reader).lines().map_while(Result::ok);
        let verdict = lines
            .try_fold(String::new(), |_, line| (!line.starts_with("CoreDNS-")).then_some(line));
        let _ = sender.send(verdict);
    });
    let verdict = receiver.recv_timeout(START);
    let _ = (child.kill(), child.wait());
    let Some(reason) = verdict.context("CoreDNS did not start in time")? else { return Ok(()) };
    let number = reason
        .split_once("Corefile:")
        .and_then(|(_, rest)| rest.split(' ').next()?.parse::<usize>().ok());
    let line = number
        .and_then(|it| text.lines().nth(it.checked_sub(1)?))
        .map(|it| format!(", at `{}`", it.trim()));
    bail!("CoreDNS refuses `dns.plugins` or `dns.servers`{}: {reason}", line.unwrap_or_default())
}

/// The namespace and the root folder are this thread's alone, and its child's.
fn start_inside(root: &Path, output: io::PipeWriter) -> io::Result<Child> {
    let nothing = std::fs::File::open("/dev/null")?;
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_FS)?;
    std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "53")?;
    nix::unistd::chroot(root)?;
    let mut command = process::command("/coredns", &["-conf", "Corefile"]);
    command
        .current_dir("/")
        .uid(NOBODY)
        .gid(NOBODY)
        .stdin(nothing)
        .stderr(output.try_clone()?)
        .stdout(output)
        .spawn()
}
