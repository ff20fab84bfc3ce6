//! Every first-boot config that Ironkeel makes, judged by the program that will read it.

use base64::Engine;
use ironkeel_core::model::boot::Os;
use ironkeel_core::render::first_boot::{self, FirstBootFiles, Settings, ignition};
use ironkeel_core::state::boot::InstallMarker;
use serde_json::Value;

use super::tool;
use crate::harness::{Run, items, text};

const LINKS: [&str; 5] = [
    "{}",
    "{prefix: 32, gateway: 192.0.2.1, resolvers: []}",
    "{vlan: 40, mtu: 9000}",
    "{bond: active-backup}",
    "{bond: 802.3ad, vlan: 40, mtu: 9000, mac: ['02:00:5e:00:53:02', '02:00:5e:00:53:03']}",
];

pub fn marker(host_key: &str) -> InstallMarker {
    let [cluster, node, ticket, host_key] = ["prod", "w1", "0123", host_key].map(str::to_owned);
    InstallMarker { format: 1, cluster, node, ticket, host_key }
}

/// With `extras`, it has all that is optional.
pub fn seed(os: Os, link: &str, extras: bool) -> (FirstBootFiles, InstallMarker) {
    let file = format!(
        "apiVersion: ironkeel/v1\nname: prod\nkubernetes: {{version: 1.34.3}}\nssh: {{user: admin}}\n\
         boot: {{keys: id.pub, link: {{gateway: 203.0.113.1, resolvers: [203.0.113.53]}}, \
                 profiles: {{name: os, os: flatcar, version: 4593.2.5}}}}\n\
         nodes: {{name: w1, address: 203.0.113.21, roles: [controller, worker], disk: {{serial: S1}}, link: {link}, \
                  mac: ['02:00:5e:00:53:01', '02:00:5e:00:53:02', '02:00:5e:00:53:03']}}\n"
    );
    let parsed = ironkeel_core::config::parse(&file);
    let cluster = parsed.cluster.unwrap_or_else(|| panic!("{:?}", parsed.diagnostics));
    let (private, public) = ironkeel_pki::new_host_key().expect("a key");
    let own = match os {
        Os::CloudInit => {
            "#cloud-config\nusers: [{name: guest}]\nssh_keys: {ed25519_public: theirs}\n"
        }
        _ => r#"{"ignition": {"version": "3.2.0"}, "passwd": {"users": [{"name": "guest"}]}}"#,
    };
    let (own, marker) = (first_boot::read_own(os, own).expect("a config"), marker(&public));
    let some = |text: &str| Vec::from_iter(extras.then(|| text.to_owned()));
    let settings = Settings {
        node: &cluster.nodes[0],
        link: &cluster.boot.machines["w1"].link,
        user: if extras { "admin" } else { "root" },
        keys: &[public],
        ntp: &some("ntp.example.test"),
        ca_certs: &some("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"),
        holds_reboots: cluster.holds_reboots,
        host_key: &private,
        marker: &marker,
        own: extras.then_some(&own),
    };
    (first_boot::seed(os, &settings), marker)
}

fn config(seed: &FirstBootFiles, name: &str) -> Value {
    let (_, content) =
        seed.files.iter().find(|(path, _)| path.ends_with(name)).expect("the config");
    serde_json::from_str(content.expose()).expect("JSON")
}

fn content(config: &Value, path: &str) -> String {
    let file =
        items(&config["storage"]["files"]).iter().find(|file| file["path"] == path).expect(path);
    let encoded = text(&file["contents"]["source"]).trim_start_matches("data:;base64,");
    String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).expect("base64"))
        .expect("text")
}

#[test]
fn ignition_takes_every_config() {
    let validate =
        |config: &Value| Run::new(tool("ignition-validate")).arg("-").input(config.to_string());
    let mut all = vec![ignition::live("core", &["ssh-ed25519 AAAA".to_owned()])];
    for (index, link) in LINKS.iter().enumerate() {
        all.extend(
            [Os::Flatcar, Os::Fcos]
                .map(|os| config(&seed(os, link, index % 2 == 0).0, "config.ign")),
        );
    }
    for config in &mut all {
        validate(config).ok().never_says("warning");
    }
    all[1]["storage"]["files"][0]["path"] = "not/absolute".into();
    validate(&all[1]).fails();
}

#[test]
fn reboots_are_held_from_the_first_boot() {
    for (os, path, line) in [
        (
            Os::Flatcar,
            ironkeel_core::model::layout::LOCKSMITHD_DROP_IN,
            "ConditionPathExists=!/etc/systemd/system/locksmithd.service.d/90-ironkeel.conf\n",
        ),
        (Os::Fcos, ironkeel_core::model::layout::ZINCATI_CONFIG, "strategy = \"fleet_lock\"\n"),
    ] {
        assert!(content(&config(&seed(os, "{}", false).0, "config.ign"), path).contains(line));
    }
}

#[test]
fn cloud_init_takes_every_config() {
    let folder = tempfile::tempdir().unwrap();
    let check = |kind: &str, content: &str| {
        std::fs::write(folder.path().join("config"), content).unwrap();
        Run::new(tool("cloud-init"))
            .words("schema --schema-type")
            .arg(kind)
            .arg("--config-file")
            .arg(folder.path().join("config"))
    };
    for (index, link) in LINKS.iter().enumerate() {
        let (seed, marker) = seed(Os::CloudInit, link, index == 0);
        let config = config(&seed, "seed.cfg");
        check("network-config", &config["network"].to_string()).ok().says("Valid schema");
        let user_data = text(&config["datasource"]["NoCloud"]["user-data"]);
        if index < 2 {
            check("cloud-config", user_data).ok().says("Valid schema").never_says("eprecated");
        }
        if index == 0 {
            let merged: Value =
                serde_json::from_str(user_data.trim_start_matches("#cloud-config")).unwrap();
            assert_eq!(
                Vec::from_iter(items(&merged["users"]).iter().map(|it| text(&it["name"]))),
                ["admin", "guest"]
            );
            assert_eq!(merged["ssh_keys"]["ed25519_public"], marker.host_key);
            check("cloud-config", &user_data.replace("hostname", "hostnmae")).fails();
            check(
                "network-config",
                &config["network"].to_string().replace("addresses", "adresses"),
            )
            .fails();
        }
    }
}

#[test]
fn the_host_key_is_one_that_openssh_reads() {
    let (seed, marker) = seed(Os::Flatcar, "{}", false);
    let key = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&key, content(&config(&seed, "config.ign"), "/etc/ssh/ssh_host_ed25519_key"))
        .unwrap();
    assert_eq!(Run::new("ssh-keygen").arg("-yf").arg(key.path()).out(), marker.host_key);
}

#[test]
fn a_vlan_on_a_bond_in_each_systems_words() {
    let mut all = String::new();
    for (os, link) in [
        (Os::Flatcar, LINKS[4]),
        (Os::Fcos, LINKS[4]),
        (Os::Flatcar, LINKS[2]),
        (Os::Fcos, LINKS[2]),
    ] {
        let config = config(&seed(os, link, false).0, "config.ign");
        let paths = items(&config["storage"]["files"]).iter().map(|file| text(&file["path"]));
        all.extend(
            paths
                .filter(|path| path.contains("etwork"))
                .map(|path| format!("==> {path}\n{}\n", content(&config, path))),
        );
    }
    insta::assert_snapshot!(all);
}
