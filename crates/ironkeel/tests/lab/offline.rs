//! The commands that touch no host: `init`, `schema` and `doctor --from`.

use std::fs;

use tempfile::TempDir;

use crate::harness::{IRONKEEL, Run};

fn ironkeel(dir: &TempDir, words: &str) -> Run {
    Run::new(IRONKEEL).bare_env().in_dir(dir).words(words)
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
    ironkeel(&dir, "validate").ok().says("1 controller and 2 workers");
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
    ironkeel(&dir, "doctor --from bundle").ok().says("Nothing was wrong.");
    fs::write(dir.path().join("ironkeel-support/evidence.json"), "{\"format\": 2}").unwrap();
    pack();
    ironkeel(&dir, "doctor --from bundle").exits(2).says("use a newer Ironkeel");
}

#[test]
fn bash_completes_a_command_and_each_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    let script = ironkeel(&dir, "completions bash").out()
        + "\nCOMP_WORDS=(ironkeel apply --tim) COMP_CWORD=2; _ironkeel ironkeel --tim apply; echo $COMPREPLY";
    assert_eq!(Run::new("bash").input(script).out(), "--timings");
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
