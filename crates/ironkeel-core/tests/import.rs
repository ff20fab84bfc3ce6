//! The readers behind `init`.

use ironkeel_core::config;
use ironkeel_core::config::import::{self, Draft, Problem};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SHEET: &str = "\
name,address,mac,role
node1,203.0.113.11,02:00:5e:00:53:0a,controller
node2,203.0.113.12,02:00:5e:00:53:0b,\"controller, worker\"
node3,203.0.113.13,,controller
node4,203.0.113.21,,worker
";

const INI: &str = "\
# The rack by the door
[all]
node1 ansible_host=203.0.113.11
node2 ansible_host=192.0.2.12 ip=203.0.113.12   # two networks
node3 priv_ip=203.0.113.13 ansible_host=203.0.113.13 etcd_member_name='e 3'
node4:2222 ansible_host=203.0.113.21 ansible_become_pass=hunter22
bastion ansible_host=192.0.2.1 ansible_user=guard
printer ansible_host=192.0.2.9

[kube_control_plane]
node[1:3]

[etcd:children]
kube_control_plane

[kube_node]
node[2:4:2]

[k8s_cluster:children]
kube_control_plane
kube_node

[k8s_cluster:vars]
ansible_user = admin
kube_version=\"v1.33.4\"
motd={{ greeting }}

[all:vars]
ansible_user=nobody
";

const YAML: &str = "\
all:
  vars: {ansible_user: nobody}
  hosts:
    node1: {ansible_host: 203.0.113.11}
    node2: {ansible_host: 192.0.2.12, ip: 203.0.113.12}
    node3: {priv_ip: 203.0.113.13, ansible_host: 203.0.113.13, etcd_member_name: e 3}
    node4:
      ansible_host: 203.0.113.21
      ansible_port: 2222
      ansible_become_pass: !vault |
        3132
    bastion: {ansible_host: 192.0.2.1, ansible_user: guard}
    printer:
  children:
    k8s_cluster:
      vars: {ansible_user: admin, kube_version: v1.33.4, motd: '{{ greeting }}'}
      children:
        kube_control_plane: &three
          hosts:
            node[1:3]:
        kube_node:
          hosts: {node2: , node4: }
    etcd: *three
";

fn draft(text: &str) -> Result<Draft, Problem> {
    let mut draft = import::read(text)?;
    draft.complete(None, |_| Err("no such name".to_owned()))?;
    Ok(draft)
}

/// The file without its comments.
#[track_caller]
fn file(text: &str) -> String {
    let written = import::write(&draft(text).expect("a draft"));
    assert!(config::parse(&written).cluster.is_some(), "{written}");
    written.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect()
}

#[test]
fn both_forms_of_an_inventory_give_the_same_file_and_notes() {
    for text in [INI, YAML] {
        assert_eq!(
            file(text),
            "\
apiVersion: ironkeel/v1
name: kubernetes
kubernetes:
  version: 1.33.4
network: {podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16}
ssh: {user: admin, jump: guard@192.0.2.1}
nodes:
  - {name: node1, address: 203.0.113.11, roles: [controller]}
  - {name: node2, address: 203.0.113.12, roles: [controller, worker], ssh: {host: 192.0.2.12}}
  - {name: node3, address: 203.0.113.13, roles: [controller]}
  - {name: node4, address: 203.0.113.21, roles: [worker], ssh: {port: 2222}}
"
        );
        let notes = draft(text).unwrap().notes.join("\n");
        assert!(
            ["printer", "ansible_become_pass", "etcd_member_name, motd"]
                .iter()
                .all(|left| notes.contains(left))
                && !notes.contains("hunter22"),
            "{notes}"
        );
    }
}

#[test]
fn the_list_that_ansible_prints_is_an_inventory() {
    let listed = r#"{"_meta":{"hostvars":{"a":{"ansible_host":"203.0.113.11"}}},
        "all":{"children":["ungrouped","kube_control_plane"]},"kube_control_plane":{"hosts":["a"]}}"#;
    assert!(file(listed).ends_with("{name: a, address: 203.0.113.11, roles: [controller]}\n"));
}

#[test]
fn settings_that_cannot_change_later_are_carried_over_or_pointed_out() {
    let text = format!(
        "{INI}dns_domain=site.test\nkube_apiserver_port=8443\nkube_network_plugin=cilium\n\
         kube_vip_enabled=False\nkube_vip_address=203.0.113.9\n"
    );
    assert!(file(&text).contains("api: {port: 8443}\nnetwork: {dnsDomain: site.test, podSubnet"));
    assert!(draft(&text).unwrap().notes[0].contains("`network.backend: none`"));
}

#[test]
fn a_row_that_is_commented_out_is_listed() {
    assert_eq!(
        draft(&SHEET.replace("node4", "#node4")).unwrap().notes,
        ["left out line 5 (comments)"]
    );
}

#[test]
fn older_groups_name_the_same_roles() {
    for (controllers, workers, members) in [
        ("kube-master", "kube-node", "etcd"),
        ("kubernetes-master", "kubernetes-node", "etcd-node"),
        ("K8s-Masters", "k8s-workers", "ETCD"),
    ] {
        let text = format!(
            "[{controllers}]\n203.0.113.11\n[{workers}]\n203.0.113.21\n[{members}]\n203.0.113.31\n"
        );
        let nodes = "\
  - {name: cp1, address: 203.0.113.11, roles: [controller]}
  - {name: w1, address: 203.0.113.21, roles: [worker]}
  - {name: etcd1, address: 203.0.113.31, roles: [etcd]}\n";
        assert!(file(&text).ends_with(nodes), "{}", file(&text));
    }
}

#[test]
fn a_worker_with_etcd_becomes_a_controller_and_says_so() {
    let text = "[kube_control_plane]\n203.0.113.[1:2]\n[etcd]\n203.0.113.[1:3]\n[kube_node]\n203.0.113.3\n";
    assert!(
        file(text).ends_with("{name: cp3, address: 203.0.113.3, roles: [controller, worker]}\n")
    );
    assert!(draft(text).unwrap().notes[0].contains("became a control plane node too"));
}

#[test]
fn ranges_keep_their_zeros_and_take_letters() {
    let names = |word: &str| {
        Vec::from_iter(
            import::from_hosts(&[word.to_owned()])
                .unwrap()
                .machines
                .into_iter()
                .map(|machine| machine.name),
        )
    };
    assert_eq!(names("n[08:10]"), ["n08", "n09", "n10"]);
    assert_eq!(
        names("ops@r[a:b]n[1:3:2].example.test:22"),
        ["ran1", "ran3", "rbn1", "rbn3"].map(|name| format!("{name}.example.test"))
    );
}

#[test]
fn a_table_gives_the_same_file_however_it_is_saved() {
    let clean = file(SHEET);
    assert!(clean.contains("{name: node2, address: 203.0.113.12, roles: [controller, worker], mac: \"02:00:5e:00:53:0b\"}"), "{clean}");
    for saved in [
        format!("\u{feff}{}", SHEET.replace('\n', "\r\n")),
        format!("sep=;\n{}", SHEET.replace(',', ";")),
        SHEET.replace(',', "\t").replace("\t ", ", "),
        format!(
            "Machines of rack 4, as of May,,,\n,,,\n\n{}",
            SHEET.replace("\nnode3", "\n,,,\n\nnode3")
        ),
        SHEET.replace("role", "Purpose"),
        SHEET.replace("name", "rack,name").replace("\nnode", "\n#2,node"),
        SHEET.to_uppercase().replace("CONTROLLER", "Control Plane"),
        SHEET
            .replace("name,address,mac,role", " Host name , IP Address (v4),MAC-Address,Roles")
            .replace(".11,", ".11/24,"),
        SHEET
            .replace("02:00:5e:00:53:0a", "0200.5E00.530A")
            .replace("02:00:5e:00:53:0b", "2-0-5e-0-53-b"),
    ] {
        assert_eq!(file(&saved), clean, "{saved}");
    }
}

#[test]
fn what_is_ambiguous_or_too_large_is_refused_with_its_place() {
    let crowd =
        |name| format!("[masters]\nn[1:5000]\n[all:vars]\n{name}={}\n", "x".repeat(1_500_000));
    let many_groups: String =
        (0..3000).map(|index| format!("[g{index}:children]\ng{}\n", index + 1)).collect();
    for (text, expected) in [
        (SHEET.replace("\"", ""), "line 3 has more cells"),
        (
            SHEET.replace(",worker", ",wroker").replace("\nnode4", "\n\nnode4"),
            "line 6: `wroker` is not a role",
        ),
        (SHEET.replace("203.0.113.13", ""), "line 4: this row has no address"),
        (
            SHEET.replace("02:00:5e:00:53:0b", "02005E00530A"),
            "line 2 and line 3 both have the MAC address",
        ),
        (SHEET.replace("02:00:5e:00:53:0b", "2.00E+10"), "line 3: `2.00E+10` is not a MAC"),
        (SHEET.replace(",,controller", ",,\"controller"), "line 4 opens a quote"),
        (SHEET.replace("address", "BMC"), "the column `BMC` holds addresses"),
        (SHEET.replace("name,", "ip,"), "the columns `ip` and `address` mean the same"),
        (SHEET.replace("name,address,mac,role\n", ""), "nor a table with a header"),
        (INI.replace("ip=203.0.113.12", "ip={{x}}"), "line 4: `ip` is a template"),
        (INI.replace(" ansible_host=203.0.113.11", ""), "line 3: cannot find the address of node1"),
        (INI.replace("node[1:3]", "node[3:1]"), "line 11: this is not a host"),
        (INI.replace("node[1:3]", "n[1:99999999999]"), "more than 5000 machines"),
        (INI.replace("node[1:3]", "n[1:999][1:999][1:999]"), "more than 5000 machines"),
        (INI.replace("[etcd:children]", "[etcd]"), "line 14: `kube_control_plane` is a group"),
        ("ip,labels\n203.0.113.1,type=cp\n203.0.113.2,rack=2\n".to_owned(), "line 3: the labels"),
        (crowd("ansible_user"), "`ansible_user` holds more than 4096 bytes"),
        (crowd("dns_domain"), "`dns_domain` holds more than 4096 bytes"),
        (format!("[{}]\nn[1:5000]\n", "g".repeat(1_500_000)), "a name of more than 255 bytes"),
        (INI.to_owned() + &many_groups, "more than 1000 groups"),
        (YAML.replace("    printer:\n", "    node1:\n"), "line 13: `node1` is given twice"),
    ] {
        let (message, _) = draft(&text).expect_err(expected);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn the_ranges_suit_the_machines() {
    let sheet = |network: &str, machines: usize| {
        let row = |n: usize| format!("n{n},{network}.{}.{}\n", n / 250, 1 + n % 250);
        format!("name,address\n{}", String::from_iter((0..machines).map(row)))
    };
    for (network, machines, ranges) in [
        ("198.18", 256, "podSubnet: 10.244.0.0/16, serviceSubnet: 10.96.0.0/16"),
        ("198.18", 257, "podSubnet: 10.244.0.0/14, serviceSubnet: 10.96.0.0/16"),
        ("198.18", 5000, "podSubnet: 10.192.0.0/10, serviceSubnet: 10.96.0.0/16"),
        ("10.244", 3, "podSubnet: 10.128.0.0/16, serviceSubnet: 10.96.0.0/16"),
        ("10.96", 3, "podSubnet: 10.244.0.0/16, serviceSubnet: 10.128.0.0/16"),
    ] {
        assert!(file(&sheet(network, machines)).contains(ranges), "{network} {machines}");
    }
}

#[test]
fn labels_and_the_groups_of_k3s_give_roles() {
    let nodes = |text: &str| file(text).split_once("nodes:\n").unwrap().1.to_owned();
    assert_eq!(
        nodes(
            "hostname,ip_address,labels\na,203.0.113.1,type=worker|rack=r1\nb,203.0.113.2,type=cp\n"
        ),
        "  - {name: a, address: 203.0.113.1, roles: [worker], labels: {rack: r1, type: worker}}\n  \
         - {name: b, address: 203.0.113.2, roles: [controller], labels: {type: cp}}\n"
    );
    let wanted = "  - {name: w1, address: 203.0.113.1, roles: [worker]}\n  - {name: cp1, address: 203.0.113.2, roles: [controller]}\n";
    for text in [
        "[agent]\n203.0.113.1\n[server]\n203.0.113.2\n",
        "[rke2_agents]\n203.0.113.1\n[rke2_servers]\n203.0.113.2\n",
        "[servers]\n203.0.113.[1:2]\n[workers]\n203.0.113.1\n[masters]\n203.0.113.2\n",
        "ip,role\n203.0.113.1,agent\n203.0.113.2,server\n",
    ] {
        assert_eq!(nodes(text), wanted, "{text}");
    }
    assert!(nodes("name,ip,kind\na,203.0.113.1,server\n").contains("[controller, worker]"));
}

#[test]
fn groups_that_hold_each_other_end() {
    assert!(draft("[a:children]\nmasters\n[masters:children]\na\n[a]\n203.0.113.1\n").is_ok());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_gives_a_message_or_a_file_that_parses(sample in 0..3_usize, at in any::<prop::sample::Index>(), cut in 0..12_usize, junk in "[\\[\\]:=,;\"'{}#é \n\\-*&a-z0-9]{0,5}") {
        let clean = [SHEET, INI, YAML][sample];
        let at = at.index(clean.len());
        if let Ok(draft) = draft(&[&clean[..at], &junk, clean.get(at + cut..).unwrap_or_default()].concat()) {
            let written = config::parse(&import::write(&draft)).written.unwrap();
            prop_assert_eq!(written["nodes"].as_array().unwrap().len(), draft.machines.len());
        }
    }

    #[test]
    fn a_value_stays_one_value(key in "[ -z]{1,20}") {
        let mut draft = draft(SHEET).unwrap();
        draft.machines[0].ssh.insert("key", key.clone());
        let written = config::parse(&import::write(&draft)).written.unwrap();
        prop_assert_eq!(&written["nodes"][0]["ssh"], &serde_json::json!({"key": key}));
    }

    #[test]
    fn any_order_of_columns_and_delimiter_reads_alike(order in Just(vec![0, 1, 2, 3]).prop_shuffle(), delimiter in prop::sample::select(vec![",", ";", "\t", "|"]), end in prop::sample::select(vec!["\n", "\r\n", "\r", "\n\n"])) {
        let plain = SHEET.replace("\"controller, worker\"", "controller+worker");
        let row = |line: &str| Vec::from_iter(order.iter().filter_map(|index| line.split(',').nth(*index))).join(delimiter) + end;
        prop_assert_eq!(file(&plain.lines().map(row).collect::<String>()), file(SHEET));
    }
}

#[test]
fn nodes_with_public_addresses_get_wireguard() {
    for (address, is_public) in
        [("100.64.0.9", false), ("fd00::9", false), ("100.128.0.9", true), ("2400::9", true)]
    {
        let file = import::write(
            &import::read(&format!("name,address,role\ncp1,{address},controller\n")).unwrap(),
        );
        assert_eq!(file.contains("backend: wireguard"), is_public, "{file}");
    }
}
