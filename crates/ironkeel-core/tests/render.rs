//! What holds for every rendered node whatever its flags, and the page that lists what is placed.

use std::collections::BTreeSet;

use ironkeel_core::config::{self, owned};
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Node, Role};
use ironkeel_core::observed::Facts;
use ironkeel_core::render::spec::{Content, Image, NodeSpec};
use ironkeel_core::render::{self, Configs, Join, Shared};
use ironkeel_core::services::{BalancerSettings, NodeSettings};
use serde_json::{Value, json};

const PAGE: &str = include_str!("../../../docs/nodes.md");

/// `settings` are pairs of a dotted key and its value.
fn source(settings: &[(&str, Value)]) -> String {
    let mut file = json!({
        "apiVersion": "ironkeel/v1",
        "name": "prod",
        "kubernetes": {"version": "1.34.3"},
        "api": {"vip": "203.0.113.10"},
        "nodes": [
            {"name": "cp1", "address": "203.0.113.11", "roles": "controller"},
            {"name": "w1", "address": "203.0.113.21", "roles": "worker"},
        ],
    });
    for (key, value) in settings {
        *key.split('.').fold(&mut file, |file, key| &mut file[key]) = value.clone();
    }
    format!("{file:#}")
}

fn specs(settings: &[(&str, Value)]) -> Vec<(BTreeSet<Role>, NodeSpec)> {
    let parsed = config::parse(&source(settings));
    let cluster = parsed.cluster.unwrap_or_else(|| panic!("{:#?}", parsed.diagnostics));
    let etcd_servers = Vec::from_iter(cluster.with_role(Role::Etcd).map(|node| node.address));
    let controllers = cluster.with_role(Role::Controller);
    let controllers = &Vec::from_iter(controllers.map(|node| node.address));
    let shared = Shared {
        controllers,
        cluster: &cluster,
        versions: cluster.pins.resolve(None),
        keyring: None,
        images: &[],
        etcd_servers: &etcd_servers,
    };
    let mut configs = Configs::default();
    let spec = |node: &Node| {
        let facts = Facts {
            agent: format!("{}/0123/ironkeel", layout::AGENTS),
            has_nft: true,
            can_lower_oom_scores: node.name == "privileged",
            has_selinux: node.name == "labelled",
            resolver_file: (node.name == "resolving").then(|| "/etc/resolv.conf".to_owned()),
            ..Facts::default()
        };
        let spec = render::node_with(shared, node, &facts, &Join::Never, &mut configs);
        assert_eq!(spec, render::node(shared, node, &facts, &Join::Never));
        (node.roles.clone(), spec)
    };
    cluster.nodes.iter().map(spec).collect()
}

/// A change here restarts units on every cluster, so it must show in review. To accept one, run
/// the test with `INSTA_UPDATE=always`.
#[test]
fn every_file_of_a_node_is_as_reviewed_for_each_minor() {
    for minor in ironkeel_core::base::version::KUBERNETES_MINORS {
        let specs = specs(&[("kubernetes.version", json!(format!("1.{minor}.0")))]);
        // A controller runs every unit.
        let (_, spec) = specs.iter().find(|(roles, _)| roles.contains(&Role::Controller)).unwrap();
        let show = |file: &render::spec::File| {
            let text = file.shown().unwrap_or_else(|| "(secret)\n".to_owned());
            format!("==> {} {} {:o}\n{text}\n", file.path, file.owner, file.mode)
        };
        let files: String = spec.all_files().map(show).collect();
        insta::assert_snapshot!(format!("kubernetes-1.{minor}"), files);
    }
}

#[test]
fn only_nodes_that_are_alike_share_a_config() {
    let nodes = json!([
        {"name": "cp1", "address": "203.0.113.11", "roles": "controller"},
        {"name": "plain1", "address": "203.0.113.21", "roles": "worker"},
        {"name": "plain2", "address": "203.0.113.22", "roles": "worker"},
        {"name": "privileged", "address": "203.0.113.23", "roles": "worker"},
        {"name": "resolving", "address": "203.0.113.24", "roles": "worker"},
        {"name": "small", "address": "203.0.113.25", "roles": "worker", "kubelet": {"maxPods": 20}},
        {"name": "tiny", "address": "203.0.113.26", "roles": "worker", "kubelet": {"maxPods": 10}},
    ]);
    let specs = specs(&[("nodes", nodes)]);
    let kinds = |path| BTreeSet::from_iter(specs.iter().map(|(_, spec)| text(spec, path))).len();
    assert_eq!((kinds(layout::KUBELET_CONFIG), kinds(layout::CONTAINERD_CONFIG)), (5, 2));
}

#[test]
fn under_selinux_env_starts_each_program() {
    let alone = |name| {
        let node =
            json!({"name": name, "address": "203.0.113.11", "roles": ["controller", "worker"]});
        controller(&[("nodes", json!([node]))])
    };
    let (plain, labelled) = (alone("plain"), alone("labelled"));
    for unit in Unit::ALL {
        assert_eq!(command(&labelled, unit)[..2], ["/usr/bin/env", &command(&plain, unit)[0]]);
    }
}

fn controller(settings: &[(&str, Value)]) -> NodeSpec {
    specs(settings).remove(0).1
}

/// Nodes of every role, under each setting that changes which files there are.
fn every_kind() -> Vec<(BTreeSet<Role>, NodeSpec)> {
    let separate_etcd = json!([
        {"name": "cp1", "address": "203.0.113.11", "roles": ["controller", "worker"]},
        {"name": "e1", "address": "203.0.113.31", "roles": "etcd"},
        {"name": "w1", "address": "203.0.113.21", "roles": "worker"},
    ]);
    let settings = [
        ("nodes", separate_etcd),
        ("api.vip", Value::Null),
        ("network.backend", json!("none")),
        ("kubernetes.version", json!("1.32.3")),
        ("containerd.version", json!("1.7.24")),
    ];
    settings.into_iter().flat_map(|setting| specs(&[setting])).collect()
}

fn text(spec: &NodeSpec, path: &str) -> String {
    spec.all_files().find(|file| file.path == path).and_then(|file| file.shown()).expect(path)
}

/// The unit's command line, split and unescaped as systemd does it.
fn command(spec: &NodeSpec, unit: Unit) -> Vec<String> {
    let joined = text(spec, &unit.path()).replace("\\\n", " ");
    let line = joined.lines().find_map(|line| line.strip_prefix("ExecStart=")).expect("a command");
    let (mut words, mut word, mut quoted) = (Vec::new(), String::new(), false);
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            '\'' if !quoted => panic!("an open quote in {line}"),
            ' ' if !quoted => words.push(std::mem::take(&mut word)),
            '\\' => word.extend(chars.next()),
            '%' | '$' => {
                assert_eq!(chars.next(), Some(c), "systemd would expand a part of {line}");
                word.push(c);
            }
            c => word.push(c),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).collect()
}

fn values(spec: &NodeSpec, unit: Unit, flag: &str) -> Vec<String> {
    let start = format!("--{flag}=");
    command(spec, unit)
        .iter()
        .filter_map(|word| word.strip_prefix(&start))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_path_is_one_that_the_layout_lists() {
    let links = [
        (layout::BIN, layout::TOOLS),
        (layout::CNI_BIN, layout::CNI_PLUGINS),
        (layout::CNI_BIN, layout::EXTRA_CNI_PLUGINS),
    ];
    let is_link = |path: &str| {
        links
            .iter()
            .any(|(folder, names)| names.iter().any(|name| path == format!("{folder}/{name}")))
    };
    for (_, spec) in every_kind() {
        let mut seen = BTreeSet::new();
        for file in spec.all_files() {
            let path = file.path.as_str();
            let listed = match file.content {
                Content::Text(_) => {
                    layout::PUBLIC_FILES.contains(&path)
                        || Unit::ALL.iter().any(|unit| unit.path() == path)
                }
                Content::Secret { .. } => {
                    layout::SECRET_FILES.contains(&path) && file.mode == 0o600
                }
                Content::Link(_) | Content::DefaultLink(_) => {
                    is_link(path) || layout::PUBLIC_FILES.contains(&path)
                }
                Content::Private(_) => false,
            };
            assert!(listed, "{path} is not listed for its kind");
            assert!(seen.insert(path), "{path} is rendered twice");
        }
    }
}

#[test]
fn every_file_that_a_unit_names_is_placed_and_readable_by_it() {
    for (_, spec) in every_kind() {
        for (unit, rendered) in &spec.units {
            let words = command(&spec, *unit);
            let named = words.iter().filter_map(|word| Some(word.split_once('=')?.1));
            for path in named
                .filter(|path| path.starts_with("/etc/"))
                // Only systemd and the stamp read the unit's own file, both as root.
                .chain(rendered.inputs.iter().map(String::as_str).filter(|it| *it != unit.path()))
            {
                let file = spec.all_files().any(|file| {
                    file.path == path && (file.mode & 0o004 != 0 || file.owner == unit.user())
                });
                let leaf = spec.certs.keys().any(|leaf| {
                    leaf.cert_path() == path
                        || (leaf.key_path() == path && leaf.owner() == unit.user())
                });
                assert!(file || leaf, "{unit} cannot read {path}");
            }
        }
    }
}

#[test]
fn only_controllers_hold_secrets_and_workers_nothing_of_etcd() {
    let nodes = every_kind();
    let others: Vec<_> =
        nodes.iter().filter(|(roles, _)| !roles.contains(&Role::Controller)).collect();
    assert_eq!(others.len(), 6);
    for (roles, spec) in others {
        assert!(spec.all_files().all(|file| !matches!(file.content, Content::Secret { .. })));
        let own =
            if roles.contains(&Role::Worker) { Authority::ClusterCa } else { Authority::EtcdCa };
        assert!(spec.certs.values().all(|cert| cert.authority == own));
        assert!(!spec.certs.contains_key(&Leaf::Admin));
        let pki =
            spec.all_files().map(|file| &file.path).filter(|path| path.starts_with(layout::PKI));
        // Every node verifies the controllers that renew its certificates.
        let trusted = BTreeSet::from([own.trust_path(), layout::CLUSTER_TRUST]);
        assert_eq!(BTreeSet::from_iter(pki.map(String::as_str)), trusted);
    }
}

#[test]
fn each_default_flag_is_either_refused_or_replaced() {
    let plain = controller(&[]);
    for unit in Unit::ALL {
        let Some(section) = unit.flags_key() else { continue };
        for word in &command(&plain, unit)[1..] {
            let (flag, default) = word.trim_start_matches('-').split_once('=').unwrap();
            let setting = [(section, json!({flag: ["a", "b"]}))];
            if owned::flag(unit, flag).is_some() {
                let found = config::parse(&source(&setting)).diagnostics;
                assert_eq!(found[0].message, format!("Ironkeel owns the flag `{flag}` of {unit}"));
                continue;
            }
            assert!(!default.starts_with(layout::PKI), "{unit}'s {flag} should be owned");
            let kept = (flag == "enable-admission-plugins").then_some("NodeRestriction");
            let wanted: Vec<_> = kept.into_iter().chain(["a", "b"]).collect();
            assert_eq!(values(&controller(&setting), unit, flag), wanted, "{unit} {flag}");
        }
    }
}

#[test]
fn an_empty_list_removes_a_default() {
    let spec = controller(&[("kubernetes.apiServer.extraArgs.profiling", json!([]))]);
    assert_eq!(values(&controller(&[]), Unit::KubeApiserver, "profiling"), ["false"]);
    assert!(values(&spec, Unit::KubeApiserver, "profiling").is_empty());
}

#[test]
fn hostile_text_in_a_flag_stays_one_word() {
    let words = command(&controller(&[]), Unit::Kubelet).len();
    for hostile in
        ["a b", "x ; /bin/true", "\" --port=1 \"", "it's", "%h", "$HOME ${X}", "end\\", "# é", ""]
    {
        let spec = controller(&[("kubernetes.kubelet.extraArgs.note", json!(hostile))]);
        assert_eq!(values(&spec, Unit::Kubelet, "note"), [hostile]);
        assert_eq!(command(&spec, Unit::Kubelet).len(), words + 1);
    }
}

#[test]
fn a_flag_changes_only_its_own_unit() {
    let (before, after) =
        (controller(&[]), controller(&[("kubernetes.scheduler.extraArgs.v", json!(4))]));
    let changed = Unit::ALL.into_iter().filter(|unit| before.units[unit] != after.units[unit]);
    assert_eq!(changed.collect::<Vec<_>>(), [Unit::KubeScheduler]);
}

#[test]
fn automatic_reboots_add_one_file_and_change_no_unit() {
    let (off, mut on) = (controller(&[]), controller(&[("reboots.automatic", json!(true))]));
    assert!(text(&on, layout::REBOOT_SETTINGS).contains("\"drainSeconds\": 300"));
    on.files.retain(|file| file.path != layout::REBOOT_SETTINGS);
    assert_eq!(on, off);
}

#[test]
fn every_structured_file_parses_back() {
    for (_, spec) in every_kind() {
        for file in spec.all_files().filter(|file| {
            ![
                layout::SYSCTLS,
                layout::MODULES,
                layout::OPEN_FILES,
                layout::SHUTDOWN_DELAY,
                layout::SYSTEM_SLICE,
            ]
            .contains(&file.path.as_str())
        }) {
            let Content::Text(text) = &file.content else { continue };
            let (parsed, key): (Value, _) = match file.path.rsplit('.').next() {
                Some("yaml" | "conf") => (serde_saphyr::from_str(text).unwrap(), "kind"),
                Some("toml") => (toml::from_str(text).unwrap(), "version"),
                Some("json") => (serde_json::from_str(text).unwrap(), "format"),
                _ => continue,
            };
            assert!(!parsed[key].is_null(), "{} has no {key}", file.path);
        }
    }
    let spec = controller(&[]);
    let balancer: BalancerSettings =
        serde_json::from_str(&text(&spec, layout::BALANCER_SETTINGS)).unwrap();
    assert_eq!(balancer.backends, ["203.0.113.11:6443".parse().unwrap()]);
    let node: NodeSettings = serde_json::from_str(&text(&spec, layout::NODE_SETTINGS)).unwrap();
    assert_eq!(node.vip.unwrap().address.to_string(), "203.0.113.10");
}

#[test]
fn the_kubelets_fields_keep_their_types() {
    let fields = json!({"maxPods": 7, "failSwapOn": true, "allowedUnsafeSysctls": ["no", "y", "1.30", "010", "null", "", "a: b", "5%"]});
    let spec = controller(&[("kubernetes.kubelet.config", fields.clone())]);
    let text = text(&spec, layout::KUBELET_CONFIG);
    let parsed: Value = serde_saphyr::from_str(&text).unwrap();
    for (field, value) in fields.as_object().unwrap() {
        assert_eq!(&parsed[field], value);
    }
    // Kubernetes reads YAML 1.1, where these are not text unless they are quoted.
    assert!(["- no\n", "- y\n", "- 010\n"].iter().all(|bare| !text.contains(bare)), "{text}");
}

#[test]
fn containerds_config_follows_its_version() {
    let (old, new) = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime");
    let pinned = "/plugins/io.containerd.cri.v1.images/pinned_images/sandbox";
    for (version, format, runtime, sandbox, plugins) in [
        ("1.7.24", 2, old, "/plugins/io.containerd.grpc.v1.cri/sandbox_image", "bin_dir"),
        ("2.0.5", 3, new, pinned, "bin_dir"),
        ("2.1.9", 3, new, pinned, "bin_dirs"),
    ] {
        let spec = controller(&[("containerd.version", json!(version))]);
        let config: Value = toml::from_str(&text(&spec, layout::CONTAINERD_CONFIG)).unwrap();
        assert_eq!(config["version"], format);
        assert_eq!(config.pointer(sandbox), Some(&json!(Image::Sandbox.name())));
        let runtime = &config["plugins"][runtime];
        assert_eq!(runtime["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"], true);
        let keys = runtime["cni"].as_object().unwrap().keys();
        assert_eq!(keys.filter(|key| key.starts_with("bin_")).collect::<Vec<_>>(), [plugins]);
    }
}

#[test]
fn the_page_names_everything_that_is_placed() {
    // From the source, so that a new path or port is noticed even if it is in no list.
    let source = include_str!("../src/model/layout.rs");
    let paths = source.split('"').filter(|text| text.starts_with('/') && !text.contains('\n'));
    let ports = source.lines().filter_map(|line| line.split_once(": u16 = ")?.1.strip_suffix(';'));
    let mut wanted: Vec<_> = paths.map(|path| format!("`{path}")).collect();
    wanted.extend(ports.map(|port| format!("P {port} |")));
    assert!(
        wanted.contains(&format!("`{}", layout::VIP_KEY))
            && wanted.contains(&format!("P {} |", port::ELECTION))
    );
    wanted.extend(
        layout::TOOLS
            .iter()
            .chain(layout::CNI_PLUGINS)
            .chain(layout::EXTRA_CNI_PLUGINS)
            .map(|name| format!("`{name}`")),
    );
    wanted.extend(Leaf::ALL.map(|leaf| {
        let profile = leaf.profile();
        format!("| `{}` | `{}` | `{}` |", profile.stem, profile.authority.name(), leaf.owner())
    }));
    wanted.retain(|text| !PAGE.contains(text));
    assert!(wanted.is_empty(), "docs/nodes.md lacks {wanted:#?}");

    for unit in Unit::ALL {
        let row = PAGE.lines().find(|row| row.starts_with(&format!("| `{}` |", unit.service())));
        assert!(row.is_some_and(|row| row.ends_with(&format!("| `{}` |", unit.user()))), "{unit}");
    }
}
