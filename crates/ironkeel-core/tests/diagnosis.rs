//! Faults that a lab host cannot have, put into evidence that was recorded in the lab.

use std::collections::BTreeSet;

use ironkeel_core::config;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Cluster;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::Cordon;
use ironkeel_core::observed::{Activity, Observation};
use ironkeel_core::plan::{self, Intent, Survey};
use ironkeel_core::render::objects::dns::DEPLOYMENT;
use ironkeel_core::report::diagnosis;
use ironkeel_core::report::diagnosis::evidence::{Evidence, Exam, Listener, Port, Purpose, Reach};
use ironkeel_core::services::host_firewall::{ManagedFirewall, Manager};
use ironkeel_core::services::network::policy;
use ironkeel_core::state::record::CertSettings;
use serde_json::json;

const FILE: &str = include_str!("recorded/cluster.yaml");

struct Scene {
    cluster: Cluster,
    evidence: Evidence,
}

impl Scene {
    fn healthy() -> Self {
        let file = format!("{FILE}checks: {{skip: [runtime-untested]}}\n");
        Self {
            cluster: config::parse(&file).cluster.expect("a valid file"),
            evidence: Evidence::read(include_str!("recorded/evidence.json")).expect("format 1"),
        }
    }

    fn exam(&mut self, name: &str) -> &mut Exam {
        self.evidence.exams.get_mut(name).and_then(|exam| exam.as_mut().ok()).expect(name)
    }

    fn found(&mut self, name: &str) -> &mut Observation {
        self.evidence.world.hosts.get_mut(name).and_then(|host| host.as_mut().ok()).expect(name)
    }

    fn crash(&mut self, name: &str, unit: Unit) {
        self.found(name).units.entry(unit).or_default().activity =
            Activity::Restarting("exit-code 1".to_owned());
    }

    fn fail_paths(&mut self, to: &str, purpose: Purpose, how: Reach) {
        let chosen = self
            .evidence
            .paths
            .iter_mut()
            .filter(|(path, _)| path.to == to && path.purpose == purpose);
        chosen.for_each(|(_, reach)| *reach = how.clone());
    }

    fn findings(&self) -> Vec<Finding> {
        diagnosis::doctor(&self.cluster, &self.evidence)
    }

    /// Each as `ID NODE`, followed by the ids that are folded under it.
    fn outline(&self) -> Vec<String> {
        let line = |finding: &Finding| {
            let folded: String =
                finding.consequences.iter().map(|found| format!(" > {}", found.id)).collect();
            format!(
                "{} {} {:?}{folded}",
                finding.id,
                finding.node.as_deref().unwrap_or("-"),
                finding.severity
            )
        };
        self.findings().iter().map(line).collect()
    }
}

#[track_caller]
fn assert_outline(change: impl FnOnce(&mut Scene), expected: &[&str]) {
    let mut scene = Scene::healthy();
    change(&mut scene);
    assert_eq!(scene.outline(), expected);
}

#[test]
fn the_recording_is_healthy() {
    assert_outline(|_| (), &[]);
}

#[test]
fn a_wrong_clock_is_named_instead_of_the_certificates() {
    let years_ahead = |scene: &mut Scene| {
        scene.evidence.clocks.insert("w1".into(), 2 * 365 * 86_400_000);
        scene.found("w1").facts.now += 2 * 365 * 86_400;
        let own = scene
            .evidence
            .paths
            .iter_mut()
            .filter(|(path, _)| path.from == "w1" && path.purpose == Purpose::Api);
        own.for_each(|(_, reach)| {
            *reach = Reach::Untrusted("invalid peer certificate: expired".into())
        });
        scene.found("w1").units.entry(Unit::IronkeelBalancer).or_default().error =
            Some("it reaches no ready API server".into());
    };
    assert_outline(years_ahead, &["clock-offset w1 Error > tls-failed > unit-down"]);
    assert_outline(
        |scene| _ = scene.evidence.clocks.insert("cp2".into(), -5000),
        &["clock-offset cp2 Warning"],
    );

    let mut scene = Scene::healthy();
    scene.evidence.clocks.insert("cp2".into(), -600_000);
    assert_eq!(scene.findings()[0].message, "the clock of cp2 is 10 min behind the others");
    scene.evidence.clocks.values_mut().for_each(|offset| *offset = -600_000);
    assert_eq!(
        Vec::from_iter(scene.findings().into_iter().map(|found| found.message)),
        ["this machine's clock is 10 min ahead of the others"]
    );
}

#[test]
fn swap_is_an_error_only_where_it_stops_the_kubelet() {
    assert_outline(|scene| scene.exam("w1").swap_bytes = 1 << 30, &[]);
    assert_outline(|scene| scene.exam("cp1").swap_bytes = 1 << 30, &["swap-on cp1 Warning"]);
    let strict = |scene: &mut Scene| {
        scene.cluster.kubelet_config.insert("failSwapOn".into(), true.into());
        scene.exam("w1").swap_bytes = 1 << 30;
        scene.crash("w1", Unit::Kubelet);
    };
    assert_outline(strict, &["swap-on w1 Error > crashing"]);
}

#[test]
fn a_wrong_label_explains_the_unit_that_cannot_start() {
    let mislabelled = |scene: &mut Scene| {
        scene.exam("cp2").mislabelled =
            vec!["Would relabel /opt/ironkeel/etcd from user_tmp_t to usr_t".into()];
        scene.crash("cp2", Unit::Etcd);
        scene.found("cp2").units.entry(Unit::KubeApiserver).or_default().error =
            Some("not ready: etcd".into());
    };
    assert_outline(mislabelled, &["selinux-label cp2 Error > crashing > unit-down"]);
}

#[test]
fn each_unfit_host_is_named() {
    type Change = fn(&mut Exam);
    let cases: [(Change, &str); 11] = [
        (|exam| exam.kernel = "3.10.0-1160.el7.x86_64".into(), "os-too-old cp1 Error"),
        (|exam| exam.systemd = Some(219), "os-too-old cp1 Error"),
        (|exam| exam.memory_bytes = 1 << 30, "memory-small cp1 Error"),
        (|exam| exam.cpus = 1, "cpu-few cp1 Warning"),
        (|exam| _ = exam.cgroup_controllers.remove("memory"), "cgroup-controller cp1 Error"),
        (
            |exam| drop(exam.missing_modules.insert("overlay".into(), "forbidden".into())),
            "module-missing cp1 Error",
        ),
        (|exam| exam.sync_micros = Some(45_000), "disk-slow cp1 Warning"),
        (|exam| exam.conntrack = Some((65_536, 65_536)), "conntrack-full cp1 Error"),
        (
            |exam| exam.routes.retain(|route| route.to.prefix_len() > 0),
            "no-default-route cp1 Error",
        ),
        (
            |exam| {
                let var = exam.filesystems.values_mut().filter(|found| found.mount == "/var");
                var.for_each(|found| found.free_inodes = Some(0));
            },
            "disk-full cp1 Error",
        ),
        (
            |exam| exam.name_servers = (1..5).map(|host| [192, 0, 2, host].into()).collect(),
            "resolvers-many cp1 Warning",
        ),
    ];
    for (change, expected) in cases {
        assert_outline(|scene| change(scene.exam("cp1")), &[expected]);
    }
}

#[test]
fn a_unit_that_answers_between_its_exits_is_not_healthy() {
    let after = |seconds| {
        move |scene: &mut Scene| {
            let state = scene.found("cp2").units.entry(Unit::Kubelet).or_default();
            (state.crashes, state.uptime_seconds) = (7, seconds);
        }
    };
    assert_outline(after(0), &["crashing cp2 Error"]);
    assert_outline(after(60), &[]);
}

#[test]
fn a_silence_that_a_policy_explains_for_one_stand_in_is_no_fault_for_another() {
    let dropped_in = |table: &'static str| {
        move |scene: &mut Scene| {
            let lost = |from: &str, pod: &str, port: u16| {
                let flow = json!({"from": from, "fromPod": pod, "to": "10.244.0.2:53", "home": "cp1", "target": {"dnsPod": "dns"}, "knock": "connect"});
                json!({"flow": flow, "outcome": {"lost": "no answer"}, "port": port})
            };
            let rule = json!({"family": "inet", "table": table, "chain": "forward", "text": null});
            let work = json!({
                "flows": [lost("cp2", "10.244.1.9", 61000), lost("cp3", "10.244.2.9", 61001)],
                "watches": {"cp1": {"isTraced": true, "flows": {"61000": {"droppedBy": rule}}}},
            });
            scene.evidence.work = serde_json::from_value(work).unwrap();
        }
    };
    assert_outline(dropped_in(policy::TABLE), &[]);
    assert_outline(dropped_in("site"), &["pod-unreachable cp1 Error"]);
}

#[test]
fn two_faults_stay_apart_and_the_deeper_comes_first() {
    let both = |scene: &mut Scene| {
        scene.crash("cp1", Unit::KubeScheduler);
        scene.fail_paths("cp3", Purpose::EtcdPeer, Reach::Dropped);
    };
    assert_outline(both, &["path-dropped cp3 Error", "crashing cp1 Error"]);
}

#[test]
fn a_skipped_check_gives_way_to_its_symptom() {
    let skipped = |scene: &mut Scene| {
        scene.exam("w1").cgroup_controllers.remove("memory");
        scene.crash("w1", Unit::Kubelet);
        scene.cluster.skipped.insert(ironkeel_core::finding::Id::CgroupController);
    };
    assert_outline(skipped, &["crashing w1 Error"]);
}

#[test]
fn a_firewall_that_apply_opens_explains_its_paths() {
    let mut scene = Scene::healthy();
    let (own, others) = Default::default();
    let ufw = ManagedFirewall { manager: Manager::Ufw, own, others, denies_outgoing: false };
    scene.found("cp3").facts.host_firewall = Some(ufw);
    assert_eq!(scene.outline(), ["firewall-closed cp3 Warning"]);
    scene.fail_paths("cp3", Purpose::EtcdPeer, Reach::Dropped);
    assert_eq!(scene.outline(), ["firewall-closed cp3 Error > path-dropped"]);

    scene.cluster.security.opens_host_firewall = false;
    let fix = scene.findings().remove(0).fix.unwrap();
    assert!(
        fix.contains("forward to 10.244.0.0/16") && fix.contains("0.0.0.0/0 to TCP 6443"),
        "{fix}"
    );
    let plan = plan::plan(Intent::of(&scene.cluster), &scene.evidence.world);
    assert!(plan.steps.iter().all(|step| step.kind != "open-firewall"));
}

#[test]
fn a_fix_comes_from_the_units_own_words_or_there_is_none() {
    let said = |unit: Unit, line: &str| {
        let mut scene = Scene::healthy();
        let flags = [("quota-backend-bytes".to_owned(), vec!["lots".to_owned()])];
        scene.cluster.extra_args.insert(Unit::Etcd, flags.into());
        scene.crash("cp2", unit);
        scene.exam("cp2").logs.insert(unit, vec![line.to_owned()]);
        scene.findings().remove(0).fix
    };
    for (line, fix) in [
        (
            r#"invalid value "lots" for flag -quota-backend-bytes: parse error"#,
            "`quota-backend-bytes` in `etcd.extraArgs`",
        ),
        (r#"{"level":"fatal","error":"walpb: crc mismatch"}"#, "ironkeel node replace cp2"),
        ("panic: bbolt: write: no space left on device", "make room"),
    ] {
        assert!(said(Unit::Etcd, line).is_some_and(|it| it.contains(fix)), "{line}");
    }
    let checkpoint = |file| {
        let line = format!(
            r#"E0101 "Failed to start ContainerManager" err="checkpoint is corrupted: /var/lib/kubelet/{file}""#
        );
        said(Unit::Kubelet, &line)
    };
    assert!(
        checkpoint("cpu_manager_state")
            .is_some_and(|it| it.contains("\n  rm /var/lib/kubelet/cpu_"))
    );
    assert_eq!(checkpoint("pods/1/volumes"), None);
    for line in [
        "panic: something new",
        "flag provided but not defined: -experimental-corrupt-check-time",
        r#"invalid value "9e99" for flag -snapshot-count: value out of range"#,
        r#"{"level":"fatal","error":"lease-checkpoint-persist needs lease checkpoints"}"#,
    ] {
        assert_eq!(said(Unit::Etcd, line), None, "{line}");
    }
    assert_eq!(said(Unit::KubeScheduler, "panic: index out of range"), None);
}

#[test]
fn hosts_that_cannot_be_run_here_get_a_fix_that_can_be_followed() {
    let fix = |change: fn(&mut Observation)| {
        let mut scene = Scene::healthy();
        change(scene.found("w1"));
        let plan = plan::plan(Intent::of(&scene.cluster), &scene.evidence.world);
        plan.refusals[0].fix.clone().unwrap()
    };
    let old_nft = |it: &mut Observation| {
        (it.facts.has_nft, it.facts.has_iptables, it.facts.old_nft) =
            (false, false, Some("0.9.3".into()));
    };
    assert!(fix(old_nft).contains("`nft` is 0.9.3, and kube-proxy takes 1.0.1"));
    let rhel_10 = |it: &mut Observation| {
        (it.facts.has_nft, it.facts.has_iptables, it.facts.lacks_xtables) = (false, false, true);
    };
    assert!(fix(rhel_10).starts_with("install the package nftables: the kernel lacks"));
    let flatcar = |it: &mut Observation| {
        *it = Observation { facts: it.facts.clone(), ..Observation::default() };
        (it.facts.is_flatcar, it.facts.leftovers) =
            (true, vec!["the unit containerd.service".into()]);
    };
    assert!(fix(flatcar).contains("ln -sf /dev/null /etc/extensions/containerd-flatcar.raw"));
}

#[test]
fn a_containerd_outside_its_matrix_is_remarked_on() {
    for (containerd, is_remarked) in
        [("1.7.24", true), ("1.7.28", false), ("2.1.2", true), ("2.3.4", false)]
    {
        let mut scene = Scene::healthy();
        scene.cluster.skipped.clear();
        scene.cluster.pins.containerd = containerd.parse().ok();
        let outline = scene.outline();
        assert_eq!(
            outline.contains(&"runtime-untested - Warning".to_owned()),
            is_remarked,
            "{containerd}"
        );
    }
}

#[test]
fn the_way_to_free_a_port_suits_its_holder() {
    for (pid, service, command) in [
        (70, Some("web.service"), "systemctl stop web.service"),
        (70, Some("ssh.service"), "kill 70"),
        (1, None, "systemctl list-sockets"),
    ] {
        let mut scene = Scene::healthy();
        scene.exam("w1").listeners.push(Listener {
            port: Port::Tcp(10250),
            pid,
            program: "other".into(),
            service: service.map(Into::into),
            frozen: false,
        });
        let fix = scene.findings().remove(0).fix.unwrap();
        assert!(fix.ends_with(command), "{fix}");
    }
}

#[test]
fn an_error_blocks_only_a_plan_that_changes_its_node() {
    let mut scene = Scene::healthy();
    scene.exam("w1").conntrack = Some((9, 9));
    scene.found("cp1").facts.unloaded_modules = vec!["vxlan".into(), "br_netfilter".into()];
    let intent = Intent::of(&scene.cluster);
    let mut plan = plan::plan(intent, &scene.evidence.world);
    plan.steps.retain(|step| step.kind == "tune");
    assert_eq!(
        Vec::from_iter(plan.steps.iter().map(|step| &step.summary)),
        ["load the modules vxlan"]
    );
    assert_eq!(
        diagnosis::before_change(intent, &scene.evidence, &plan)[0].severity,
        Severity::Warning
    );
    plan.steps[0].node = Some("w1".into());
    assert_eq!(
        diagnosis::before_change(intent, &scene.evidence, &plan)[0].severity,
        Severity::Error
    );
}

#[test]
fn a_large_cluster_probes_every_node_and_not_every_pair() {
    let mut scene = Scene::healthy();
    let model = scene.cluster.node("w1").unwrap().clone();
    for index in 0..200 {
        let (name, address) = (format!("x{index:03}"), std::net::IpAddr::from([192, 0, 2, index]));
        let mut found = Observation::default();
        found.facts.addresses = vec![address.into()];
        scene.evidence.world.hosts.insert(name.clone(), Ok(found));
        scene.cluster.nodes.push(ironkeel_core::model::Node { name, address, ..model.clone() });
    }
    let briefs =
        diagnosis::briefs(&Survey::new(Intent::of(&scene.cluster), &scene.evidence.world), false);
    let paths: Vec<_> = briefs.values().flat_map(|brief| &brief.paths).collect();
    assert!(paths.len() < 11 * briefs.len(), "{}", paths.len());
    for purpose in [Purpose::Overlay, Purpose::Kubelet] {
        let reached = BTreeSet::from_iter(
            paths.iter().filter(|path| path.purpose == purpose).map(|path| &path.to),
        );
        assert_eq!(reached.len(), briefs.len());
    }
}

#[test]
fn a_failing_task_is_one_finding_in_every_format_and_leaves_its_unit_healthy() {
    let mut scene = Scene::healthy();
    let status = scene.found("cp2").service.as_mut().unwrap();
    status.vip_error = Some("cannot add it".to_owned());
    status.panics.entry("metrics".to_owned()).or_default().count = 1;
    let wanted = ["task-failing cp2 Error", "task-panicked cp2 Warning"];
    assert_eq!(scene.outline(), wanted);

    let unit = scene.found("cp2").units.get_mut(&Unit::IronkeelNode).unwrap();
    unit.error = Some("VIP: cannot add it".to_owned());
    scene.evidence = Evidence::read(&serde_json::to_string(&scene.evidence).unwrap()).unwrap();
    assert_eq!(scene.found("cp2").health(Unit::IronkeelNode), Ok(()));
    assert_eq!(scene.outline(), wanted);
}

#[test]
fn a_space_alarm_is_read_from_an_earlier_format() {
    let mut scene = Scene::healthy();
    let unit = scene.found("cp1").units.get_mut(&Unit::Etcd).unwrap();
    unit.error = Some("unhealthy: ALARM NOSPACE".to_owned());
    scene.evidence = Evidence::read(&serde_json::to_string(&scene.evidence).unwrap()).unwrap();
    assert!(scene.found("cp1").is_out_of_space(Unit::Etcd));
    assert!(!scene.found("cp2").is_out_of_space(Unit::Etcd));
}

#[test]
fn a_node_whose_disks_are_unknown_is_not_healthy() {
    let mut scene = Scene::healthy();
    assert!(!diagnosis::fails_at_work(&scene.cluster, &scene.evidence));
    scene.evidence.exams.insert("w1".to_owned(), Err("no answer".to_owned()));
    assert!(diagnosis::fails_at_work(&scene.cluster, &scene.evidence));
}

#[test]
fn a_resolver_file_of_the_users_own_is_refused_once_it_is_lost_and_until_it_is_replaced() {
    for (written, is_refused) in [("/etc/pods.conf", true), ("/etc/new.conf", false)] {
        let mut scene = Scene::healthy();
        scene.cluster.kubelet_config.insert("resolvConf".to_owned(), written.into());
        let facts = &mut scene.found("w1").facts;
        facts.resolver_given = "/etc/pods.conf".to_owned();
        facts.resolver_lost = Some("/etc/pods.conf names no server".to_owned());
        let plan = plan::plan(Intent::of(&scene.cluster), &scene.evidence.world);
        let ids = Vec::from_iter(plan.refusals.iter().map(|it| it.id.to_string()));
        assert_eq!(ids == ["no-resolver"], is_refused, "{ids:?}");
    }
}

#[test]
fn old_pods_that_are_still_ready_do_not_end_a_rollout_of_coredns() {
    for (replicas, ready, is_done) in [(2, 2, true), (3, 2, false), (2, 1, false)] {
        let mut api = Scene::healthy().evidence.world.api.unwrap();
        let deployment = api.objects.get_mut(DEPLOYMENT).unwrap();
        deployment["status"]["replicas"] = json!(replicas);
        deployment["status"]["readyReplicas"] = json!(ready);
        assert_eq!(plan::dns_problem(&api, true).is_none(), is_done, "{replicas}, {ready}");
    }
}

#[test]
fn a_host_that_is_unfit_only_for_the_next_version_is_not_failing() {
    let mut scene = Scene::healthy();
    scene.cluster = config::parse(&FILE.replace("1.34.3", "1.35.0")).cluster.unwrap();
    let on_w1 = |findings: Vec<Finding>| {
        let is_it = |it: &Finding| it.id == Id::CgroupV1 && it.node.as_deref() == Some("w1");
        findings.into_iter().find(is_it).map(|it| it.severity)
    };
    assert_eq!(on_w1(scene.findings()), Some(Severity::Warning));
    assert_eq!(on_w1(diagnosis::check(&scene.cluster, &scene.evidence)), Some(Severity::Error));
    scene.crash("w1", Unit::Kubelet);
    assert_eq!(on_w1(scene.findings()), Some(Severity::Error));
}

#[test]
fn addresses_that_are_yet_to_be_applied_fail_nothing() {
    let errors = |findings: Vec<Finding>| {
        let errors = findings.into_iter().filter(|it| it.severity == Severity::Error);
        BTreeSet::from_iter(errors.map(|it| it.id.to_string()))
    };
    let mut scene = Scene::healthy();
    let file = FILE.replace("198.51.100.10", "203.0.113.10")
        + "loadBalancer: {addresses: [203.0.113.20-203.0.113.29]}\n";
    scene.cluster = config::parse(&file).cluster.unwrap();
    let refused = ["pool-off-link", "vip-off-link"].map(str::to_owned).into();
    assert_eq!(errors(diagnosis::check(&scene.cluster, &scene.evidence)), refused);
    assert_eq!(errors(scene.findings()), BTreeSet::new());

    for name in ["cp1", "cp2", "cp3"] {
        let applied = CertSettings::of(&scene.cluster);
        scene.found(name).record.as_mut().unwrap().issuance = applied;
    }
    assert!(errors(scene.findings()).contains("vip-off-link"));
}

#[test]
fn pods_that_wait_after_a_shutdown_follow_from_its_cordons() {
    let outline = |cordon| {
        let mut scene = Scene::healthy();
        let api = scene.evidence.world.api.as_mut().unwrap();
        api.nodes.values_mut().for_each(|node| node.cordon = Some(cordon));
        api.dns_pods.clear();
        scene.outline().remove(0)
    };
    assert_eq!(outline(Cordon::Shutdown), "cordoned cp1 Error > dns-degraded");
    assert_eq!(outline(Cordon::Drain), "dns-degraded - Error");
}
