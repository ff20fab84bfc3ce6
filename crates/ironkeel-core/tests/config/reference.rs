//! The parts of the reference page that are written by hand.

use ironkeel_core::base::version::{self, v};
use ironkeel_core::config::owned;
use ironkeel_core::model::unit::Unit;

const REFERENCE: &str = include_str!("../../../../docs/config.md");

#[test]
fn the_references_example_is_valid() {
    let example = REFERENCE.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    assert_eq!(super::valid(example).nodes.len(), 4);
}

#[test]
fn the_references_versions_are_the_defaults() {
    use version::{OLDEST_CNI, OLDEST_CONTAINERD, OLDEST_COREDNS, OLDEST_ETCD, OLDEST_RUNC};
    let row = |minor| {
        let version::Versions { etcd, containerd, runc, cni, coredns, .. } =
            version::defaults(v(1, minor, 0));
        format!("| 1.{minor} | {etcd} | {containerd} | {runc} | {cni} | {coredns} |\n")
    };
    let table = format!(
        "---|\n{}| oldest accepted | {OLDEST_ETCD} | {OLDEST_CONTAINERD} | {OLDEST_RUNC} | {OLDEST_CNI} | {OLDEST_COREDNS} |\n",
        version::KUBERNETES_MINORS.map(row).collect::<String>()
    );
    assert!(REFERENCE.contains(&table), "docs/config.md should hold:\n{table}");
}

#[test]
fn the_references_owned_flags_are_owned() {
    for unit in Unit::ALL.into_iter().filter(|unit| unit.flags_key().is_some()) {
        let row = REFERENCE.lines().find(|row| row.starts_with(&format!("| {unit} | `"))).unwrap();
        for flag in row.split('`').skip(1).step_by(2) {
            assert!(owned::flag(unit, flag.trim_end_matches('*')).is_some(), "{unit} {flag}");
        }
    }
}
