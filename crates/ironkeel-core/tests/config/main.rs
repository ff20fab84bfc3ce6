//! `cluster.yaml` as people write it, and its reference page.

mod edit;
mod include;
mod kubeadm;
mod reference;
mod refusals;
mod workloads;

use ironkeel_core::base::version::v;
use ironkeel_core::config::{self, Diagnostic};
use ironkeel_core::finding::Severity;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Backend, Cluster, Mirror, Role, SecretSource};
use serde_json::{Value, json};

const HEAD: &str = "apiVersion: ironkeel/v1\nname: prod\nkubernetes:\n  version: 1.34.3\n";
const NODE: &str = "{name: cp1, address: 203.0.113.11, roles: [controller, worker]}";

const FULL: &str = "\
apiVersion: ironkeel/v1
name: prod
kubernetes:
  version: 1.34.3
  apiServer: {extraArgs: {event-ttl: 2h}}   # and the other components
api:
  vip: 203.0.113.10
  endpoint: k8s.example.test
  port: 6443
  certSANs: [api.example.test]
network:
  podSubnet: 10.244.0.0/16
  serviceSubnet: 10.96.0.0/16
  nodePrefix: 24
  dnsDomain: cluster.local
  backend: vxlan
pki: {leafLifetime: 365d}
ssh: {user: core}
nodes:
  - {name: cp1, address: 203.0.113.11, roles: [controller]}
  - {name: w1, address: 203.0.113.21, roles: [worker], labels: {rack: a}}
";

/// A cluster of one node, with more lines. Indented ones fall under `kubernetes`.
fn with(lines: &str) -> String {
    format!("{HEAD}{lines}\nnodes: [{NODE}]\n")
}

/// That cluster, with a second node.
fn with_node(keys: &str) -> String {
    format!("{HEAD}nodes:\n  - {NODE}\n  - {keys}\n")
}

fn with_worker(keys: &str) -> String {
    with_node(&format!("{{name: w1, address: 203.0.113.21, roles: worker, {keys}}}"))
}

fn with_roles(roles: &[&str]) -> String {
    let node =
        |(n, roles)| format!("  - {{name: n{n}, address: 203.0.113.{n}, roles: [{roles}]}}\n");
    format!("{HEAD}nodes:\n{}", (1..).zip(roles).map(node).collect::<String>())
}

#[track_caller]
fn valid(source: &str) -> Cluster {
    let parsed = config::parse(source);
    assert_eq!(parsed.diagnostics, [], "in:\n{source}");
    parsed.cluster.expect("no error, so a cluster")
}

#[track_caller]
fn only_warning(source: &str) -> Diagnostic {
    let mut parsed = config::parse(source);
    assert!(parsed.cluster.is_some() && parsed.diagnostics.len() == 1, "{:#?}", parsed.diagnostics);
    parsed.diagnostics.remove(0)
}

/// Each case has exactly one diagnostic: an error at the `§`, whose `message; hint` holds the text.
#[track_caller]
fn refused(cases: &[(String, &str)]) {
    let mut wrong = Vec::new();
    for (marked, text) in cases {
        let (before, after) = marked.split_once('§').expect("a mark");
        let line = before.split('\n').count();
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let parsed = config::parse(&format!("{before}{after}"));
        let right = matches!(&parsed.diagnostics[..], [found]
            if (found.line, found.column, found.span.start) == (line, column, before.len())
                && format!("{}; {}", found.message, found.hint).contains(text));
        if !right || parsed.cluster.is_some() {
            wrong.push(format!(
                "{marked}wanted {line}:{column} {text}\ngot {:?}",
                parsed.diagnostics
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
fn the_full_example_is_read() {
    let cluster = valid(FULL);
    assert_eq!((cluster.name.as_str(), cluster.pins.kubernetes), ("prod", v(1, 34, 3)));
    assert_eq!(cluster.extra_args[&Unit::KubeApiserver]["event-ttl"], ["2h"]);
    assert_eq!(cluster.api.vip, "203.0.113.10".parse().ok());
    assert_eq!(cluster.api.sans.first().unwrap().to_string(), "api.example.test");
    let [cp1, w1] = &cluster.nodes[..] else { panic!("two nodes") };
    assert_eq!(cluster.api_url(cp1), "https://k8s.example.test:6443");
    assert_eq!(cp1.roles, [Role::Controller, Role::Etcd].into());
    assert_eq!((w1.ssh.host.as_str(), w1.ssh.user.as_deref()), ("203.0.113.21", Some("core")));
    assert_eq!(w1.labels["rack"], "a");
}

#[test]
fn defaults_are_the_full_examples_values() {
    let (least, full) = (valid(&with("")), valid(FULL));
    assert_eq!(least.network, full.network);
    assert_eq!((least.api.port, least.leaf_lifetime_seconds), (6443, 365 * 86_400));
    assert_eq!(least.api_url(&least.nodes[0]), "https://203.0.113.11:6443");
}

#[test]
fn spelling_does_not_change_the_cluster() {
    let (head, nodes) = FULL.split_once("nodes:\n").unwrap();
    let reversed: Vec<_> = nodes.lines().rev().collect();
    for source in [
        FULL.replace('\n', "\r\n"),
        FULL.replace('\n', "\r"),
        FULL.replace('\n', "  \n\n"),
        FULL.trim_end().to_owned(),
        format!("%YAML 1.2\n---\n{FULL}...\n"),
        format!("---\n# größer 日本\n{FULL}---\n"),
        format!("nodes:\n{}\n{head}", reversed.join("\n")),
        FULL.replace("1.34.3", "'v1.34.3'").replace("6443", "\"6443\""),
        FULL.replace("[api.example.test]", "API.example.test").replace("[worker]", "worker"),
        FULL.replace("10.244.0.0/16", "[10.244.0.0/16]").replace("2h", "[2h]"),
        FULL.replace("name: prod", "name: >\n  prod").replace("rack: a", "rack: !!str a"),
    ] {
        assert_eq!(valid(&source), valid(FULL), "{source}");
    }
    let as_json: Value = serde_saphyr::from_str(FULL).unwrap();
    assert_eq!(valid(&as_json.to_string()), valid(FULL));
    assert_eq!(valid(&format!("{as_json:#}").replace("  ", "\t")), valid(FULL));
}

#[test]
fn null_is_absent() {
    for null in ["", "~", "null", "NULL"] {
        let lines = "  apiServer: _\napi:\n  port: _\n  certSANs:\n    - _\nnetwork:\n  podSubnet: _\n  backend: _\nssh: _";
        assert_eq!(valid(&with(&lines.replace('_', null))), valid(&with("")));
    }
    assert_eq!(valid(&with("network: {backend: none}")).network.backend, Backend::None);
    assert_eq!(valid(&with("ssh: {user: 'null'}")).nodes[0].ssh.user.as_deref(), Some("null"));
    assert!(valid(&with_worker("labels: {a: null, b: ~}")).nodes[1].labels.is_empty());
}

#[test]
fn a_label_or_flag_left_blank_is_pointed_out() {
    for source in [with_worker("labels: {gpu: }"), with("etcd:\n  extraArgs:\n    gpu:")] {
        assert_eq!(only_warning(&source).message, "`gpu` has no value, so it is left out");
    }
    assert_eq!(valid(&with_worker("labels: {gpu: ''}")).nodes[1].labels["gpu"], "");
}

#[test]
fn scalars_keep_their_text() {
    for text in ["1.30", "007", "no", "0x1F", "1e3", "2024-01-02", "True"] {
        assert_eq!(
            valid(&with_worker(&format!("labels: {{a: {text}}}"))).nodes[1].labels["a"],
            text
        );
        let cluster = valid(&with(&format!("etcd: {{extraArgs: {{a: [{text}, x]}}}}")));
        assert_eq!(cluster.extra_args[&Unit::Etcd]["a"], [text, "x"]);
    }
}

#[test]
fn the_kubelets_fields_get_the_types_that_it_wants() {
    let fields = "maxPods: 50, runOnce: no, failSwapOn: True, providerID: '5', cgroupRoot: !!str 5, tlsCipherSuites: [0.5, 1m], systemReserved: {cpu: 1}";
    assert_eq!(
        Value::from(valid(&with(&format!("  kubelet: {{config: {{{fields}}}}}"))).kubelet_config),
        json!({"maxPods": 50, "runOnce": false, "failSwapOn": true, "providerID": "5", "cgroupRoot": "5", "tlsCipherSuites": [0.5, "1m"], "systemReserved": {"cpu": "1"}})
    );
}

#[test]
fn own_keys_beat_merged_ones_and_the_first_merged_beats_the_second() {
    let cluster = valid(&format!(
        "{HEAD}nodes:
  - &a {{name: a, address: 203.0.113.1, roles: [controller], labels: &rack {{rack: r1}}}}
  - &b {{name: b, address: 203.0.113.2, roles: [worker], labels: *rack, taints: x:NoExecute}}
  - {{name: c, <<: [*b, *a], address: 203.0.113.3, taints: null}}
"
    ));
    let c = cluster.node("c").unwrap();
    assert_eq!((&c.roles, c.labels["rack"].as_str()), (&[Role::Worker].into(), "r1"));
    assert_eq!((cluster.nodes[1].taints.len(), c.taints.len()), (1, 0));
}

#[test]
fn a_nodes_ssh_overrides_key_by_key() {
    let shared = "ssh: {user: core, port: 2222, jump: ops@gate.test:22, sudoPassword: {env: PW}}\n";
    let cluster = valid(&(with_worker("ssh: {host: '2001:db8::1', user: ops, jump: []}") + shared));
    let (cp1, w1) = (&cluster.nodes[0].ssh, &cluster.nodes[1].ssh);
    assert_eq!(cp1.jump, ["ops@gate.test:22"]);
    assert_eq!(
        (w1.host.as_str(), w1.user.as_deref(), w1.port),
        ("2001:db8::1", Some("ops"), Some(2222))
    );
    assert_eq!((w1.jump.len(), &w1.sudo_password), (0, &Some(SecretSource::Env("PW".into()))));
}

#[test]
fn endpoints_and_mirrors_take_their_usual_forms() {
    for (text, url) in [
        ("K8s.test", "https://k8s.test:7443"),
        ("k8s.test:8443", "https://k8s.test:8443"),
        ("https://k8s.test/", "https://k8s.test:443"),
        ("https://203.0.113.9:8443", "https://203.0.113.9:8443"),
    ] {
        let cluster = valid(&with(&format!("api: {{port: 7443, endpoint: {text}}}")));
        assert_eq!(cluster.api_url(&cluster.nodes[0]), url);
    }
    for (text, mirror) in [
        ("http://m.test/k/", Mirror::Url("http://m.test/k".into())),
        ("file:///srv/m", Mirror::Folder("/srv/m".into())),
        ("../my mirror", Mirror::Folder("../my mirror".into())),
    ] {
        assert_eq!(valid(&with(&format!("artifacts: {{mirror: {text}}}"))).mirror, Some(mirror));
    }
}

#[test]
fn every_shape_gets_its_etcd_members() {
    let (c, w, e) = ("controller", "worker", "etcd");
    let shapes: [(&[&str], &str); 6] = [
        (&["controller, worker"], "n1"),
        (&[c, w, w], "n1"),
        (&[c, c, c, w], "n1n2n3"),
        (&[c, c, c, c, c, w], "n1n2n3n4n5"),
        (&[c, c, e, e, e, w], "n3n4n5"),
        (&["controller, etcd, worker", c, e, e], "n1n3n4"),
    ];
    for (roles, members) in shapes {
        let cluster = valid(&with_roles(roles));
        assert_eq!(
            cluster.with_role(Role::Etcd).map(|node| &*node.name).collect::<String>(),
            members
        );
    }
    let even = only_warning(&with_roles(&[c, c, w]));
    assert_eq!(even.message, "2 etcd members survive 0 failures, no more than 1 would");
    assert_eq!(only_warning(&with_roles(&[c, e, e, e, e, w])).hint, "use 3 or 5");
    assert!(only_warning(&with_roles(&[c, c, c, e, w])).message.starts_with("etcd has one member"));
    assert!(only_warning(&with_roles(&[c])).message.contains("no node is a worker"));
}

#[test]
fn reboots_are_off_unless_asked_for_and_their_window_is_checked() {
    let window = |keys: &str| with(&format!("reboots: {{automatic: true, window: {keys}}}"));
    assert_eq!(valid(&with("reboots: {allowDowntime: true}")).reboots, None);
    assert_eq!(valid(&window("null")).reboots.unwrap().window, None);
    let read = valid(&window("{start: 23:30, length: 3h}")).reboots.unwrap().window.unwrap();
    assert_eq!((read.days.len(), read.start_seconds, read.length_seconds), (7, 84_600, 10_800));
    refused(&[
        (window("{start: §24:00, length: 3h}"), "00:00 to 23:59"),
        (window("{start: §2am, length: 3h}"), "not a time of day"),
        (window("{start: 02:00, length: §8d}"), "1m to 7d"),
        (window("{days: [§saturday], start: 02:00, length: 3h}"), "fri, sat, sun"),
        (window("{§days: [], start: 02:00, length: 3h}"), "never opens"),
        (window("§nightly"), "must be a map"),
    ]);
    assert!(config::parse(&window("{days: sat}")).cluster.is_none());
    let apart = with_roles(&["controller, worker", "etcd"]) + "reboots: {automatic: true}\n";
    assert!(only_warning(&apart).message.ends_with("no unattended reboots: n2"));
}
