//! The log that every run leaves.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Lab, Run};

const LOGS: &str = "home/.local/state/ironkeel/logs/lab";

pub fn the_install_left_a_log_with_its_reasons_and_no_secret(lab: &Lab) {
    let names = fs::read_dir(lab.scratch(LOGS)).expect("the logs").flatten().map(|it| it.path());
    let path = names.filter(|path| path.to_string_lossy().ends_with(".apply.log")).min();
    let path = path.expect("a log of `apply`");
    assert_eq!(path.metadata().expect("the log").permissions().mode() & 0o777, 0o600);
    let log = fs::read_to_string(&path).expect("the log");
    for line in [
        "round 1: steps owed",
        "w1: will start kubelet once ",
        "waiting for kube-apiserver: ",
        "cp2: request `start etcd` took ",
        "w1: request Observe took ",
        "says: API: GET /api/v1/nodes: 200 OK",
    ] {
        assert!(log.contains(line), "{} lacks `{line}`", path.display());
    }
    let keyring = lab.read("cp1", "/var/lib/ironkeel/keyring.json");
    let keyring: ironkeel_core::state::keyring::Keyring =
        serde_json::from_str(&keyring).expect("a keyring");
    let password = fs::read_to_string(lab.scratch("password")).expect("the sudo password");
    let lines = keyring.secrets().flat_map(|it| it.expose().lines()).filter(|it| it.len() > 12);
    let secrets = Vec::from_iter(lines.chain([password.trim()])).join("\n");
    Run::new("grep").words("-rlF -f -").arg(lab.scratch(LOGS)).input(secrets).exits(1);
}

pub fn a_failed_run_names_its_log_and_verbose_shows_it(lab: &Lab) {
    const SECRET: &str = "opensesame1234";
    let file = lab.file();
    let flag = format!("\nkubernetes:\n  scheduler: {{extraArgs: {{client-secret: {SECRET}}}}}\n");
    lab.edit("\nkubernetes:\n", &flag);
    let failed = lab.apply().words("-v -o json").exits(1);
    lab.set_file(&file);
    let event = failed.events().pop().expect("an event");
    let path = event["log"].as_str().expect("a path");
    failed.says(&format!("The log of this run is {path}"));
    let log = fs::read_to_string(path).expect("the log");
    assert!(log.contains("unknown flag: --client-secret") && !log.contains(SECRET), "{log}");
    assert!(log.lines().take(20).all(|line| failed.stderr.contains(line)), "{failed}");
}

pub fn a_run_goes_on_where_no_log_can_be_written(lab: &Lab) {
    lab.ironkeel("status").env("XDG_STATE_HOME", lab.cluster_file()).ok();
}
