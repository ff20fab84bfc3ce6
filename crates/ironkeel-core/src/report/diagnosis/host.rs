//! Each machine by itself: its OS, kernel, size, clock and identity.

use std::collections::BTreeMap;

use super::fold::{Faults, Part};
use super::{Case, Subject, size};
use crate::base::text::{count, list};
use crate::finding::{Finding, Id, Severity};
use crate::model::unit::Unit;
use crate::model::{Role, kubelet, layout};
use crate::report::status;
use crate::rules::kernel;

const OLDEST_KERNEL: (u32, u32) = (4, 19);
/// The first with `Type=exec`.
const OLDEST_SYSTEMD: u32 = 240;
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
/// A machine sold with 2 GB shows about this much.
const CONTROLLER_MEMORY: u64 = 1_700_000_000;
const WORKER_MEMORY: u64 = 450_000_000;
/// etcd complains of less, and tokens and leases start to fail at the second.
const CLOCK_WARNING_MS: i64 = 2_000;
const CLOCK_ERROR_MS: i64 = 60_000;

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    clocks(case, faults);
    twins(case, faults);
    for host in case.subjects() {
        system(host, faults);
        if host.is_member() && host.found.facts.wants_reboot {
            faults.add(status::reboot_waiting(case.cluster, host.node));
        }
        if host.node.has_kubelet() {
            for_pods(case, host, faults);
        }
    }
}

/// By how much the true time is ahead of the operator's clock: what the middle clock says.
pub fn consensus(case: &Case) -> i64 {
    let mut offsets: Vec<i64> = case.evidence.clocks.values().copied().chain([0]).collect();
    offsets.sort_unstable();
    let middle = [offsets[(offsets.len() - 1) / 2], offsets[offsets.len() / 2]];
    middle.into_iter().min_by_key(|offset| offset.abs()).unwrap_or(0)
}

fn clocks<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let truth = consensus(case);
    let describe = |whose: &str, error: i64| {
        let span = match error.abs() / 1000 {
            seconds @ ..120 => format!("{seconds} s"),
            seconds @ ..7200 => format!("{} min", seconds / 60),
            seconds => format!("{} h", seconds / 3600),
        };
        format!("{whose} is {span} {} the others", if error > 0 { "ahead of" } else { "behind" })
    };
    let cause = "certificates, tokens and leases are judged by the clock";
    for host in case.subjects() {
        let error = case.evidence.clocks.get(host.name).map_or(0, |offset| offset - truth);
        if error.abs() >= CLOCK_WARNING_MS {
            let finding = host
                .warning(Id::ClockOffset, describe(&format!("the clock of {}", host.name), error))
                .cause(cause)
                .fix(host.run("timedatectl set-ntp true && timedatectl"));
            if error.abs() >= CLOCK_ERROR_MS {
                faults
                    .add(Finding { severity: Severity::Error, ..finding })
                    .breaks([Part::Host(host.name), Part::Trust(host.name)]);
            } else {
                faults.add(finding);
            }
        }
    }
    if truth.abs() >= CLOCK_ERROR_MS {
        let finding = Finding::warning(Id::ClockOffset, describe("this machine's clock", -truth));
        faults.add(
            finding
                .cause("kubectl here may take good certificates for bad ones")
                .fix("set this machine's clock; if it is right, set those of all nodes"),
        );
    }
}

/// Clones of one image, or one machine listed twice.
fn twins<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let mut ids = BTreeMap::<&str, Vec<Subject>>::new();
    let mut macs = BTreeMap::<&str, Vec<Subject>>::new();
    for host in case.subjects() {
        ids.entry(&host.exam.machine_id).or_default().push(host);
        let mac = host.exam.link.as_ref().and_then(|link| link.mac.as_deref());
        macs.entry(mac.unwrap_or_default()).or_default().push(host);
    }
    let shared = |(value, hosts): (&'a str, Vec<Subject<'a>>)| {
        // The newcomer is the one to change.
        let last = *hosts.iter().max_by_key(|host| !host.is_member())?;
        (!value.is_empty() && hosts.len() > 1)
            .then(|| (value, last, Vec::from_iter(hosts.iter().map(|host| host.name)), hosts))
    };
    let is_one = |hosts: &[Subject]| {
        hosts.iter().all(|host| {
            host.found.boot_id == hosts[0].found.boot_id
                && host.found.facts.addresses == hosts[0].found.facts.addresses
        })
    };
    for (id, last, names, hosts) in ids.into_iter().filter_map(shared) {
        let finding = if is_one(&hosts) {
            last.error(Id::SameHost, format!("{} are one machine", list(&names)))
                .fix("correct their `address` and `ssh.host`")
        } else {
            let make = if last.is_member() { Subject::warning } else { Subject::error };
            let message = format!("{} have the same machine id, {id}", list(&names));
            let renew = "rm -f /etc/machine-id /var/lib/dbus/machine-id \
                         && systemd-machine-id-setup && systemctl reboot";
            make(&last, Id::MachineIdShared, message)
                .cause("they are clones, which DHCP, journals and CNI plugins take for one")
                .fix(last.run(renew))
        };
        faults.add(finding).others = names;
    }
    for (mac, last, names, _) in
        macs.into_iter().filter_map(shared).filter(|(.., hosts)| !is_one(hosts))
    {
        let finding =
            last.error(Id::MacShared, format!("{} have the same MAC address, {mac}", list(&names)));
        faults.add(finding.fix(format!("give the interface of {} another", last.name))).others =
            names;
    }
}

fn system<'a>(host: Subject<'a>, faults: &mut Faults<'a>) {
    let Subject { name, exam, node, .. } = host;
    let old_kernel = kernel::version(&exam.kernel)
        .filter(|version| *version < OLDEST_KERNEL)
        .map(|_| format!("Linux {}", exam.kernel));
    let old_systemd = exam
        .systemd
        .filter(|version| *version < OLDEST_SYSTEMD)
        .map(|version| format!("systemd {version}"));
    if old_kernel.is_some() || old_systemd.is_some() {
        let (major, minor) = OLDEST_KERNEL;
        faults.add(
            host.error(
                Id::OsTooOld,
                format!(
                    "{name} runs {}, with {}",
                    exam.os,
                    list(old_kernel.into_iter().chain(old_systemd))
                ),
            )
            .fix(format!(
                "upgrade to an OS with Linux {major}.{minor} and systemd {OLDEST_SYSTEMD}, or later"
            )),
        );
    }
    if !exam.missing_programs.is_empty() {
        let package = |program: &String| match program.as_str() {
            "apparmor_parser" => "apparmor",
            "mount" | "umount" => "mount (or util-linux)",
            "sha256sum" => "coreutils",
            _ => "systemd",
        };
        let packages =
            std::collections::BTreeSet::from_iter(exam.missing_programs.iter().map(package));
        faults
            .add(
                host.error(
                    Id::ProgramMissing,
                    format!("{name} lacks {}", list(&exam.missing_programs)),
                )
                .fix(format!("on {name}, install {}", list(packages))),
            )
            .breaks([host.unit(Unit::Kubelet), Part::PodNetwork(name)]);
    }
    if let Some(why) = &exam.labels_unknown {
        let message = format!("SELinux enforces on {name}, and the files' labels are unknown");
        faults.add(host.warning(Id::SelinuxLabel, message).cause(why));
    }
    if let Some(first) = exam.mislabelled.first() {
        let files = count(exam.mislabelled.len(), "file");
        let message =
            format!("SELinux enforces on {name}, and the label of {files} is not the policy's");
        let units = node.units().map(Unit::path);
        let paths = Vec::from_iter(layout::LABELLED.iter().map(|it| (*it).to_owned()).chain(units));
        let fix = host.run(&format!("restorecon -Ri {}", paths.join(" ")));
        // It turns out to be an error if something fails there.
        faults
            .add(host.warning(Id::SelinuxLabel, message).cause(first).fix(fix))
            .breaks([Part::Host(name)]);
    }
    let unknown = list(node.macs.iter().filter(|mac| !exam.macs.contains(*mac)));
    if !unknown.is_empty() {
        let make = if host.is_member() { Subject::warning } else { Subject::error };
        let own = exam
            .link
            .as_ref()
            .and_then(|link| Some(format!("{} has {}", link.name, link.mac.as_ref()?)));
        let finding = make(
            &host,
            Id::MacDiffers,
            format!("the host reached as {name} does not have the MAC address {unknown}"),
        )
        .fix("check its `address` and `mac`: it may be another machine");
        faults.add(Finding { cause: own, ..finding });
    }
    let heavy = node.is(Role::Controller) || node.is(Role::Etcd);
    let least = if node.is(Role::Controller) { CONTROLLER_MEMORY } else { WORKER_MEMORY };
    if exam.memory_bytes < least {
        faults.add(
            host.error(
                Id::MemorySmall,
                format!(
                    "{name} has {} of memory, and needs {}",
                    size(exam.memory_bytes),
                    size(least)
                ),
            )
            .fix("add memory, or use another machine"),
        );
    }
    if heavy && exam.cpus < 2 {
        faults.add(
            host.warning(Id::CpuFew, format!("{name} has {}", count(exam.cpus, "processor")))
                .cause("under load, etcd's heartbeats will be late")
                .fix("give it two or more"),
        );
    }
}

fn for_pods<'a>(case: &Case<'a>, host: Subject<'a>, faults: &mut Faults<'a>) {
    let Subject { name, exam, .. } = host;
    let kubelet = host.unit(Unit::Kubelet);
    let missing = list(CONTROLLERS.iter().filter(|name| !exam.cgroup_controllers.contains(**name)));
    if !missing.is_empty() {
        let message = format!("{name} lacks the cgroup controllers {missing}");
        let fix = "take `cgroup_disable` off its kernel's command line, or add \
                   `cgroup_enable=memory cgroup_enable=cpuset`, and reboot";
        faults.add(host.error(Id::CgroupController, message).fix(fix)).breaks([kubelet]);
    }
    for (module, why) in &exam.missing_modules {
        let message = format!("the kernel of {name} cannot provide {module}");
        let fix = "take back what forbids it, install the kernel's extra modules (on RHEL, the package \
                   `kernel-modules-extra-$(uname -r)`), or reboot into the kernel whose modules are installed";
        faults
            .add(host.error(Id::ModuleMissing, message).cause(why).fix(fix))
            .breaks(
                [Unit::Containerd, Unit::KubeProxy, Unit::IronkeelNode].map(|unit| host.unit(unit)),
            )
            .breaks([Part::PodNetwork(name)]);
    }
    if host.found.facts.lacks_logind {
        faults.add(
            host.warning(
                Id::NoLogind,
                format!("pods on {name} get no graceful stop at a shutdown"),
            )
            .cause("the kubelet hears of a shutdown from systemd-logind, over D-Bus")
            .fix(format!("on {name}, install dbus, unmask systemd-logind, and reboot")),
        );
    }
    if exam.swap_bytes > 0 {
        let (message, fix) = (
            format!("{name} has {} of swap", size(exam.swap_bytes)),
            host.run("swapoff -a && systemctl mask swap.target"),
        );
        if kubelet::written(case.cluster, host.node, "failSwapOn")
            .is_some_and(|value| value == true)
        {
            faults
                .add(
                    host.error(Id::SwapOn, message)
                        .cause("`failSwapOn: true` keeps the kubelet from starting")
                        .fix(fix),
                )
                .breaks([kubelet]);
        } else if host.node.is(Role::Controller) {
            faults.add(
                host.warning(Id::SwapOn, message)
                    .cause("the control plane can stall on it, and keys can reach the disk")
                    .fix(fix),
            );
        }
    }
}
