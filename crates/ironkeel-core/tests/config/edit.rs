//! Edits of a file's text.

use ironkeel_core::config::edit::{set, values};
use ironkeel_core::config::import;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const FILE: &str = r#"# top é
apiVersion: ironkeel/v1
name: "prod"   # its name
kubernetes:
  # about the version
  version: 1.33.4 # pinned
api: {vip: 203.0.113.10}  # floats
mystery: |
  kept # as text
ssh: &ssh
  user: 'it''s'  # who
# the machines
nodes:
  # rack 1
  - {name: cp1, address: 203.0.113.11, roles: [controller]}
  - name: w1  # the big one
    address: 203.0.113.21
    roles:
      - worker
    labels: {a: b,
      # between
      c: d}
# end
"#;

fn edited(source: &str, path: Value, value: Value) -> String {
    set(source, path.as_array().expect("a path"), &value)
        .unwrap_or_else(|why| panic!("{path}: {why}"))
}

#[test]
fn only_the_value_changes() {
    for (path, value, old, new) in [
        (json!(["name"]), json!("lab"), "\"prod\"", "lab"),
        (json!(["kubernetes", "version"]), json!("1.34.3"), "1.33.4", "1.34.3"),
        (json!(["kubernetes", "version"]), json!(null), " 1.33.4", ""),
        (json!(["api", "port"]), json!("443"), ".10}", ".10, port: 443}"),
        (json!(["api", "vip"]), json!(null), " {vip: 203.0.113.10}", ""),
        (json!(["ssh", "user"]), json!("a: b #c"), "'it''s'", "\"a: b #c\""),
        (json!(["ssh", "port"]), json!("22"), "# who", "# who\n  port: 22"),
        (json!(["boot", "dhcp"]), json!("off"), "# who", "# who\nboot: {dhcp: off}"),
        (json!(["nodes", 0, "address"]), json!(null), "address: 203.0.113.11, ", ""),
        (json!(["nodes", 0, "roles"]), json!(null), ", roles: [controller]", ""),
        (json!(["nodes", 1, "roles"]), json!(["etcd"]), "\n      - worker", " [etcd]"),
        (
            json!(["nodes", 1, "disk", "size"]),
            json!("<1TB"),
            "c: d}",
            "c: d}\n    disk: {size: \"<1TB\"}",
        ),
        (json!(["nodes", 2]), json!({"name": "w2"}), "c: d}", "c: d}\n  - {name: w2}"),
        (
            json!(["nodes", 0]),
            json!(null),
            "  - {name: cp1, address: 203.0.113.11, roles: [controller]}\n",
            "",
        ),
    ] {
        assert_eq!(edited(FILE, path, value), FILE.replacen(old, new, 1));
    }
}

#[test]
fn an_emptied_value_comes_back_to_its_place() {
    let path = json!(["kubernetes", "version"]);
    assert_eq!(edited(&edited(FILE, path.clone(), json!(null)), path, json!("1.33.4")), FILE);
    let size = json!(["nodes", 1, "disk", "size"]);
    assert_eq!(edited(&edited(FILE, size.clone(), json!("1TB")), size, json!(null)), FILE);
    for empty in ["a: 1\nnodes: # all\n", "a: 1\nnodes: [] # all\n"] {
        let one = edited(empty, json!(["nodes", 0]), json!({"name": "n"}));
        assert_eq!(one, "a: 1\nnodes: # all\n  - {name: n}\n");
        assert_eq!(edited(&one, json!(["nodes", 0]), json!(null)), "a: 1\nnodes: # all\n");
    }
}

#[test]
fn a_shared_value_changes_for_one_or_not_at_all() {
    let file = "nodes:\n- &first {name: a, ssh: &ssh {user: u}}\n- {<<: *first, name: b}\n- {name: c, ssh: *ssh}\n";
    let user = |index: usize| [json!("nodes"), json!(index), json!("ssh"), json!("user")];
    assert!(set(file, &user(0), &json!("x")).unwrap_err().contains("anchor"));
    assert!(set(file, &user(1), &json!("x")).unwrap().contains("name: b, ssh: {user: x}}"));
    assert!(set(file, &user(2), &json!("x")).unwrap().contains("name: c, ssh: {user: x}}"));
    assert_eq!(set("a: [", &user(0), &json!("x")), Err("fix the YAML first"));
    assert_eq!(set(file, &user(9), &json!("x")), Err("the file has no such entry"));
}

#[test]
fn pasted_machines_join_those_that_are_there() {
    let join = |file: &str, pasted| import::join(file, pasted, |_| Err("no DNS".to_owned()));
    let (first, _) = join(&import::write(&Default::default()), "ops@203.0.113.[11:13]").unwrap();
    assert!(ironkeel_core::config::parse(&first).cluster.is_some(), "{first}");
    assert_eq!(values(&first).unwrap()["ssh"], json!({"user": "ops"}));
    let (more, _) = join(FILE, "ops@203.0.113.22\n").unwrap();
    let entry = "c: d}\n  - {name: w2, address: 203.0.113.22, roles: [worker], ssh: {user: ops}}";
    assert_eq!(more, FILE.replace("c: d}", entry));
    let (table, _) = join(FILE, "name,ip,role\ncp2,203.0.113.12,master\n").unwrap();
    assert!(table.contains("{name: cp2, address: 203.0.113.12, roles: [controller]}"));
    let (same, notes) = join(FILE, "203.0.113.21").unwrap();
    assert_eq!((&*same, &*notes[0]), (FILE, "left out 203.0.113.21, which is in the file"));
    let blank = json!({"name": "", "address": "", "roles": ["controller"]});
    let begun = edited(&import::write(&Default::default()), json!(["nodes", 0]), blank);
    assert_eq!(values(&join(&begun, "ops@203.0.113.[11:13]").unwrap().0), values(&first));
    assert!(join(FILE, "203.0.113.1, 203.0.113.2").unwrap_err().1.contains("not commas"));
    assert!(join(FILE, "nowhere").unwrap_err().0.contains("no DNS"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_series_of_edits_loses_a_comment(edits in prop::collection::vec((0..9_usize, prop::option::of("[ -z]{0,8}é?")), 1..12)) {
        let paths = [
            "/name", "/kubernetes/version", "/api/vip", "/api/port", "/ssh/user", "/boot/link/gateway",
            "/nodes/0/address", "/nodes/1/name", "/nodes/1/labels/e",
        ];
        let mut text = FILE.to_owned();
        for (index, value) in edits {
            let step = |step: &str| step.parse::<u64>().map_or(json!(step), Value::from);
            text = edited(&text, paths[index].split('/').skip(1).map(step).collect(), json!(value));
            let now = values(&text).unwrap();
            prop_assert_eq!(now.pointer(paths[index]).and_then(Value::as_str), value.as_deref());
        }
        for comment in FILE.lines().filter_map(|line| Some(&line[line.find('#')?..])) {
            prop_assert!(text.contains(comment), "{comment} is gone from\n{text}");
        }
    }

    #[test]
    fn any_text_is_edited_or_refused(source in "([abé]|: |:|- |\n| |[\\[\\]{},#'\"|?~]|&x |\\*x){0,24}", remove: bool) {
        for path in [json!(["a"]), json!(["a", 0]), json!(["a", "b"]), json!(["b", 1, "a"])] {
            let value = json!((!remove).then_some("v"));
            if let Ok(text) = set(&format!("a: {source}"), path.as_array().unwrap(), &value) {
                prop_assert!(values(&text).is_some());
            }
        }
    }
}

fn pasted(file: &str, text: &str) -> (String, String) {
    let (file, notes) = import::join(file, text, |_| Err("no DNS".to_owned())).expect("machines");
    (file, notes.join("\n"))
}

#[test]
fn a_second_paste_takes_etcd_from_no_controller() {
    let workers = "name,ip,role\nw1,203.0.113.21,worker\n";
    let sheet = "name,ip,role\ncp1,203.0.113.11,controller\ncp2,203.0.113.12,controller\n";
    let file = pasted(&pasted(&import::write(&Default::default()), workers).0, sheet).0;
    for inventory in [
        "[kube_control_plane]\nthird ip=203.0.113.13\n[etcd:children]\nkube_control_plane\n",
        "[etcd]\nthird ip=203.0.113.13\n",
    ] {
        let text = pasted(&file, inventory).0;
        let cluster = ironkeel_core::config::parse(&text).cluster.expect(&text);
        let members = cluster.with_role(ironkeel_core::model::Role::Etcd).map(|it| &it.name);
        assert_eq!(Vec::from_iter(members), ["cp1", "cp2", "third"]);
    }
}

#[test]
fn a_first_paste_overwrites_nothing_that_was_typed() {
    let file = import::write(&Default::default());
    let file = edited(&file, json!(["kubernetes", "version"]), json!("1.33.4"));
    let file = edited(&file, json!(["ssh", "user"]), json!("me"));
    let inventory = "[kube_control_plane]\ncp1 ip=203.0.113.11\n[all:vars]\nansible_user=ops\n\
        kube_version=1.32.3\nkube_pods_subnet=10.9.0.0/16\n";
    let (text, notes) = pasted(&file, inventory);
    let now = values(&text).unwrap();
    let read = ["/kubernetes/version", "/ssh/user", "/nodes/0/ssh/user", "/network/podSubnet"];
    assert_eq!(read.map(|it| now.pointer(it).unwrap()), ["1.33.4", "me", "ops", "10.9.0.0/16"]);
    for note in ["kept kubernetes.version 1.33.4", "kept ssh.user me", "set network.podSubnet"] {
        assert!(notes.contains(note), "{notes}");
    }
}

#[test]
fn another_machine_at_a_taken_address_is_refused() {
    let refused = import::join(FILE, "name,ip\nw9,203.0.113.21\n", |_| Err(String::new()));
    assert!(refused.unwrap_err().0.ends_with("w9 has the address 203.0.113.21, as w1 does"));
    assert_eq!(pasted(FILE, "name,ip\nw1,203.0.113.21\n").0, FILE);
}

#[test]
fn a_map_that_is_set_keeps_each_comment_on_its_line() {
    let file =
        "labels:\n  rack: a  # left\n  # fast\n  disk: ssd\n  old: x  # soon gone\nname: n\n";
    for (value, wanted) in [
        (json!({"rack": "b", "disk": "ssd", "old": "x"}), file.replace("rack: a", "rack: b")),
        (json!({"row": "a", "disk": "ssd", "old": "x"}), file.replace("rack", "row")),
        (json!({"rack": "a", "disk": "ssd"}), file.replace("old: x  ", "")),
        (json!({"rack": "a", "old": "x"}), file.replace("  disk: ssd\n", "")),
        (
            json!({"rack": "a", "disk": "ssd", "old": "x", "new": "y"}),
            file.replace("name:", "  new: y\nname:"),
        ),
    ] {
        assert_eq!(edited(file, json!(["labels"]), value), wanted);
    }
}
