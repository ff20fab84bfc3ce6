//! Versions, flags and feature gates.

use std::collections::BTreeMap;

use crate::base::version::{self, Pins, Versions};
use crate::config::owned;
use crate::config::report::Report;
use crate::config::types::Config;
use crate::model::unit::Unit;
use crate::model::{Args, values};

pub fn pins(config: &Config, report: &mut Report) -> Option<Pins> {
    let kubernetes = report.required(
        "kubernetes.version",
        &config.kubernetes.version,
        "1.34.3",
        values::kubernetes_version,
    );
    let mut pin = |section: &str, text, oldest| {
        report.optional(&format!("{section}.version"), text, |text| values::version(text, oldest))
    };
    Some(Pins {
        etcd: pin("etcd", &config.etcd.version, version::OLDEST_ETCD),
        containerd: pin("containerd", &config.containerd.version, version::OLDEST_CONTAINERD),
        runc: pin("runc", &config.runc.version, version::OLDEST_RUNC),
        cni: pin("cni", &config.cni.version, version::OLDEST_CNI),
        coredns: pin("coredns", &config.coredns.version, version::OLDEST_COREDNS),
        traefik: pin("traefik", &config.traefik.version, version::OLDEST_TRAEFIK),
        kubernetes: kubernetes?,
        defaults: Versions {
            traefik: config.ingress.enabled.then_some(version::TRAEFIK),
            ..version::defaults(kubernetes?)
        },
    })
}

pub fn extra_args(config: &Config, report: &mut Report) -> BTreeMap<Unit, Args> {
    let kubernetes = &config.kubernetes;
    let sections = [
        (Unit::Etcd, &config.etcd.extra_args),
        (Unit::KubeApiserver, &kubernetes.api_server.extra_args),
        (Unit::KubeControllerManager, &kubernetes.controller_manager.extra_args),
        (Unit::KubeScheduler, &kubernetes.scheduler.extra_args),
        (Unit::Kubelet, &kubernetes.kubelet.extra_args),
        (Unit::KubeProxy, &kubernetes.kube_proxy.extra_args),
    ];
    let is_own_config = |unit, flag: &str| {
        let path = kubernetes.scheduler.extra_args.get("config").and_then(|it| it.last());
        (unit, flag) == (Unit::KubeScheduler, "config")
            && config.files.iter().any(|it| it.path.as_ref() == path)
    };
    let mut all = BTreeMap::new();
    for (unit, args) in sections {
        let key = unit.flags_key().unwrap_or_default();
        flags(
            key,
            unit.name(),
            args,
            |flag| owned::flag(unit, flag).filter(|_| !is_own_config(unit, flag)),
            report,
        );
        all.insert(unit, args.clone());
    }
    all
}

/// `owned` says why users may not set a flag of `program`.
pub fn flags(
    key: &str,
    program: &str,
    args: &Args,
    owned: impl Fn(&str) -> Option<&'static str>,
    report: &mut Report,
) {
    for flag in args.keys() {
        let (path, bare) = (format!("{key}.{flag}"), flag.trim_start_matches('-'));
        if bare.is_empty() || !bare.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        {
            report.key_error(
                &path,
                format!("`{flag}` is not a flag's name"),
                "write `name: value`",
            );
        } else if bare != flag {
            report.key_error(
                &path,
                format!("`{flag}` has dashes in front"),
                format!("write `{bare}`"),
            );
        } else if let Some(hint) = owned(flag) {
            report.key_error(&path, format!("Ironkeel owns the flag `{flag}` of {program}"), hint);
        }
    }
}

pub fn feature_gates(config: &Config, report: &mut Report) -> BTreeMap<String, bool> {
    let gates = &config.kubernetes.feature_gates;
    for name in gates.keys().filter(|name| !name.chars().all(|c| c.is_ascii_alphanumeric())) {
        report.key_error(
            &format!("kubernetes.featureGates.{name}"),
            format!("`{name}` is not the name of a feature gate"),
            "write it as in `ImageVolume: true`",
        );
    }
    gates.clone()
}
