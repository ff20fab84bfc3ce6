//! Explains a unit that fails by its own first fatal line, and by the paths that it could not use.
//!
//! Programs give words here and no code, so this is the one place that reads them.

use std::fmt;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use crate::base::text::quoted;
use crate::finding::Finding;
use crate::model::unit::Unit;
use crate::model::{Cluster, layout};

const LINES: usize = 4;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// The last words of Go's runtime, klog, zap, logrus, cobra, systemd and Ironkeel itself.
static FATAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r#"^(panic: |fatal error: |unexpected fault |runtime: |F\d{4} |[Ee]rror: |containerd: |(/usr/bin/)?env: |flag provided but|invalid value )"#,
        r#"|"level":"(fatal|panic)"|level=(fatal|panic)|"command failed"|"Failed to (start|run) |: Failed (at step|to \w+ )|OOM killer"#,
        // containerd runs on without these, and serves nothing.
        r"|failed to load plugin.*io\.containerd\.(metadata|cri|grpc\.v1\.cri)",
    ))
});
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^[EW]\d{4} |"level":"(error|warn)"|level=(error|warning)|\b(ERROR|WARN)\b"#)
});
static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?:^|[\s"'=(\[]|unix://)(/[\w.+@-]+(?:/[\w.+@-]+)+)"#));
/// What the programs and their stores say of files that are not as they wrote them.
static DAMAGED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)bbolt|invalid database|checksum error|freepages|freelist|page \d+|crc mismatch|walpb|\bwal: |\bsnap: ",
        r"|unexpected EOF|failed to (recover|find database snapshot|load backend|purge wal)|corrupt|out of range|proto: |file size too small",
    ))
});
static BAD_CHECKPOINT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"checkpoint|unexpected end of JSON|invalid character"));
/// A program that refuses its flags has not opened its data, whatever the flags are called.
static BAD_FLAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"for flag -|failed to verify flags|(^|[\s\x22])--[a-z]+-[a-z]"));
static BOLT: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"bolt|invalid database|checksum error|freepages|\.db\b"));
static CHECKPOINT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(_state|_checkpoint)$"));
static UNKNOWN_FLAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"unknown flag: --([\w-]+)|not defined: -+([\w-]+)"));
/// Words of the kernel's, with what to look at.
const KERNEL_SAYS: &[(&str, &str)] = &[
    (
        "no space left on device",
        "make room on that filesystem, in bytes and in inodes; for inotify, raise `fs.inotify.max_user_watches`",
    ),
    ("too many open files", "raise `fs.inotify.max_user_instances`, or the limit on open files"),
    ("address already in use", "stop what holds that port; `ss -lptun` names it"),
    (
        "cannot assign requested address",
        "give the host that address, or correct the node's `address`",
    ),
    ("input/output error", "see `dmesg` for errors of the disk"),
    ("oom killer", "give it more memory, or lift the limit that is set on it"),
];

/// Of the lines of one run, those that tell why it failed: its first fatal one, or else its last errors.
pub fn telling(lines: &[&str]) -> Vec<String> {
    let owned = |line: &&str| without_stack(line).to_owned();
    if let Some(place) = lines.iter().position(|line| FATAL.is_match(line)) {
        let is_own_frame =
            |line: &&&str| line.contains(".io/") && line.ends_with(')') && !line.contains("zap");
        let frame = lines[place + 1..].iter().find(is_own_frame);
        return [&lines[place]].into_iter().chain(frame).map(owned).collect();
    }
    // Indented lines and headings are the usage text or stack trace that buries the error.
    let plain = |line: &&&str| {
        !line.is_empty() && !line.starts_with(char::is_whitespace) && !line.ends_with(':')
    };
    let recent = Vec::from_iter(lines.iter().rev().filter(plain).take(50));
    let has_errors = recent.iter().any(|line| ERROR.is_match(line));
    let chosen = recent.into_iter().filter(|line| !has_errors || ERROR.is_match(line));
    Vec::from_iter(chosen.take(LINES)).into_iter().rev().map(owned).collect()
}

fn without_stack(line: &str) -> &str {
    line.split(",\"stacktrace\":").next().unwrap_or(line)
}

pub fn is_fatal(line: &str) -> bool {
    FATAL.is_match(line)
}

pub fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    PATH.captures_iter(line).filter_map(|found| Some(found.get(1)?.as_str().trim_end_matches('.')))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// For a folder, to pass through it.
    Read,
    Write,
}

/// The paths that a unit needs, apart from its own files.
pub fn needs(unit: Unit) -> Vec<(&'static str, Access)> {
    let own: &[_] = match unit {
        Unit::Etcd => {
            &[(layout::ETCD_DATA, Access::Write), ("/etc/kubernetes/pki/etcd", Access::Read)]
        }
        Unit::KubeApiserver => &[(layout::AUDIT_LOGS, Access::Write)],
        Unit::IronkeelBalancer => &[("/etc/ironkeel", Access::Read)],
        Unit::IronkeelNode => &[
            (layout::STATE, Access::Write),
            (layout::PKI, Access::Write),
            (layout::UNITS, Access::Write),
        ],
        Unit::Containerd => {
            &[(layout::CONTAINERD_DATA, Access::Write), (layout::CNI_CONF, Access::Write)]
        }
        Unit::Kubelet => {
            &[(layout::KUBELET_DATA, Access::Write), (layout::POD_LOGS, Access::Write)]
        }
        Unit::KubeControllerManager | Unit::KubeScheduler | Unit::KubeProxy => &[],
    };
    [&[(layout::OPT, Access::Read), (layout::PKI, Access::Read)], own].concat()
}

/// What keeps a unit's account from a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Barrier {
    pub unit: Unit,
    pub path: String,
    /// It is one of the unit's [`needs`], and not only named in its log.
    pub is_needed: bool,
    /// The path itself or a folder above it, with links followed.
    pub at: String,
    pub obstacle: Obstacle,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Obstacle {
    Mode {
        owner: String,
        mode: u32,
        wants_write: bool,
        is_folder: bool,
    },
    Immutable,
    /// `state` is such as "read-only".
    Mount {
        point: String,
        state: String,
    },
    DanglingLink(String),
    NotAFolder,
    Missing,
    Other(String),
}

impl fmt::Display for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, account) = (&self.at, self.unit.user());
        match &self.obstacle {
            Obstacle::Mode { owner, mode, .. } => {
                write!(
                    f,
                    "{at} belongs to {owner} and has mode {mode:o}, which shuts out the account {account}"
                )
            }
            Obstacle::Immutable => write!(f, "{at} is immutable"),
            Obstacle::Mount { point, state } => {
                write!(f, "{at} is on the mount {point}, which is {state}")
            }
            Obstacle::DanglingLink(target) => {
                write!(f, "{at} is a link to {target}, which is not there")
            }
            Obstacle::NotAFolder => write!(f, "{at} is a file, where a directory must be"),
            Obstacle::Missing => write!(f, "{at} is not there"),
            Obstacle::Other(error) => write!(f, "{at}: {error}"),
        }
    }
}

impl Barrier {
    pub fn fix(&self, node: &str) -> Option<String> {
        let (at, account) = (quoted(&self.at), self.unit.user());
        let command = match &self.obstacle {
            Obstacle::Mode { wants_write: true, .. } => {
                format!("chown -R {account} {at} && chmod u+rwX {at}")
            }
            Obstacle::Mode { is_folder: true, .. } => format!("chmod o+x {at}"),
            // It may be a key.
            Obstacle::Mode { .. } => {
                return Some(format!("let the account {account} read {at} on {node}"));
            }
            Obstacle::Immutable => format!("chattr -i {at}"),
            Obstacle::Mount { point, .. } => {
                return Some(format!("fix the mount {point} on {node}"));
            }
            Obstacle::DanglingLink(_) => {
                return Some(format!("put back what the link leads to, or remove {at} on {node}"));
            }
            Obstacle::NotAFolder => return Some(format!("move {at} on {node} out of the way")),
            Obstacle::Missing | Obstacle::Other(_) => return None,
        };
        Some(format!("on {node}, run:\n  {command}"))
    }
}

/// The cause and the fix, where a unit can make again what it found damaged.
fn disposable_state(unit: Unit, log: &str, node: &str) -> Option<(String, String)> {
    match unit {
        Unit::Kubelet if DAMAGED.is_match(log) || BAD_CHECKPOINT.is_match(log) => {
            // Its managers' checkpoints. The folders beside them hold pods' volumes.
            let path = paths_in(log)
                .find(|path| path.starts_with(layout::KUBELET_DATA) && CHECKPOINT.is_match(path))?;
            let fix = format!("it makes that again; on {node}, run:\n  rm {}", quoted(path));
            Some((format!("its checkpoint {path} is damaged, or does not fit its config"), fix))
        }
        Unit::Containerd if DAMAGED.is_match(log) && BOLT.is_match(log) => {
            let data = layout::CONTAINERD_DATA;
            let fix = format!(
                "it holds only images and containers, which are made again. On {node}, empty that directory with containerd and the kubelet stopped; then run `ironkeel apply` and `ironkeel node reboot {node}`"
            );
            Some((format!("its database in {data} is damaged"), fix))
        }
        _ => None,
    }
}

/// Gives a finding that has its log the cause and the fix which that shows. It has no fix if none
/// is known. `replacement` is the advice for an etcd member whose data is damaged.
pub fn explain(
    mut finding: Finding,
    cluster: &Cluster,
    unit: Unit,
    barriers: &[Barrier],
    replacement: impl FnOnce() -> Option<String>,
) -> Finding {
    let (log, node) = (finding.log.join("\n"), finding.node.clone().unwrap_or_default());
    let (lower, is_fatal) = (log.to_lowercase(), finding.log.iter().any(|line| is_fatal(line)));
    let is_named =
        |it: &&Barrier| it.unit == unit && (is_fatal || it.obstacle != Obstacle::Missing);
    let barrier = barriers.iter().find(is_named);
    let unknown = UNKNOWN_FLAG.captures(&log).and_then(|found| found.get(1).or(found.get(2)));
    let names = |(flag, values): (&String, &Vec<String>)| match unknown {
        Some(unknown) => unknown.as_str() == flag,
        None => {
            log.contains(flag) || values.iter().any(|value| value.len() > 5 && log.contains(value))
        }
    };
    let flag =
        cluster.extra_args.get(&unit).into_iter().flatten().find(|it| is_fatal && names(*it));
    let flag = flag.zip(unit.flags_key()).map(|((flag, _), section)| {
        format!("correct `{flag}` in `{section}`, then run `apply` again")
    });
    let kernel = KERNEL_SAYS
        .iter()
        .find(|(words, _)| lower.contains(words))
        .map(|(_, fix)| format!("on {node}, {fix}"));
    let is_of_flags = flag.is_some() || unknown.is_some() || BAD_FLAG.is_match(&log);
    let (cause, fix) = match barrier {
        Some(barrier) => (Some(barrier.to_string()), barrier.fix(&node).or(flag)),
        None if kernel.is_some() || is_of_flags || !is_fatal => (None, kernel.or(flag)),
        None if unit == Unit::Etcd && DAMAGED.is_match(&log) => {
            (Some(format!("its data in {} is damaged", layout::ETCD_DATA)), replacement())
        }
        None => disposable_state(unit, &log, &node).unzip(),
    };
    finding.cause = [cause, finding.cause]
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first}\n{second}"));
    Finding { fix: fix.or(finding.fix), ..finding }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_fatal_line_is_picked_and_not_the_stacks_tail() {
        let frame = "go.etcd.io/bbolt.(*DB).freepages.func2()";
        let run = [
            "starting",
            "panic: freepages: bad page",
            "",
            "goroutine 7 [running]:",
            frame,
            "\t/src/db.go:1",
            "panic: again",
            "main.main()",
        ];
        assert_eq!(telling(&run), ["panic: freepages: bad page", frame]);
        assert_eq!(
            telling(&["Error: unknown flag: --x", "Usage:", "  etcd [flags]"]),
            ["Error: unknown flag: --x"]
        );
        assert_eq!(
            telling(&["I0101 fine", "E0101 cannot list", "I0101 fine"]),
            ["E0101 cannot list"]
        );
        assert_eq!(telling(&["one", "Usage:", "  two"]), ["one"]);
    }

    #[test]
    fn paths_are_found_and_urls_are_not() {
        let line = r#"{"caller":"main/etcd.go:1","error":"open /etc/pki/a.crt: denied","url":"https://a.test/b/c","at":"unix:///run/x.sock"}"#;
        assert_eq!(Vec::from_iter(paths_in(line)), ["/etc/pki/a.crt", "/run/x.sock"]);
    }
}
