//! Who listens on the ports that the cluster needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use ironkeel_core::report::diagnosis::evidence::{Listener, Port};

use crate::os::disk;
use crate::os::kernel::read;

/// A table's name, the state in which its sockets listen, and their kind.
type Table = (&'static str, &'static str, fn(u16) -> Port);

/// A UDP socket listens if it has no peer.
const TABLES: [Table; 4] = [
    ("tcp", "0A", Port::Tcp),
    ("tcp6", "0A", Port::Tcp),
    ("udp", "07", Port::Udp),
    ("udp6", "07", Port::Udp),
];

/// The kernel's own sockets, and this agent's, are left out.
pub fn listeners(ports: &BTreeSet<Port>) -> Result<Vec<Listener>> {
    let mut sockets = BTreeMap::new();
    for (table, listening, kind) in TABLES {
        let socket = |line: &str| {
            let [_, local, _, state, _, _, _, _, _, inode, ..] =
                Vec::from_iter(line.split_whitespace())[..]
            else {
                return None;
            };
            let port = kind(u16::from_str_radix(local.rsplit(':').next()?, 16).ok()?);
            (state == listening && ports.contains(&port))
                .then(|| (PathBuf::from(format!("socket:[{inode}]")), port))
        };
        sockets.extend(read(format!("/proc/net/{table}")).lines().filter_map(socket));
    }
    // By socket and not by process: a child holds the agent's too, between its fork and its exec.
    for own in open_files(Path::new("/proc/self")) {
        sockets.remove(&own);
    }
    let mut found = Vec::new();
    for process in disk::children("/proc")?.into_iter().filter(|_| !sockets.is_empty()) {
        // Before its files, which a fork closes when it starts its own program.
        let Some(stat) = Stat::parse(&read(process.join("stat"))) else { continue };
        let mut held: BTreeSet<_> =
            open_files(&process).filter(|file| sockets.contains_key(file)).collect();
        // systemd holds the balancer's socket, and so for a moment does each unit that it starts.
        if stat.is_fork && !held.is_empty() {
            for inherited in open_files(&Path::new("/proc").join(stat.parent.to_string())) {
                held.remove(&inherited);
            }
        }
        for port in BTreeSet::from_iter(held.iter().map(|socket| sockets[socket])) {
            let groups = read(process.join("cgroup"));
            let group = groups
                .lines()
                .find(|line| line.contains(":name=systemd:"))
                .or(groups.lines().find(|line| line.starts_with("0::")));
            found.push(Listener {
                port,
                pid: stat.pid,
                program: stat.program.clone(),
                service: group
                    .and_then(|path| path.split('/').find(|part| part.ends_with(".service")))
                    .map(str::to_owned),
                frozen: stat.is_frozen,
            });
        }
    }
    Ok(found)
}

/// From a process's `stat` file.
struct Stat {
    pid: u32,
    program: String,
    parent: u32,
    is_frozen: bool,
    /// It has started no program of its own.
    is_fork: bool,
}

impl Stat {
    fn parse(text: &str) -> Option<Self> {
        const PF_FORKNOEXEC: u32 = 0x40;
        let (pid, rest) = text.split_once(" (")?;
        let (program, rest) = rest.rsplit_once(") ")?;
        let [state, parent, _, _, _, _, flags, ..] = Vec::from_iter(rest.split(' '))[..] else {
            return None;
        };
        Some(Self {
            pid: pid.parse().ok()?,
            program: program.to_owned(),
            parent: parent.parse().ok()?,
            is_frozen: matches!(state, "T" | "t"),
            is_fork: flags.parse::<u32>().ok()? & PF_FORKNOEXEC != 0,
        })
    }
}

/// A process may end at any moment, and then has none.
fn open_files(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let descriptors = std::fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|entry| entry.path().read_link().ok())
}

#[test]
fn a_socket_that_a_child_has_inherited_is_still_the_agents_own() {
    use std::process::{Command, Stdio};

    let stand_in = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = BTreeSet::from([Port::Tcp(stand_in.local_addr().unwrap().port())]);
    let inherited = std::os::fd::OwnedFd::from(stand_in.try_clone().unwrap());
    let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(inherited).spawn().unwrap();
    let pid = child.id();
    let is_reported = || listeners(&ports).unwrap().iter().any(|listener| listener.pid == pid);
    assert!(!is_reported());
    drop(stand_in);
    assert!(is_reported());
    child.wait().unwrap();
}

#[test]
fn a_fork_is_not_named_beside_its_parent() {
    use std::io::Read;
    use std::process::{Command, Stdio};

    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = BTreeSet::from([Port::Tcp(socket.local_addr().unwrap().port())]);
    let mut parent = Command::new("sh")
        .args(["-c", "(echo >&2; read -r line); true"])
        .stdin(Stdio::piped())
        .stdout(std::os::fd::OwnedFd::from(socket))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    parent.stderr.take().unwrap().read_exact(&mut [0]).unwrap();
    let shells = listeners(&ports).unwrap().into_iter().filter(|it| it.program == "sh");
    assert_eq!(Vec::from_iter(shells.map(|it| it.pid)), [parent.id()]);
    parent.wait().unwrap();
}
