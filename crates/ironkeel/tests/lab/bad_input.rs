//! Mistakes in the file and on the hosts: each fails with the node and the cause.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::checks::{hosts, mirror, network};
use crate::harness::{IRONKEEL, Lab, PATIENCE, Ran, Run, checks, eventually};

const VALID: &str = "\
apiVersion: ironkeel/v1
name: prod
kubernetes: {version: 1.34.3}
artifacts: {mirror: mirror}
nodes:
  - {name: cp1, address: 203.0.113.11, roles: [controller, worker]}
";

const INVALID: &str = "\
apiVersion: ironkeel/v1
name: prod
kubernetes:
  version: 1.34
netwrok: {backend: vxlan}
artifacts: {mirror: mirror}
nodes:
  - {name: cp1, address: 203.0.113.11, roles: [controller]}
  - {name: w1, address: 203.0.113.11, roles: [worker]}
  - {name: w2, address: 203.0.113.22, roles: [wroker]}
";

#[test]
fn an_invalid_file_gives_all_its_errors_and_starts_no_ssh() {
    let dir = tempfile::tempdir().unwrap();
    let (ssh, trace) = (dir.path().join("ssh"), dir.path().join("ssh-ran"));
    // Written by a child: a file that this process had open might still be busy in another's fork.
    Run::new("tee").arg(&ssh).input("#!/bin/sh\n: >ssh-ran\nexit 255\n").ok();
    fs::set_permissions(&ssh, fs::Permissions::from_mode(0o755)).unwrap();
    let ironkeel =
        |words| Run::new(IRONKEEL).bare_env().env("PATH", dir.path()).in_dir(&dir).words(words);

    fs::write(dir.path().join("cluster.yaml"), INVALID).unwrap();
    let errors = ironkeel("validate").exits(2).stderr;
    insta::assert_snapshot!("invalid_file", errors);
    for command in [
        "apply --yes",
        "check",
        "doctor",
        "support-bundle",
        "plan",
        "status",
        "verify",
        "kubeconfig",
        "certs list",
        "reset --yes",
    ] {
        assert_eq!(ironkeel(command).exits(2).stderr, errors, "{command}");
    }
    assert!(!trace.exists());

    fs::write(dir.path().join("cluster.yaml"), VALID).unwrap();
    ironkeel("apply --yes").exits(1);
    assert!(trace.exists(), "the stand-in for ssh is not used");
}

/// Each mistake lets the install get a little further than the one before.
#[test]
fn an_install_goes_on_after_each_mistake() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    checks!(
        lab,
        an_unreachable_host,
        a_wrong_key,
        a_wrong_checksum,
        a_bad_api_server_flag,
        a_taken_port,
        a_bad_kubelet_flag,
        apply_finishes_the_job,
        network::a_pod_fetches_a_page_by_service_name,
    );
}

/// Runs `apply` on an edited file, and puts the file back.
fn apply_with(lab: &Lab, edit: impl FnOnce()) -> Ran {
    let good = lab.file();
    edit();
    let applied = lab.apply().run();
    lab.set_file(&good);
    // To wait out a deadline is not to fail at once.
    assert!(applied.code == Some(1) && !applied.mentions("gave up"), "{applied}");
    applied
}

/// Expects each of `signs` in the report at the end, as opposed to the progress before it.
#[track_caller]
fn assert_reports(applied: &Ran, signs: &[&str]) {
    let report =
        applied.stderr.find("\nerror: ").map_or(&*applied.stderr, |at| &applied.stderr[at..]);
    eprintln!("{}", report.trim());
    for sign in signs.iter().chain(&["fix:"]) {
        assert!(report.contains(sign), "expected {sign:?} in the report\n{applied}");
    }
}

fn assert_nothing_installed(lab: &Lab) {
    for host in lab.names("") {
        lab.exec(host, "ls /etc /var/lib").ok().never_says("ironkeel").never_says("kubernetes");
    }
}

fn an_unreachable_host(lab: &Lab) {
    hosts::assert_blank(lab);
    lab.control("cut w1").ok();
    let applied = apply_with(lab, || ());
    lab.control("mend w1").ok();
    assert_reports(
        &applied,
        &["cannot reach w1 at 198.51.100.21", "cause:", "Nothing was changed."],
    );
    assert_nothing_installed(lab);
}

fn a_wrong_key(lab: &Lab) {
    let other = "/etc/ssh/ssh_host_ed25519_key.pub";
    lab.write(
        "w1",
        "/etc/ssh/sshd_config.d/00-other.conf",
        &format!("AuthorizedKeysFile {other}\n"),
    );
    lab.exec("w1", "systemctl restart ssh").ok();
    let applied = apply_with(lab, || ());
    lab.sh("w1", "rm /etc/ssh/sshd_config.d/00-other.conf; systemctl restart ssh").ok();
    assert_reports(&applied, &["cannot log in to w1", "Permission denied", "`ssh.key`"]);
    assert_nothing_installed(lab);
}

/// From a folder it is the node that notices, and from a server the operator's side.
fn a_wrong_checksum(lab: &Lab) {
    let copy = mirror::copy(lab);
    let find = Run::new("find").arg(&copy).words("-name kube-proxy.sha256").out();
    for list in find.lines() {
        // It is a link into the shared mirror, so it must not be written through.
        fs::remove_file(list).and_then(|()| fs::write(list, "0".repeat(64))).expect("a new list");
    }
    for source in [copy.display().to_string(), mirror::Server::start(copy.clone()).url] {
        let applied = apply_with(lab, || {
            if source.starts_with("http:") {
                mirror::vouch_for(lab, &copy);
            }
            lab.set_line(mirror::KEY, &source);
        });
        assert_reports(&applied, &["kube-proxy", "wrong checksum", &"0".repeat(64)]);
        assert!(applied.mentions(" on cp1\n") || applied.mentions(" on w1\n"), "{applied}");
        for host in lab.names("") {
            assert_eq!(lab.exec(host, "find /opt/ironkeel -type f -name kube-proxy").out(), "");
        }
    }
}

fn apply_with_api_server_flag(lab: &Lab, flag: &str) -> Ran {
    let section = format!("\nkubernetes:\n  apiServer: {{extraArgs: {{{flag}}}}}\n");
    apply_with(lab, || lab.edit("\nkubernetes:\n", &section))
}

/// On a cluster that runs, the program itself is asked first.
pub fn an_unknown_flag_restarts_nothing(lab: &Lab) {
    let before = lab.invocations();
    assert_reports(
        &apply_with_api_server_flag(lab, "no-such-flag: 1"),
        &["unknown flag: --no-such-flag"],
    );
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    lab.ironkeel("status").ok();
}

/// These flags parse, so the program has to run whether or not an earlier run had started it.
fn a_bad_api_server_flag(lab: &Lab) {
    let applied = apply_with_api_server_flag(lab, "enable-admission-plugins: NoSuchPlugin");
    assert_reports(&applied, &["kube-apiserver on cp1", "log:", "NoSuchPlugin"]);
}

fn a_taken_port(lab: &Lab) {
    // How far the earlier runs got is a matter of timing, so the kubelet may have the port.
    lab.exec("w1", "systemctl stop kubelet*.service").ok();
    lab.exec("w1", "systemd-run --unit=squatter busybox httpd -f -p 10250 -h /mnt").ok();
    eventually("the port is taken", PATIENCE, || lab.sh("w1", "ss -ltn | grep :10250").attempt());
    let refused = apply_with(lab, || ());
    let applied = apply_with(lab, || lab.set_line("checks: ", "{skip: port-in-use}"));
    lab.exec("w1", "systemctl stop squatter").ok();
    assert_reports(&refused, &["TCP 10250 on w1", "busybox", "Nothing was changed."]);
    assert_reports(&applied, &["kubelet", "w1", "10250"]);
}

fn a_bad_kubelet_flag(lab: &Lab) {
    let flag = "  kubelet:\n    extraArgs: {image-gc-high-threshold: 200}\n";
    let applied = apply_with(lab, || lab.edit("  kubelet:\n", flag));
    assert_reports(&applied, &["kubelet on ", "log:", "imageGCHighThresholdPercent", "200"]);
}

fn apply_finishes_the_job(lab: &Lab) {
    lab.install();
    assert_eq!(lab.ready_nodes(), ["cp1", "w1"]);
    lab.ironkeel("status").ok();
}
