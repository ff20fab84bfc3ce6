//! Whether a host can run what is asked of it.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::text::list;
use crate::base::version::{self, OLDEST_NFT};
use crate::finding::{Finding, Id, Severity};
use crate::model::pool::{EXCLUDED_LABEL, Span};
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;
use crate::model::{Backend, Cluster, Node, Role, kubelet, layout};
use crate::observed::Observation;
use crate::plan::{Plan, Survey};
use crate::rules::drop_ins;
use crate::rules::safeguards;
use crate::services::Firewall;

pub fn host(survey: &Survey, node: &Node, found: &Observation) -> Vec<Finding> {
    let (name, facts, cluster) = (&node.name, &found.facts, survey.cluster);
    let mut refusals = Vec::new();
    let lacking = node.addresses().find(|address| facts.network_of(*address).is_none());
    let is_off_link = |vip: &IpAddr| {
        node.is(Role::Controller) && !facts.addresses.iter().any(|net| net.contains(vip))
    };
    if let Some(address) = lacking {
        let key = if address == node.address { "address" } else { "secondAddress" };
        refusals.push(
            Finding::error(
                Id::AddressNotOwned,
                format!("{name} does not have the address {address}"),
            )
            .cause(format!("it has {}", list(&facts.addresses)))
            .fix(format!(
                "set `{key}` to one of its own; the address to connect to goes in `ssh.host`"
            )),
        );
    } else if let Some(vip) = cluster.api.vip.filter(is_off_link) {
        let networks =
            list(node.addresses().filter_map(|address| Some(facts.network_of(address)?.trunc())));
        let fix = "choose a free address in the control plane nodes' network, or use `api.endpoint` with a balancer of your own";
        refusals.push(
            Finding::error(
                Id::VipOffLink,
                format!("the VIP {vip} is outside {name}'s network {networks}"),
            )
            .fix(fix),
        );
    }
    refusals.extend(pool_off_link(cluster, node, found).filter(|_| lacking.is_none()));
    if !facts.agent.starts_with(layout::AGENTS) {
        refusals.push(
            Finding::error(
                Id::OptUnusable,
                format!("{name} cannot run programs from {}", layout::OPT),
            )
            .cause("its filesystem is full, read-only or mounted noexec")
            .fix(format!("on {name}, see `df -h /opt` and `findmnt -T /opt`")),
        );
    }
    if node.runs(Unit::KubeProxy) && facts.firewall() == Firewall::Iptables && !facts.has_iptables {
        refusals.push(
            Finding::error(
                Id::NoPacketFilter,
                format!("{name} has no nftables or iptables that kube-proxy can use"),
            )
            .fix(match &facts.old_nft {
                _ if facts.kernel_predates_nftables => {
                    "install the package iptables: nftables takes Linux 5.13".to_owned()
                }
                Some(old) => format!("install the package iptables: `nft` is {old}, and kube-proxy takes {OLDEST_NFT}"),
                None if facts.lacks_xtables => {
                    "install the package nftables: the kernel lacks the `xt_*` modules of iptables".to_owned()
                }
                None => "install the package nftables".to_owned(),
            }),
        );
    } else if cluster.security.firewall.is_some() && !facts.has_nft && !facts.has_iptables {
        let message =
            format!("{name} has no nftables or iptables with which to close the cluster's ports");
        let fix = "install the package nftables, or set `firewall.enabled: false`";
        refusals.push(Finding::error(Id::NoPacketFilter, message).fix(fix));
    }
    let allowed =
        kubelet::written(cluster, node, "failCgroupV1").is_some_and(|value| value == false);
    if node.has_kubelet()
        && !facts.cgroup_v2
        && survey.versions.kubelet_refuses_cgroup_v1()
        && !allowed
    {
        refusals.push(
            Finding::error(Id::CgroupV1, format!("{name} uses cgroup v1, which the kubelet of {} refuses", survey.versions.kubernetes))
                .fix("boot it with systemd.unified_cgroup_hierarchy=1, or set `kubernetes.kubelet.config.failCgroupV1: false`"),
        );
    }
    refusals
}

/// Whether a refusal of [`host`] only blocks what the file asks for, and harms nothing that runs.
pub fn is_only_in_the_way(survey: &Survey, found: &Observation, id: Id) -> bool {
    match id {
        Id::CgroupV1 => found.health(Unit::Kubelet).is_ok(),
        Id::VipOffLink => survey.applied_vip().is_none(),
        Id::PoolOffLink => {
            let services = survey.world.api.iter().flat_map(|api| &api.load_balancers);
            let in_use = services.flat_map(|service| service.assigned());
            let is_on_link =
                |address: &IpAddr| found.facts.addresses.iter().any(|it| it.contains(address));
            in_use.filter(|it| survey.cluster.pool.contains(**it)).all(is_on_link)
        }
        _ => false,
    }
}

/// An address that a node announces on another network than its own is one that nobody reaches.
fn pool_off_link(cluster: &Cluster, node: &Node, found: &Observation) -> Option<Finding> {
    let networks = Vec::from_iter(node.addresses().filter_map(|it| found.facts.network_of(it)));
    let is_off_link = |span: &&Span| {
        let is_reserved = |net: &IpNet| {
            [net.network(), net.broadcast()].iter().any(|it| it.is_ipv4() && span.contains(*it))
        };
        !networks
            .iter()
            .any(|net| net.contains(&span.first) && net.contains(&span.last) && !is_reserved(net))
    };
    let span = cluster.pool.0.iter().find(is_off_link).filter(|_| cluster.announces(node))?;
    let networks = list(networks.iter().map(|net| net.trunc()));
    let message = format!(
        "{span} of `loadBalancer.addresses` does not lie within the host addresses of {}'s network {networks}",
        node.name
    );
    let fix = format!(
        "choose addresses there. If they are a second subnet on that link, put `pool-off-link` in `checks.skip`. If only other nodes are on their link, give this node the label `{EXCLUDED_LABEL}`"
    );
    Some(Finding::error(Id::PoolOffLink, message).fix(fix))
}

/// Whether pods on a node get name servers that they can reach.
pub fn has_resolver(cluster: &Cluster, node: &Node, found: &Observation) -> bool {
    match crate::model::kubelet::written(cluster, node, "resolvConf") {
        Some(path) => {
            let facts = &found.facts;
            path != "" && !(facts.resolver_lost.is_some() && *path == facts.resolver_given)
        }
        None => found.facts.resolver_file.is_some(),
    }
}

/// It is an error where the cluster would lose the names outside it.
pub fn resolvers(survey: &Survey) -> Option<Finding> {
    let kubelets = survey.active().filter(|(node, _)| node.has_kubelet());
    let (having, lacking): (Vec<_>, Vec<_>) =
        kubelets.partition(|(node, found)| has_resolver(survey.cluster, node, found));
    if lacking.is_empty() || !survey.cluster.dns.forwarders.is_empty() {
        return None;
    }
    let names = list(lacking.iter().map(|(node, _)| &node.name));
    let message = format!("no DNS server that pods can reach is set on {names}");
    let fix = "name one in /etc/resolv.conf or in systemd-resolved, or set `dns.forwarders`";
    let lost = lacking.iter().find_map(|(node, it)| Some((node, it.facts.resolver_lost.as_ref()?)));
    Some(match lost {
        Some((node, why)) => Finding::error(Id::NoResolver, message)
            .on(&node.name)
            .cause(format!("on {}, {why}", node.name))
            .fix(format!("{fix}; to go on without any, use `--skip-check no-resolver`")),
        // A CoreDNS that forwards would loop on such a node, so either all nodes have one or none does.
        None if !having.is_empty() => Finding::error(Id::NoResolver, message).fix(fix),
        None => {
            let message = message + ", so pods resolve only the cluster's names";
            Finding::warning(Id::NoResolver, message).fix(fix)
        }
    })
}

pub fn advice(survey: &Survey, plan: &mut Plan) {
    let kubelets = || survey.active().filter(|(node, _)| node.has_kubelet());
    let lacking = |test: fn(&Observation) -> bool| {
        list(kubelets().filter(|(_, found)| test(found)).map(|(node, _)| &node.name))
    };
    match resolvers(survey) {
        Some(finding) if finding.severity == Severity::Error => plan.refusals.push(finding),
        other => plan.findings.extend(other),
    }
    for (node, found) in survey.active() {
        plan.findings.extend(failed_extras(&node.name, found));
        for path in found.units.values().filter(|it| !it.foreign).flat_map(|state| &state.drop_ins)
        {
            let finding = Finding::warning(
                Id::UnitOverridden,
                format!("{path} on {} overrides a unit of Ironkeel's", node.name),
            );
            plan.findings.push(
                finding.on(&node.name).fix(
                    "move what it sets into the file, and remove it; Ironkeel leaves it alone",
                ),
            );
        }
    }
    plan.findings.extend(kubelets().filter_map(|(node, found)| unguarded(survey, node, found)));
    let nft_only = lacking(|found| !found.facts.has_iptables);
    if !nft_only.is_empty()
        && !survey.versions.portmap_speaks_nftables()
        && survey.cluster.network.backend != Backend::None
    {
        plan.findings.push(
            Finding::warning(Id::NoHostPorts, format!("host ports will not work on {nft_only}"))
                .cause(format!("CNI plugins {} need iptables for them", survey.versions.cni))
                .fix("set `cni.version` to 1.6.0 or later, or install iptables and its kernel modules"),
        );
    }
    plan.findings.extend(untested_runtime(survey));
}

pub fn untested_runtime(survey: &Survey) -> Option<Finding> {
    let version::Versions { kubernetes, containerd, .. } = survey.versions;
    let oldest = version::containerd_for(kubernetes);
    if survey.cluster.hosts.runtime_socket.is_some()
        || version::containerd_suits(containerd, kubernetes)
    {
        return None;
    }
    let message = format!("containerd {containerd} is not supported with Kubernetes {kubernetes}");
    let cause = format!("its makers test {}, and later patches", list(oldest));
    Some(
        Finding::warning(Id::RuntimeUntested, message)
            .cause(cause)
            .fix("set `containerd.version` to one of those"),
    )
}

/// The reservations and thresholds that a kubelet goes without, since they would cost it pods.
fn unguarded(survey: &Survey, node: &Node, found: &Observation) -> Option<Finding> {
    found.facts.unguarded_kubelet.as_ref().filter(|_| !found.is_foreign(Unit::Kubelet))?;
    let (name, postponed) =
        (&node.name, safeguards::of(survey.cluster, node, &found.facts).postponed);
    let lacking = postponed.iter().map(|(it, _)| format!("{}.{} {}", it.field, it.key, it.value));
    let reasons =
        std::collections::BTreeSet::from_iter(postponed.iter().map(|(_, why)| why.as_str()));
    let message = format!("the kubelet of {name} does not have {} yet", list(lacking));
    (!postponed.is_empty()).then(|| {
        Finding::warning(Id::KubeletUnguarded, message)
            .on(name)
            .cause(Vec::from_iter(reasons).join("\n"))
            .fix(format!("make room on {name}, as `kubectl drain` does, and run `apply`; or set your own value in its `kubelet`"))
    })
}

/// The user's own units that have failed, and a firewall that is not in force.
pub fn failed_extras(name: &str, found: &Observation) -> Vec<Finding> {
    let units = found.failed_units.iter().map(|(unit, state)| {
        Finding::error(Id::ExtraFailed, format!("{unit} on {name} has failed"))
            .cause(state)
            .fix(format!("see `journalctl -u {unit}` on {name}"))
    });
    let firewall = found.firewall_missing.then(|| Finding {
        cause: found.service.as_ref().and_then(|it| it.firewall_error.clone()),
        ..Finding::warning(Id::FirewallOff, format!("the firewall of {name} is not in force"))
            .fix(format!("the node service loads it; see `journalctl -u ironkeel-node` on {name}"))
    });
    units.chain(firewall).map(|finding| finding.on(name)).collect()
}

/// The drop-ins that the cluster's containerd would ignore in part.
pub fn misfit_drop_ins(survey: &Survey) -> Vec<Finding> {
    let (cluster, versions) = (survey.cluster, survey.versions);
    let misfit = |(path, _): &(String, _)| {
        let drop_in = drop_ins::parse(cluster.user_files.text(FileKind::Toml, path)).ok()?;
        let why =
            drop_ins::misfit(&drop_in, if versions.containerd_has_config_v3() { 3 } else { 2 })?;
        let finding = Finding::error(
            Id::SiteFile,
            format!("the drop-in {path} does not suit containerd {}", versions.containerd),
        );
        Some(finding.cause(why).fix(
            "rewrite it; `containerd config default` on a node shows the names of that version",
        ))
    };
    cluster.hosts.drop_ins.iter().filter_map(misfit).collect()
}
