//! Judges what the values mean, alone and together.

mod addons;
mod backup;
mod bmc;
mod boot;
mod components;
mod extending;
mod keys;
mod kubelet;
mod network;
mod nodes;
mod outside;
mod pool;
mod profiles;
mod reboots;
mod rollout;
mod workloads;

use super::report::Report;
use super::types::Config;
use crate::base::version;
use crate::finding::Id;
use crate::model::hosts::HostSetup;
use crate::model::outbound::Outbound;
use crate::model::security::Security;
use crate::model::unit::Unit;
use crate::model::values::{self, Parsed};
use crate::model::{Cluster, Dns, Network, Node};

pub use backup::without_ssh;

pub const API_VERSION: &str = "ironkeel/v1";
const DAY: i64 = 86_400;

/// Runs every check, whatever the earlier ones found.
pub fn cluster(config: &Config, file: &serde_json::Value, report: &mut Report) -> Option<Cluster> {
    report.required("apiVersion", &config.api_version, API_VERSION, |text| match text {
        API_VERSION => Ok(()),
        _ => Err((
            format!("this Ironkeel does not read `{text}`"),
            format!("it reads `{API_VERSION}`").into(),
        )),
    });
    let name = report.required("name", &config.name, "prod", values::name);
    let pins = components::pins(config, report);
    let mut extra_args = components::extra_args(config, report);
    let (kubelet_config, kubelet_configs) = kubelet::configs(
        config,
        pins.map(|pins| pins.kubernetes.minor),
        extra_args.entry(Unit::Kubelet).or_default(),
        report,
    );
    let lifetime = report.optional("pki.leafLifetime", &config.pki.leaf_lifetime, |text| {
        match values::duration(text)? {
            seconds @ 60..=315_360_000 => Ok(seconds),
            _ => Err((format!("a lifetime of {text} is out of range"), "use 1m to 3650d".into())),
        }
    });
    let mirror = report.optional("artifacts.mirror", &config.artifacts.mirror, values::mirror);
    let images = report.each("artifacts.images", &config.artifacts.images, values::local_path);
    let skipped = report
        .each("checks.skip", &config.checks.skip, |id| {
            Id::of_check(id).or_else(|(message, hint)| values::wrong(message, hint))
        })
        .into_iter()
        .collect();
    let api = network::api(&config.api, report);
    let (mut nodes, addresses) = nodes::nodes(config, report);
    let network = network::network(config, api.vip, &addresses, report);
    let pool = pool::pool(config, network.as_ref(), api.vip, &addresses, report);
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let rollout = rollout::rollout(&config.rollout, &nodes, report);
    let reboots = reboots::reboots(&config.reboots, &rollout, &nodes, report);
    let boot = boot::boot(config, &nodes, report);
    let authorities = keys::authorities(&config.pki, report);
    let backup = backup::policy(&config.backup, file, report);
    let addons = addons::addons(&config.addons, report);
    let hosts = hosts(config, &nodes, report);
    workloads::label_nodes(&hosts.handlers, &mut nodes);
    // The fields with `?` come last, so that every check before them runs.
    let cluster = Cluster {
        workloads: workloads::workloads(config, &addons, &pool, report),
        addons,
        kustomize: report
            .optional("kustomize.version", &config.kustomize.version, |text| {
                values::version(text, version::OLDEST_KUSTOMIZE)
            })
            .unwrap_or(version::KUSTOMIZE),
        helm: report
            .optional("helm.version", &config.helm.version, |text| {
                values::version(text, version::OLDEST_HELM)
            })
            .unwrap_or(version::HELM),
        bundle: addons::bundle(&config.bundle, &boot, report),
        external_etcd: outside::etcd(config, report),
        feature_gates: components::feature_gates(config, report),
        security: security(config, report),
        outbound: outbound(config, report),
        dns: dns(config, network.as_ref(), report),
        hosts,
        user_files: Default::default(),
        kubelet_configs,
        authorities,
        adopts: report.optional("adopt.clusterCA", &config.adopt.cluster_ca, values::sha256),
        adopt_read: report.optional("adopt.read", &config.adopt.read, values::sha256),
        backup,
        admin_generation: config.pki.admin_generation.unwrap_or(1),
        supplies: Default::default(),
        api,
        leaf_lifetime_seconds: lifetime.unwrap_or(365 * DAY),
        extra_args,
        kubelet_config,
        mirror,
        fetches_on_nodes: config.artifacts.fetch_on_nodes.unwrap_or(true),
        checksums: report.optional(
            "artifacts.checksums",
            &config.artifacts.checksums,
            values::local_path,
        ),
        images,
        pool,
        rollout,
        skipped,
        holds_reboots: config.reboots.hold.unwrap_or(true),
        reboots,
        read_only_keys: report.each("readOnly.keys", &config.read_only.keys, keys::public_ssh_key),
        boot,
        nodes,
        name: name?,
        pins: pins?,
        network: network?,
    };
    workloads::placement(&cluster, report);
    Some(cluster)
}

fn security(config: &Config, report: &mut Report) -> Security {
    let firewall = network::firewall(&config.firewall, report);
    Security {
        oidc: outside::oidc(&config.oidc, report),
        audit_policy: report.optional(
            "kubernetes.auditPolicy",
            &config.kubernetes.audit_policy,
            values::local_path,
        ),
        admission_config: report.optional(
            "kubernetes.admissionConfig",
            &config.kubernetes.admission_config,
            values::local_path,
        ),
        pod_security: extending::pod_security(&config.kubernetes.pod_security, report),
        pod_callers: firewall.allow.clone(),
        api_callers: match &firewall.api_from[..] {
            [] => Vec::new(),
            named => [named, &firewall.allow].concat(),
        },
        opens_host_firewall: config.firewall.open_host_firewall.unwrap_or(true),
        firewall: config.firewall.enabled.unwrap_or(true).then_some(firewall),
    }
}

fn outbound(config: &Config, report: &mut Report) -> Outbound {
    Outbound {
        proxy: outside::proxy(&config.proxy, report),
        registries: outside::registries(config, report),
        trusted_cas: report.each("trustedCAs", &config.trusted_cas, values::local_path),
    }
}

fn dns(config: &Config, network: Option<&Network>, report: &mut Report) -> Dns {
    for key in
        ["forwarders", "stubZones", "hosts", "plugins", "servers"].map(|it| format!("dns.{it}"))
    {
        if report.has("dns.corefile") && report.has(&key) {
            report.key_error(
                &key,
                format!("`dns.corefile` takes the place of `{key}`"),
                "write it in that file",
            );
        }
    }
    let address = |text: &str| match (values::address(text)?, network) {
        (address, Some(it))
            if !it.service_subnet.contains(&address) || address == it.api_address() =>
        {
            values::wrong(
                format!("{address} is not free in {}", it.service_subnet),
                "choose an address of that range, but not its first",
            )
        }
        (address, _) => Ok(address),
    };
    Dns {
        corefile: report.optional("dns.corefile", &config.dns.corefile, values::local_path),
        address: report.optional("dns.address", &config.dns.address, address),
        forwarders: report.each("dns.forwarders", &config.dns.forwarders, values::name_server),
        stub_zones: extending::stub_zones(config, report),
        replicas: config.dns.replicas.map(usize::from),
        hosts: workloads::host_entries(&config.dns.hosts, report),
        plugins: report
            .optional("dns.plugins", &config.dns.plugins, workloads::snippet)
            .unwrap_or_default(),
        servers: report
            .optional("dns.servers", &config.dns.servers, workloads::snippet)
            .unwrap_or_default(),
        image: report.optional("coredns.image", &config.coredns.image, |text| {
            values::image(text).map(|_| text.to_owned())
        }),
    }
}

fn hosts(config: &Config, nodes: &[Node], report: &mut Report) -> HostSetup {
    HostSetup {
        extras: extending::extras(config, nodes, report),
        handlers: workloads::handlers(config, report),
        drop_ins: workloads::drop_ins(config, report),
        runtime_socket: report.optional(
            "runtime.socket",
            &config.runtime.socket,
            extending::socket,
        ),
        data_folders: extending::data_folders(&config.data_folders, report),
    }
}

impl Report<'_> {
    /// Whether an optional section is there, with no error of its own.
    fn has(&self, path: &str) -> bool {
        self.is_written(path) && !self.was_dropped(path)
    }

    fn value<T>(&mut self, path: &str, parsed: Parsed<T>) -> Option<T> {
        parsed.map_err(|(message, hint)| self.error(path, message, hint)).ok()
    }

    fn optional<T>(
        &mut self,
        path: &str,
        text: &Option<String>,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Option<T> {
        self.value(path, parse(text.as_deref()?))
    }

    fn required<T>(
        &mut self,
        path: &str,
        text: &Option<String>,
        example: &str,
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Option<T> {
        if text.is_none() {
            self.missing(path, example);
        }
        self.optional(path, text, parse)
    }

    fn missing(&mut self, path: &str, example: &str) {
        if self.was_dropped(path) {
            return;
        }
        let key = path.rsplit('.').next().unwrap_or(path);
        let keys =
            Vec::from_iter(path.split('.').filter(|part| part.parse::<usize>().is_err())).join(".");
        let message = match keys.strip_prefix("nodes.") {
            Some(keys) => format!("this node has no `{keys}`"),
            None => format!("`{keys}` is missing"),
        };
        self.error(path, message, format!("add it, as in `{key}: {example}`"));
    }

    fn each<T>(
        &mut self,
        path: &str,
        texts: &[String],
        parse: impl Fn(&str) -> Parsed<T>,
    ) -> Vec<T> {
        let parsed = texts.iter().enumerate();
        parsed
            .filter_map(|(index, text)| self.value(&format!("{path}.{index}"), parse(text)))
            .collect()
    }
}
