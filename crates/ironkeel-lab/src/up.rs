//! `lab up`: makes a lab, or resumes one. Every step keeps what is already there.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::cache::{self, Cache};
use crate::cli::Up;
use crate::host::{Host, ssh};
use crate::kubeadm::Kubeadm;
use crate::lab::{Lab, Record};
use crate::network::Network;
use crate::plan::{KUBERNETES_VERSIONS, Kind, Plan};
use crate::vm::Vm;
use crate::{cluster_file, preflight, session, system};

pub fn up(lab: &Lab, options: &Up, json: bool) -> Result<ExitCode> {
    preflight::require_tools()?;
    preflight::require_plain_path(&lab.dir)?;
    preflight::require_plain_path(&system::own_executable()?)?;
    system::use_standard_umask();
    boot_hosts(lab, options)?;
    // Now, since Debian's archive cannot be reached from the lab's network.
    if lab.record()?.plan.pxe > 0 && system::read(&lab.cluster_file())?.contains("os: debian") {
        let built = lab.product()?.args(["boot", "build"]).stdout(std::io::stderr()).status()?;
        if !built.success() {
            return Ok(system::exit_code(built));
        }
    }

    if lab.record()?.plan.kubeadm {
        return with_kubeadm(lab, options, json).map(|()| ExitCode::SUCCESS);
    } else if options.hosts_only {
        crate::listing::print_hosts(lab, json)?;
        match lab.record()?.plan.pxe {
            0 => eprintln!("Next: ironkeel -c {:?} apply", lab.cluster_file()),
            _ => eprintln!(
                "Next: ironkeel lab --dir {:?} run -- {:?} apply",
                lab.dir,
                system::own_executable()?
            ),
        }
        return Ok(ExitCode::SUCCESS);
    }
    // The boot server must be on the machines' own network.
    if lab.record()?.plan.pxe > 0 {
        Network::of(lab).enter()?;
    }
    let status = lab.product()?.args(["apply", "--yes"]).status().context("cannot run apply")?;
    if status.success() {
        session::refresh_kubeconfig(lab)?;
        eprintln!("Next: ironkeel lab --dir {:?} run -- kubectl get nodes", lab.dir);
    }
    Ok(system::exit_code(status))
}

fn with_kubeadm(lab: &Lab, options: &Up, json: bool) -> Result<()> {
    if options.hosts_only {
        return crate::listing::print_hosts(lab, json);
    }
    let kubeadm = Kubeadm::prepare(&lab.dir, &[&lab.record()?.plan.kubernetes])?;
    let done = lab.state().join("kubeadm-done");
    if done.exists() {
        kubeadm.start_balancer()?;
    } else {
        eprintln!("Running kubeadm");
        kubeadm.install()?;
        kubeadm.await_pods()?;
        system::write(&done, "", 0o644)?;
    }
    eprintln!("Next: ironkeel -c {:?} adopt cp1", lab.cluster_file());
    Ok(())
}

fn boot_hosts(lab: &Lab, options: &Up) -> Result<()> {
    let with_mirror = system::is_installed("micromamba");
    // Once before the long build, to refuse early, and again under the lock.
    let has_vms = choose_plan(lab, options, with_mirror)?.pxe > 0;
    let cache = Cache::prepare(with_mirror)?;
    has_vms.then(cache::tools).transpose()?;
    system::create_dir(&lab.dir)?;
    let _lock = system::lock(&lab.dir)?;
    let plan = choose_plan(lab, options, with_mirror)?;

    let boot = has_vms.then(|| cluster_file::Boot::new(lab, &plan)).transpose()?;
    let cluster = cluster_file::render(&plan, cache.mirror.as_ref(), &cache.image, boot.as_ref());
    if !lab.exists() {
        let older_base = (!plan.debian_12.is_empty()).then(cache::older_base).transpose()?;
        let own = plan.profile.iter().map(|it| Ok((it.host.clone(), cache::base_of(it.profile)?)));
        let own_bases = own.collect::<Result<_>>()?;
        lab.write_record(&Record { plan, base: cache.base, older_base, own_bases })?;
    }
    // The user may have edited it.
    if !lab.cluster_file().exists() {
        system::write(&lab.cluster_file(), cluster, 0o644)?;
    }
    system::create_dir(&lab.bin())?;
    if let Some(mirror) = &cache.mirror {
        let version = lab.record()?.plan.kubernetes;
        system::symlink(mirror.kubectl(&version)?, &lab.bin().join("kubectl"))?;
        system::symlink(mirror.etcdctl(), &lab.bin().join("etcdctl"))?;
    }

    let hosts = Host::all(lab)?;
    preflight::warn_of_inotify_limit(hosts.len());
    let _locks = hosts.iter().map(Host::lock).collect::<Result<Vec<_>>>()?;
    ssh::prepare(lab)?;
    Network::of(lab).create()?;
    let mut vms = Vm::all(lab)?;
    vms.iter().try_for_each(Vm::build)?;
    // Blank ones stay off until `apply` switches them on.
    vms.retain(|vm| !vm.is_blank);
    eprintln!("Booting the hosts");
    system::for_all(&hosts, Host::power_on)?;
    system::for_all(&vms, Vm::power_on)
}

fn choose_plan(lab: &Lab, options: &Up, with_mirror: bool) -> Result<Plan> {
    if lab.exists() {
        let plan = lab.record()?.plan;
        if plan.with(options) != plan {
            bail!(
                "{} holds a lab made with {plan}\n  fix: leave those options out to resume it, \
                 or run `ironkeel lab down` first",
                lab.dir.display()
            );
        }
        return Ok(plan);
    }
    preflight::require_room(lab)?;
    let plan = Plan::default().with(options);
    let hosts = plan.machines().filter(|machine| machine.kind != Kind::Blank);
    let hosts = Vec::from_iter(hosts.map(|machine| machine.name));
    let with_profile = plan.vm.iter().chain(&plan.profile).map(|it| &it.host);
    let mut named = BTreeSet::new();
    for name in plan.debian_12.iter().chain(with_profile) {
        if !hosts.contains(name) {
            bail!("the lab has no host {name:?}\n  fix: name one of {}", hosts.join(", "));
        } else if !named.insert(name) {
            bail!(
                "{name} can be only one kind of host\n  fix: name it once among --debian-12, --vm and --profile"
            );
        }
    }
    if with_mirror && !KUBERNETES_VERSIONS.contains(&plan.kubernetes.as_str()) {
        bail!(
            "Kubernetes {} is not in the lab's mirror\n  fix: choose one of {}",
            plan.kubernetes,
            KUBERNETES_VERSIONS.join(", ")
        );
    }
    Ok(plan)
}
