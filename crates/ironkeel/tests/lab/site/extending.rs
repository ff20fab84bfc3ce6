//! What users add to a node, and what they put in the place of Ironkeel's own parts.

use super::{put, remove_section};
use crate::harness::{Lab, PATIENCE, Pod, checks, eventually, require};

const UNIT: &str =
    "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
const AUDIT: &str = "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Request, resources: [{resources: [configmaps]}]}]}";

#[test]
#[ignore = "slow: scripts/test --all"]
fn files_units_policies_and_folders() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    lab.write("w1", "/etc/motd", "the host's own\n");
    put(&lab, "motd", "ours\n");
    put(&lab, "idle.service", UNIT);
    put(&lab, "audit.yaml", AUDIT);
    lab.edit(
        "kubernetes:\n",
        "kubernetes:\n  featureGates: {ImageVolume: true}\n  auditPolicy: ../audit.yaml\n  podSecurity: {enforce: baseline}\n",
    );
    lab.set_node("w1", "roles: [worker], kubelet: {maxPods: 33, systemReserved: {cpu: 500m}}");
    lab.add_section(
        "files: [{path: /etc/motd, source: ../motd, mode: '0640', roles: [worker]}]\n\
         units: [{source: ../idle.service, nodes: [w1]}]\n\
         dns: {forwarders: [198.51.100.1], stubZones: {corp.test: ['198.51.100.1:5353']}}\n\
         dataFolders: {etcd: /var/data/etcd, containerd: /var/data/containerd, kubelet: /var/data/kubelet}",
    );
    checks!(
        lab,
        an_unfit_data_folder_is_refused,
        each_setting_takes_effect,
        the_tools_need_no_flags,
        it_survives_a_power_cut,
        a_failed_unit_is_named_once,
        removal_brings_back_the_original
    );
}

fn an_unfit_data_folder_is_refused(lab: &Lab) {
    lab.edit("/var/data/containerd", "/srv/containerd");
    lab.apply().exits(1).says("/srv/containerd on w1 is on overlay").says("Nothing was changed.");
    lab.edit("/srv/containerd", "/var/data/containerd");
}

fn each_setting_takes_effect(lab: &Lab) {
    lab.install();
    lab.ironkeel("verify").ok();
    assert_eq!(lab.sh("w1", "cat /etc/motd; stat -c %a /etc/motd").out(), "ours\n640");
    lab.exec("w1", "systemctl is-active idle").ok();
    lab.exec("cp1", "systemctl is-active idle").fails();
    assert_eq!(lab.get("node w1")["status"]["allocatable"]["pods"], "33");
    lab.kubectl("get --raw /metrics").ok().says("name=\"ImageVolume\",stage=\"BETA\"} 1");
    lab.kubectl("create configmap audited --from-literal=word=noted").ok();
    eventually("the request's body is audited", PATIENCE, || {
        lab.exec("cp1", "grep -rq noted /var/log/kubernetes").attempt()
    });
    let mut pod = Pod::manifest("bold", None);
    pod["spec"]["hostPID"] = true.into();
    lab.kubectl("create -f -").input(pod.to_string()).fails().says("violates PodSecurity");
    lab.kubectl("-n kube-system get configmaps -o yaml")
        .ok()
        .says("corp.test")
        .says("198.51.100.1:5353");
    lab.sh(
        "cp1",
        "test -d /var/data/etcd/member && test -d /var/data/kubelet/pods && ls /var/data/containerd/io.*",
    )
    .ok();
    lab.ironkeel("plan --exit-code").ok();
}

fn the_tools_need_no_flags(lab: &Lab) {
    lab.exec("cp1", "bash -lc")
        .arg("kubectl get nodes && etcdctl member list")
        .ok()
        .says("w1")
        .says("started");
}

fn it_survives_a_power_cut(lab: &Lab) {
    lab.control("power cp1 off").ok();
    lab.control("power cp1 on").ok();
    lab.await_health();
    lab.exec("cp1", "test /var/data/etcd/member -ef /var/lib/etcd/member").ok();
}

fn a_failed_unit_is_named_once(lab: &Lab) {
    put(lab, "idle.service", &UNIT.replace("sleep", "slep"));
    lab.ironkeel("plan").ok().says("write /etc/systemd/system/idle.service");
    lab.apply().exits(1).says("idle.service on w1 has failed");
    assert_eq!(lab.ironkeel("doctor").exits(1).stdout.matches("[extra-failed]").count(), 1);
    let bundle = lab.scratch("bundle.tar.gz");
    lab.ironkeel("support-bundle").arg(&bundle).ok();
    crate::harness::Run::new("tar").words("-tzf").arg(&bundle).ok().says("nodes/w1/logs/idle");
}

fn removal_brings_back_the_original(lab: &Lab) {
    remove_section(lab, "files");
    remove_section(lab, "units");
    lab.apply().ok();
    assert_eq!(lab.read("w1", "/etc/motd"), "the host's own\n");
    lab.exec("w1", "systemctl is-active idle").fails();
    lab.exec("w1", "test -e /etc/systemd/system/idle.service").fails();
}

/// Another unit, socket and folders for the containerd and the images that an install has left.
const OWN_RUNTIME: &str = r#"
mkdir /var/own
cp -L /opt/ironkeel/containerd/*/* /opt/ironkeel/runc/*/runc /usr/local/bin/
ctr -n k8s.io images export /var/own/images.tar $(ctr -n k8s.io images list -q | grep /)
sed -e /BinaryName/d -e 's|^bin_dir.*|bin_dir = "/opt/cni/bin"|' /etc/ironkeel/containerd.toml >/var/own/config.toml
"#;

#[test]
#[ignore = "slow: scripts/test --all"]
fn without_kube_proxy_and_with_another_runtime() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    let usual = lab.file();
    lab.add_section("network: {backend: none}");
    lab.install();
    checks!(lab, kube_proxy_leaves_with_its_rules);
    lab.sh("cp1", OWN_RUNTIME).ok();
    lab.ironkeel("reset --yes").ok();
    lab.set_file(&usual);
    checks!(lab, pods_run_on_the_users_runtime);
}

fn kube_proxy_leaves_with_its_rules(lab: &Lab) {
    let rules = || lab.sh("cp1", "iptables-save; nft list ruleset").out();
    eventually("kube-proxy has made rules", PATIENCE, || {
        require(rules().contains("10.96.0.1"), "")
    });
    lab.edit("  kubeProxy:\n", "  kubeProxy:\n    enabled: false\n");
    lab.apply().ok();
    lab.exec("cp1", "systemctl is-active kube-proxy").fails();
    assert!(!rules().contains("10.96.0.1"), "{}", rules());
    lab.ironkeel("plan --exit-code").ok();
}

fn pods_run_on_the_users_runtime(lab: &Lab) {
    let ctr =
        |words: &str| lab.exec("cp1", "ctr --address /run/own/cri.sock -n k8s.io").words(words);
    lab.add_section("runtime: {socket: /run/own/cri.sock}");
    lab.edit("coredns: {", "coredns: {image: 'ironkeel.invalid/coredns:1.8.4', ");
    lab.apply().exits(1).says("/run/own/cri.sock").says("Nothing was changed.");
    lab.exec("cp1", "systemd-run --unit=own -p Type=notify -p Delegate=yes containerd --config /var/own/config.toml")
        .words("--root /var/own/data --state /run/own --address /run/own/cri.sock")
        .ok();
    ctr("images import /var/own/images.tar").ok();
    lab.install();
    lab.ironkeel("verify").ok();
    lab.ironkeel("doctor").ok();
    lab.exec("cp1", "systemctl is-active containerd").fails();
    ctr("containers list").ok().says("coredns");
    lab.ironkeel("reset --yes").ok();
    ctr("images list").ok().says("coredns");
}
