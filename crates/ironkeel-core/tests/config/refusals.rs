//! Files that are refused, each at the right place.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn all_errors_come_at_once_with_their_places() {
    let source = "\
# größer 日本 🚢
apiVersion: ironkeel/v1
name: Prod
kubernetes: {version: 1.30}
ssh: {key: schlüssel/鍵, port: ssh}   # é
netwrok: {}
nodes:
  - oops
  - name: cp1
    roles: [controler]
";
    for ending in ["\n", "\r\n", "\r"] {
        let found = config::parse(&source.replace('\n', ending)).diagnostics;
        let found: Vec<_> = found.iter().map(|d| (d.line, d.column, d.hint.as_str())).collect();
        let wanted = [
            (3, 7, "write `prod`"),
            (4, 23, "write three numbers, as in 1.34.3; this Ironkeel installs 1.32 to 1.37"),
            (5, 31, "write a whole number from 1 to 65535"),
            (6, 1, "did you mean `network`?"),
            (
                8,
                5,
                "write it as {key: value}; its keys are name, address, secondAddress, roles, mac, labels, taints, kubelet, maintenance, ssh, disk, profile, bootAddress, link, bmc",
            ),
            (9, 5, "add it, as in `address: 203.0.113.11`"),
            (10, 13, "did you mean `controller`? the choices are controller, etcd, worker"),
        ];
        assert_eq!(found, wanted, "{ending:?}");
    }
}

#[test]
fn bad_yaml_is_refused() {
    refused(&[
        ("§# nothing\n".into(), "the file is empty"),
        ("§hello\n".into(), "the file must be a map"),
        (with("") + "---\n§name: b\n", "a second YAML document"),
        (with("§name: again"), "`name` is given twice"),
        (with("api: {port: §*nowhere}"), "this is not YAML"),
        (with("api: {certSANs: [§*.a.test]}"), "in quotes"),
        (format!("§```yaml\n{FULL}```\n"), "Markdown fence"),
        (
            with("")
                .replace("name: prod", "§name:\u{a0}prod")
                .replace("apiVersion: ironkeel/v1\n", ""),
            "U+00A0",
        ),
        (with("api: &a {certSANs: §*a}"), "inside its own anchor"),
        (with("") + "§\0api: {port: 1}\n", "NUL"),
        (with("api:\n§\u{a0}\u{a0}port: 1"), "U+00A0"),
        (with("ssh: {key: §id\u{200b}}"), "U+200B"),
        (with("ssh: {key: §“id”}"), "typographic quotes"),
        (with("ssh: {user: §!env USER}"), "the tag `!env`"),
        (with("etcd: {extraArgs: {feature-gates: A=true,§B=true}}"), "a comma needs quotes"),
        (with_node("{§name:w1, address: 203.0.113.21, roles: worker}"), "a space after the colon"),
        (with_node("{<<: §base, name: w1}"), "merges only maps"),
        (with("ssh:\n  key: |\n    é日本\n  user: \"é日本\"\n  port: §x"), "whole number"),
    ]);
    assert_eq!(
        config::parse(&with("api:\n\tport: 1")).diagnostics[0].hint,
        "indent with spaces, not tabs"
    );
}

#[test]
fn a_pool_holds_only_free_addresses_of_the_clusters_families() {
    let pool =
        |text: &str| with(&format!("loadBalancer: {{addresses: [203.0.113.60, §'{text}']}}"));
    refused(&[
        (pool("web.test"), "not an address, a range or a CIDR"),
        (pool("203.0.113.50-59"), "not an address, a range or a CIDR"),
        (pool("203.0.113.59-203.0.113.50"), "does not go up"),
        (pool("203.0.113.50-2001:db8::1"), "does not go up"),
        (pool("203.0.113.50/28"), "write 203.0.113.48/28"),
        (pool("203.0.113.255"), "no usable address"),
        (pool("127.0.0.1"), "cannot reach"),
        (pool("203.0.113.0/24"), "contains cp1 at 203.0.113.11"),
        (pool("10.96.0.0/12"), "overlaps the cluster's own CIDR 10.96.0.0/16"),
        (pool("2001:db8::50"), "takes dual stack"),
    ]);
}

#[test]
fn template_marks_are_refused() {
    refused(&[
        (with("api:\n  vip: §{{ vip }}"), "template mark"),
        (with("api:\n  vip: §\"{{ vip }}\""), "template mark"),
        (with("etcd:\n  extraArgs:\n    a: §x-{{ .y }}"), "template mark"),
        (with("api:\n  vip: §{{ net }}.10"), "template mark"),
        (with_node("§{{ node }}"), "template mark"),
        (with_node("{name: w1, address: 203.0.113.21, roles: §{{ roles }}}"), "template mark"),
    ]);
}

#[test]
fn aliases_cannot_exhaust_memory_or_the_stack() {
    let chain = |count, wrap: fn(String) -> String| {
        let link = |n: usize| format!("      a{}: &a{} {}\n", n + 1, n + 1, wrap(format!("*a{n}")));
        with(&format!(
            "  kubelet:\n    config:\n      a0: &a0 x\n{}",
            (0..count).map(link).collect::<String>()
        ))
    };
    let wide = chain(20, |alias| format!("[{}]", vec![alias; 9].join(", ")));
    let deep = chain(300, |alias| format!("{}{alias}{}", "[".repeat(20), "]".repeat(20)));
    let long =
        with(&format!("api: {{certSANs: [&s {}{}]}}", "a".repeat(100_000), ", *s".repeat(200)));
    let flat = format!("[{}]", "1,".repeat(200_000));
    for source in [wide, deep, long, flat] {
        assert!(config::parse(&source).diagnostics[0].message.contains("holds too many values"));
    }
}

#[test]
fn bad_settings_are_refused() {
    refused(&[
        (with("").replace("1.34.3", "§1.30"), "`1.30` is not a full version"),
        (with("").replace("1.34.3", "§1.31.9"), "installs 1.32 to 1.37"),
        (with("").replace("ironkeel/v1", "§v1"), "it reads `ironkeel/v1`"),
        (with("").replace("kubernetes:", "§kuberentes:"), "did you mean `kubernetes`?"),
        (
            with("").replace("kubernetes:\n  version: 1.34.3", "§kubernetes:"),
            "`kubernetes.version` is missing",
        ),
        (with("etcd: {version: §3.6}"), "as in 3.6.0"),
        (with("containerd: {version: §1.6.0}"), "too old"),
        (with("§gadgets: {}"), "the keys here are apiVersion, include, name,"),
        (with("api: {§cert_sans: a}"), "did you mean `certSANs`?"),
        (with("api: {port: §2379}"), "belongs to etcd"),
        (with("api: {port: §65536}"), "from 1 to 65535"),
        (with("api: {endpoint: §http://k8s.test}"), "only https"),
        (with("api: {endpoint: §k8s.test:0}"), "not an endpoint"),
        (with("api: {certSANs: [a.test, ~, §b.test:443]}"), "leave out any scheme"),
        (with("pki: {leafLifetime: §1y}"), "one of s, m, h, d"),
        (with("pki: {leafLifetime: §59s}"), "1m to 3650d"),
        (with("artifacts: {mirror: §https://a:b@m.test}"), "holds credentials"),
        (
            with("ssh: {sudoPassword: §hunter2}"),
            "`ssh.sudoPassword` must be a map; secrets are never inline",
        ),
        (with("ssh: {§sudoPassword: {file: a, env: B}}"), "both `file` and `env`"),
        (with("ssh: {user: §-oUser=x}"), "no options"),
        (with("ssh: {key: §''}"), "empty"),
        (with("ssh: {host: §gate.test:2222}"), "`port: 2222`"),
        (with("etcd: {extraArgs: {§--log-level: warn}}"), "write `log-level`"),
        (with("etcd: {extraArgs: {a: §\"x\\ny\"}}"), "line break"),
        (with("etcd: {extraArgs: {§data-dir: /x}}"), "owns the flag `data-dir` of etcd"),
        (with("  apiServer: {extraArgs: {§secure_port: 1}}"), "set `api.port`"),
        (with("  kubelet: {config: {§MaxPods: 5}}"), "did you mean `maxPods`?"),
        (with("  kubelet: {config: {§frobnicate: 5}}"), "has no `frobnicate`"),
        (with("  kubelet: {config: {§tlsCurvePreferences: [23]}}"), "came with Kubernetes 1.36"),
        (
            with("  kubelet: {config: {evictionHard: {§memory.availible: 1Gi}}}"),
            "`memory.available`?",
        ),
        (
            with("  kubelet: {config: {logging: {options: {json: {§splitSteam: true}}}}}"),
            "`splitStream`?",
        ),
        (with("  kubelet: {config: {reservedMemory: [{§numaNodes: 0}]}}"), "`numaNode`?"),
        (with("  kubelet: {extraArgs: {eviction-hard: §memory.available=1Gi}}"), "KEY<VALUE"),
        (with("files: [{path: §/etc, source: a}]"), "is a directory"),
        (with("files: [{path: §/usr/local/bin, source: a}]"), "is a directory"),
        (with("files: [{path: §/etc/site/, source: a}]"), "is a directory"),
        (with("dataFolders: {etcd: §/var/lib}"), "is a directory"),
        (with("files: [{path: /etc/a, source: §https://f.test/a}]"), "this is a URL"),
        (with("addons: [{name: a, chart: §https://c.test/a.tgz}]"), "this is a URL"),
        (with("reboots: {automatic: true, hold: §false}"), "remove `hold`"),
        (with("  kubelet: {config: {§clusterDomain: x}}"), "the `network` section"),
    ]);
}

#[test]
fn bad_ranges_are_refused() {
    let network = |keys| with(&format!("network: {{{keys}}}"));
    refused(&[
        (network("serviceSubnet: §10.96.10.10/20"), "did you mean 10.96.0.0/20?"),
        (
            network("podSubnet: §10.96.0.0/12"),
            "10.96.0.0/12 overlaps `network.serviceSubnet` 10.96.0.0/16",
        ),
        (network("podSubnet: §203.0.113.0/24"), "contains cp1 at 203.0.113.11"),
        (network("podSubnet: §010.244.0.0/16"), "not a CIDR"),
        (network("podSubnet: §127.0.0.0/16"), "reserved"),
        (network("§podSubnet: [10.1.0.0/16, 2001:db8::/56]"), "dual stack needs two CIDRs"),
        (network("podSubnet: §2001:db8::/56"), "has no IPv4 CIDR"),
        (network("§podSubnet: [10.1.0.0/16, 10.2.0.0/16]"), "2 IPv4 CIDRs"),
        (network("serviceSubnet: §10.96.0.0/28"), "/12 to /27"),
        (network("podSubnet: §10.1.0.0/25"), "larger than all of"),
        (network("podSubnet: 10.1.0.0/25, nodePrefix: §/26"), "from 8 to 28"),
        (
            network("§podSubnets: 10.1.0.0/16, serviceSubnet: 10.244.0.0/16"),
            "did you mean `podSubnet`?",
        ),
        (
            with_worker("") + "network: {podSubnet: §10.1.0.0/24}\n",
            "room for 1 node at /24 each, and there are 2",
        ),
        (with("api: {vip: §203.0.113.11}"), "the address of cp1"),
        (with("api: {vip: §10.96.0.5}"), "contains the VIP"),
    ]);
}

#[test]
fn bad_nodes_are_refused() {
    let node =
        |name, address| with_node(&format!("{{name: {name}, address: {address}, roles: worker}}"));
    refused(&[
        (node("§Web_1", "203.0.113.21"), "write `web-1`"),
        (node("§cp1", "203.0.113.21"), "two nodes are named `cp1`"),
        (node("w1", "§203.0.113.11"), "cp1 and w1 both have"),
        (node("w1", "§203.0.113.21/24"), "write 203.0.113.21"),
        (node("w1", "§203.0.113.021"), "without leading zeros"),
        (node("w1", "§w1.test"), "`ssh.host`"),
        (node("w1", "§127.0.0.1"), "cannot reach"),
        (with_node("§{name: w1, address: 203.0.113.21}"), "this node has no `roles`"),
        (with_node("{name: w1, §adress: 203.0.113.21, roles: worker}"), "did you mean `address`?"),
        (
            with_node("name: w1\n    address: 203.0.113.21\n    roles: §etcd, controller"),
            "[etcd, controller]",
        ),
        (
            with_node("{name: e, address: 203.0.113.21, §roles: [etcd, etcd], labels: {a: b}}"),
            "only etcd",
        ),
        (
            with_node(
                "{name: e, address: 203.0.113.21, roles: [etcd, §controler], labels: {a: b}}",
            ),
            "did you mean",
        ),
        (
            with_node("{name: e, address: 203.0.113.21, §roles: [etcd, worker]}"),
            "must not hold etcd's keys",
        ),
        (with_roles(&["etcd, worker, §master"]), "the choices are"),
        (with_roles(&["worker"]).replace("nodes", "§nodes"), "no node is a control plane node"),
        (with_worker("").replace(NODE, "§cp1"), "must be a map"),
        (format!("{HEAD}§nodes: []\n"), "`nodes` is missing"),
        (with_worker("") + "ssh: {host: §gate}\n", "every node to one host"),
        (with_worker("labels: {a: §b c}"), "not a valid value"),
        (with_worker("labels: {§kubernetes.io/os: x}"), "the kubelet sets"),
        (with_worker("taints: §a=b"), "not a taint"),
        (with_worker("taints: [§{key: a, effect: NoSchedule}]"), "key=value:Effect"),
        (with_worker("§taints: [a=1:NoSchedule, a=2:NoSchedule]"), "same key and effect"),
        (
            with_worker("labels: &l {a: §b c}")
                + "  - {name: w2, address: 203.0.113.22, roles: worker, labels: *l}\n",
            "not a valid value",
        ),
    ]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn mangled_input_gives_a_cluster_or_an_error_that_can_be_shown(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..12_usize, prop::sample::select(vec![
            "", "\n", "\r", "\t", " ", ": ", "- ", "? ", ",", "[", "]", "{", "}", "{{", "\"", "'", "\\", "#", "&a ",
            "*a ", "<<: ", "!", "!!", "|\n", ">", "\n---\n", "%", "~", ".", "/0", "99999999999", "é", "🚢", "\u{85}",
        ])), 1..5),
    ) {
        let mut chars: Vec<char> = FULL.chars().collect();
        for (place, length, text) in edits {
            let start = place.index(chars.len());
            chars.splice(start..chars.len().min(start + length), text.chars());
        }
        let source = String::from_iter(chars);
        let parsed = config::parse(&source);
        let has_error = parsed.diagnostics.iter().any(|found| found.severity == Severity::Error);
        prop_assert_eq!(parsed.cluster.is_none(), has_error);
        for found in parsed.diagnostics {
            prop_assert!(source.get(found.span.clone()).is_some() && !found.hint.is_empty(), "{found:?}");
        }
    }
}

#[test]
fn backups_and_own_keys_that_cannot_work_are_refused() {
    let backup =
        |keys: &str| with(&format!("backup: {{recipients: [age1{}], {keys}}}", "q".repeat(58)));
    let login = "accessKey: {env: A}, secretKey: {env: B}";
    refused(&[
        (backup("§keep: 3"), "nowhere to go"),
        (backup("folder: /srv, every: §10s"), "use 1m to 30d"),
        (backup("folder: /srv, keep: §0"), "from 1"),
        (backup("folder: §backups"), "write a full path"),
        (backup("folder: §/var/lib/etcd/backups"), "goes with a `reset`"),
        (
            backup(&format!("s3: {{endpoint: 'https://s3.test', bucket: §a/b, {login}}}")),
            "cannot be used",
        ),
        (with("backup: {recipients: [§AGE-SECRET-KEY-1ABC]}"), "this is a private key"),
        (with("api: {§certificate: {cert: a, key: {file: b}}}"), "needs a public name"),
    ]);
}

#[test]
fn bad_site_settings_are_refused() {
    refused(&[
        (with("addons: [{name: a, manifests: a.yaml, §values: v.yaml}]"), "does not go with"),
        (with("addons: [{name: a, manifests: a.yaml}, {name: §a, chart: c}]"), "two add-ons"),
        (
            with("addons: [{name: a, chart: c, repo: https://r.test, version: §^1}]"),
            "exact version",
        ),
        (with("oidc: {issuer: §http://id.test, clientId: k}"), "is not https"),
        (with("proxy: {http: http://p.test:3128, noProxy: [§a.test:80]}"), "with no port"),
        (with("registries: [{host: r.test}, {host: §r.test}]"), "two entries"),
        (with("files: [{path: §/etc/kubernetes/admin.conf, source: a}]"), "is Ironkeel's"),
        (with("files: [{path: /etc/motd, source: a, mode: §'0999'}]"), "is not a mode"),
        (with("units: [{source: §kubelet.service}]"), "is Ironkeel's"),
        (with("dataFolders: {etcd: /srv/a, kubelet: §/srv/a/b}"), "another program's data"),
        (with("  kubeProxy: {enabled: §false}"), "no Services without kube-proxy"),
        (with_worker("secondAddress: §2001:db8::21"), "needs dual stack"),
    ]);
}
