//! Volumes, the ingress, DNS, runtimes and add-ons' values.

use ironkeel_core::model::addons::{AddonSource, Values};
use ironkeel_core::observed::kube;
use ironkeel_core::render::objects::{self, Found, dns, ingress};

use super::*;

fn parsed(source: &str) -> Cluster {
    let parsed = config::parse(source);
    parsed.cluster.unwrap_or_else(|| panic!("{:#?}", parsed.diagnostics))
}

#[test]
fn what_could_not_work_is_refused() {
    refused(&[
        (with("storage: {local: {enabled: true, folder: §/var/lib/kubelet/v}}"), "is Ironkeel's"),
        (with("storage: {local: {enabled: true, folder: §/tmp/v}}"), "is emptied"),
        (with("storage: {local: {enabled: true, folder: §/mnt}}"), "the system's directories"),
        (with("ingress: {enabled: true, address: §203.0.113.200}"), "with host ports"),
        (with("ingress: {enabled: true, replicas: §2}"), "only 1 of the nodes"),
        (
            with("ingress: {enabled: true, extraArgs: {§entryPoints.web.address: ':81'}}"),
            "Ironkeel owns",
        ),
        (with("dns: {hosts: {§'*.a.test': 192.0.2.1}}"), "no wildcards"),
        (with("dns: {hosts: {a.test: §b.test}}"), "not an IP address"),
        (with("dns: {plugins: §'} other:53 {'}"), "do not match"),
        (with("containerd: {runtimes: [{name: §runc, binary: /a}]}"), "already"),
        (
            with("addons: [{name: a, url: §'http://a.test/a.yaml', sha256: DIGEST}]")
                .replace("DIGEST", &"a".repeat(64)),
            "not https",
        ),
        (with("addons: [{name: a, chart: c, secretValues: {a.b: §hunter2}}]"), "must be a map"),
    ]);
}

#[test]
fn inline_values_keep_their_types_and_nulls() {
    let cluster = parsed(&with(
        "addons: [{name: a, chart: c, values: [f.yaml, {a: {b: null, c: 010, d: '2'}}], secretValues: {'x.y\\.z': {env: E}}}]",
    ));
    let AddonSource::Chart { values, secrets, .. } = &cluster.addons[0].source else { panic!() };
    assert_eq!(
        values[..],
        [
            Values::File("f.yaml".to_owned()),
            Values::Inline(json!({"a": {"b": null, "c": 8, "d": "2"}}))
        ]
    );
    assert_eq!(secrets[0].0, ["x", "y.z"]);
}

#[test]
fn replicas_follow_the_cluster() {
    let replicas = |lines: &str, workers: usize, path: &str, dns_replicas| {
        let roles = [vec!["controller"], vec!["worker"; workers]].concat();
        let cluster = parsed(&(with_roles(&roles) + lines));
        let all = objects::all(
            &cluster,
            &cluster.pins.resolve(None),
            Found { dns_replicas, ..Found::default() },
        );
        all.iter().find(|it| kube::path(it) == path).unwrap()["spec"]["replicas"].clone()
    };
    assert_eq!(
        [0, 1, 31, 32, 99].map(|it| replicas("", it, dns::DEPLOYMENT, None)),
        [1, 2, 2, 3, 7]
    );
    assert_eq!([0, 5, 50].map(|it| replicas("", 9, dns::DEPLOYMENT, Some(it))), [2, 5, 10]);
    assert_eq!(replicas("dns: {replicas: 3}", 9, dns::DEPLOYMENT, Some(5)), 3);
    let (on, pool) = ("ingress: {enabled: true}\n", "loadBalancer: {addresses: [203.0.113.200]}");
    assert_eq!([0, 1, 2, 5].map(|it| replicas(on, it, ingress::DEPLOYMENT, None)), [1, 2, 2, 5]);
    assert_eq!(
        [0, 1, 5].map(|it| replicas(&format!("{on}{pool}"), it, ingress::DEPLOYMENT, None)),
        [1, 2, 2]
    );
}
