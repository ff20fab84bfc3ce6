//! The commands that touch no host: `init`, `schema` and `doctor --from`.

use std::fs;

use tempfile::TempDir;

use crate::harness::{IRONKEEL, Run, product};

fn ironkeel(dir: &TempDir, words: &str) -> Run {
    Run::new(product())
        .bare_env()
        .env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .in_dir(dir)
        .words(words)
}

#[test]
fn init_follows_aliases_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("ssh_config"), "Host alpha\n  HostName 203.0.113.11\n").unwrap();
    let init = "init --name prod --ssh-config ssh_config admin@alpha admin@203.0.113.[21:22]:2222 --controllers 1";
    ironkeel(&dir, init).ok().says("with 3 nodes");
    let file = fs::read_to_string(dir.path().join("cluster.yaml")).unwrap();
    assert!(
        file.contains(
            "{name: alpha, address: 203.0.113.11, roles: [controller], ssh: {host: alpha}}"
        ),
        "{file}"
    );
    assert!(
        file.contains("{name: w2, address: 203.0.113.22, roles: [worker], ssh: {port: 2222}}"),
        "{file}"
    );
    ironkeel(&dir, "validate").ok().says("1 control plane node and 2 workers");
    ironkeel(&dir, "init 203.0.113.99").exits(2).says("exists already");
    assert_eq!(fs::read_to_string(dir.path().join("cluster.yaml")).unwrap(), file);
    ironkeel(&dir, "init -c other.yaml 203.0.113.9 --vip 10.96.0.4")
        .exits(2)
        .says("Nothing was written.");
    assert!(!dir.path().join("other.yaml").exists());
}

#[test]
fn an_endless_file_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for command in ["validate -c /dev/zero", "init --from /dev/zero"] {
        ironkeel(&dir, command).exits(2).says("larger than 2 MB");
    }
    ironkeel(&dir, "doctor --from /dev/zero")
        .exits(2)
        .says("cannot read /dev/zero as a support bundle");
}

#[test]
fn the_schema_needs_no_file() {
    let schema = ironkeel(&tempfile::tempdir().unwrap(), "schema").ok().json();
    assert_eq!(
        schema["required"],
        serde_json::json!(["apiVersion", "name", "kubernetes", "nodes"])
    );
}

#[test]
fn a_bundle_of_format_1_opens_and_a_newer_one_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let recorded = concat!(env!("CARGO_MANIFEST_DIR"), "/../ironkeel-core/tests/recorded");
    Run::new("cp").arg("-r").arg(recorded).arg(dir.path().join("ironkeel-support")).ok();
    let pack = || Run::new("tar").in_dir(&dir).words("-czf bundle ironkeel-support").ok();
    pack();
    ironkeel(&dir, "doctor --from bundle").ok().says("as it was at").says("No errors");
    fs::write(dir.path().join("ironkeel-support/evidence.json"), "{\"format\": 99}").unwrap();
    pack();
    ironkeel(&dir, "doctor --from bundle").exits(2).says("use a newer Ironkeel");
}

#[test]
fn bash_completes_a_command_and_each_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    let script = ironkeel(&dir, "completions bash").out()
        + "\nCOMP_WORDS=(ironkeel apply --tim) COMP_CWORD=2; _ironkeel ironkeel --tim apply; echo $COMPREPLY";
    assert_eq!(Run::new("bash").input(script).out(), "--timings");
    ironkeel(&dir, "completions bash").ok().never_says("agent").never_says("--relayed");
    ironkeel(&dir, "man pages").ok();
    let page = std::fs::read_to_string(dir.path().join("pages/ironkeel-backup-create.1")).unwrap();
    assert!(page.contains(concat!("ironkeel ", env!("CARGO_PKG_VERSION"))), "{page}");
    assert!(!dir.path().join("pages/ironkeel-agent.1").exists());
}

#[test]
fn too_few_open_files_are_named_before_any_connection() {
    let dir = tempfile::tempdir().unwrap();
    ironkeel(&dir, "init 203.0.113.[1:40]").ok();
    let limited = Run::new("/bin/sh").arg("-c").arg("ulimit -n 200; PATH= exec \"$0\" plan");
    limited
        .arg(IRONKEEL)
        .in_dir(dir.path())
        .exits(1)
        .says("288 open files are needed for 40 nodes");
}

#[test]
fn init_keeps_a_relative_path_relative() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("work/prod")).unwrap();
    for (file, wanted) in [("cluster.yaml", "../x"), ("prod/cluster.yaml", "../../x")] {
        let init = ironkeel(&dir, "init --ssh-config ../x 203.0.113.11 -c").arg(file);
        init.in_dir(dir.path().join("work")).ok();
        let text = fs::read_to_string(dir.path().join("work").join(file)).unwrap();
        assert!(text.replace('"', "").contains(&format!("configFile: {wanted}}}")), "{text}");
    }
}

#[test]
fn validate_refuses_what_would_be_misread() {
    let dir = tempfile::tempdir().unwrap();
    let head = "apiVersion: ironkeel/v1\nname: prod\nnodes: {name: a, address: 203.0.113.1, roles: [controller, worker]}\nkubernetes:\n  version: 1.34.3\n";
    let cases: [(&[u8], &str); 4] = [
        (b"  kubelet: {config: {maxPod: 50}}", "did you mean `maxPods`?"),
        (b"files: [{path: /etc, source: motd}]", "/etc is a directory"),
        (b"addons: [{name: a, manifests: 'https://example.test/a.yaml'}]", "this is a URL"),
        (b"# caf\xe9", "line 6 is not text in UTF-8"),
    ];
    let is_missed = |(line, error): &(&[u8], &str)| {
        fs::write(dir.path().join("cluster.yaml"), [head.as_bytes(), line].concat()).unwrap();
        let ran = ironkeel(&dir, "validate").run();
        ran.code != Some(2) || !ran.mentions(error)
    };
    assert_eq!(
        Vec::from_iter(cases.into_iter().filter(is_missed).map(|(_, error)| error)),
        [""; 0]
    );
}
