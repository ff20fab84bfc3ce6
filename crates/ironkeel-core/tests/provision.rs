//! What the file may say of blank machines, which disk is chosen, and when an install is armed.

use ironkeel_core::config;
use ironkeel_core::model::Cluster;
use ironkeel_core::model::boot::vendor::Part;
use ironkeel_core::model::boot::{BootFile, Dhcp, Os, placeholders};
use ironkeel_core::plan::install::disk::{Disk, DiskContent, Hardware, Uplink, Volume};
use ironkeel_core::plan::install::stage::{BootProgress, BootStage};
use ironkeel_core::plan::install::{self, Contact, Task};
use ironkeel_core::render::first_boot;
use ironkeel_core::state::boot::{self, BootState, Install, InstallMarker, InstallPhase};
use ironkeel_core::state::stored::read_versioned;
use serde_json::json;

const FILE: &str = "\
apiVersion: ironkeel/v1
name: prod
kubernetes: {version: 1.34.3}
ssh: {user: core}
boot:
  interface: eth1
  keys: id.pub
  link: {gateway: 203.0.113.1}
  profiles:
    - {name: flatcar, os: flatcar, version: 4593.2.5}
    - {name: fcos, os: fcos, version: 44.20260802.3.1, arch: arm64}
    - {name: own, os: custom, kernel: {file: linux}, initrd: {file: initrd}, args: quiet}
nodes:
  - {name: cp1, address: 203.0.113.11, roles: [controller, worker]}
  - {name: w1, address: 203.0.113.21, roles: worker, mac: '02:00:5e:00:53:01', disk: {serial: S1}}
";

const OVH: &str = "applicationKey: k, applicationSecret: {env: S}, consumerKey: {env: C}";

#[track_caller]
fn cluster(old: &str, new: &str) -> Cluster {
    let parsed = config::parse(&FILE.replace(old, new));
    parsed.cluster.unwrap_or_else(|| panic!("{:?}", parsed.diagnostics))
}

#[test]
fn each_mistake_is_one_error() {
    for (old, new, error) in [
        ("{serial: S1}", "{erase: true}", "nothing says which disk of w1"),
        ("{serial: S1}", "{id: /dev/sda}", "may be another disk at the next boot"),
        ("{serial: S1}", "{size: 480}", "is not a size"),
        ("{serial: S1}", "/dev/sda", "must be a map"),
        (" mac: '02:00:5e:00:53:01',", "", "has no `mac`"),
        ("S1}", "S1}, profile: debian", "there is no profile `debian`"),
        ("S1}", "S1}, bootAddress: 203.0.113.11", "cp1 and w1 both have the address"),
        ("S1}", "S1}, link: {mac: '02:00:5e:00:53:02'}", "not among the MAC addresses of w1"),
        ("S1}", "S1}, link: {prefix: 28}", "cannot have the gateway 203.0.113.1"),
        ("S1}", "S1}, bmc: {ipmi: bmc.test, user: a}", "has no `bmc.password`"),
        ("S1}", "S1}, bmc: {ipmi: bmc.test, user: a, password: hunter2}", "must be a map"),
        (
            "S1}",
            "S1}, bmc: {redfish: 'http://bmc.test', user: a, password: {env: P}}",
            "in the clear",
        ),
        ("S1}", "S1}, bmc: {redfish: 'https://bmc.test', command: x}", "exactly one of"),
        ("worker]}", "worker], link: {mtu: 9000}}", "is for a node whose OS Ironkeel installs"),
        ("ssh: {user: core}", "", "which account to make"),
        ("{user: core}", "{user: 'a,b'}", "cannot be the name of an account"),
        ("  keys: id.pub\n", "", "`boot.keys` is missing"),
        ("  link: {gateway: 203.0.113.1}\n", "", "`boot.link.gateway` is missing"),
        ("4593.2.5", "current", "is not a release"),
        ("44.20260802.3.1", "4593.2.5", "is not a release"),
        ("4593.2.5", "4593.2.5, channel: stabel", "is not a channel"),
        ("113.21", "113.255", "first or last address"),
        ("S1}", "S1}, bootAddress: 203.0.113.1", "the gateway and w1 both have"),
        ("S1}", "S1}, bmc: {command: ./pdu 7}", "no shell splits"),
        (
            "roles:",
            "bmc: {ipmi: bmc.test, user: a, password: {env: P}}, roles:",
            "cp1 and w1 have the same BMC",
        ),
        ("os: fcos", "os: cloud-init", "image` is missing"),
        ("{file: linux}", "{url: 'https://example.test/linux'}", "sha256` is missing"),
        ("args: quiet", "args: 'quiet || shell'", "iPXE would take `||`"),
        ("args: quiet", "args: 'a=${net0/mac}'", "iPXE would take"),
        ("args: quiet", "args: hostname=@nmae@", "@nmae@ cannot stand"),
        ("args: quiet", "args: url=@answers@", "answers` is missing"),
        ("os: flatcar", "os: flatcar, live: fcos", "does not install `os: flatcar`"),
        ("os: flatcar", "os: debian", "`version` means nothing for `os: debian`"),
        ("S1}", "S1}, bmc: {command: x, cipherSuite: 3}", "means nothing for `command`"),
        (
            "S1}",
            "S1}, profile: own, bmc: {hetzner: 7, user: a, password: {env: P}}",
            "cannot boot your own",
        ),
        ("S1}", &format!("S1}}, bmc: {{ovh: ../me, {OVH}}}"), "is not a service name"),
        ("S1}", &format!("S1}}, bmc: {{ovh: ns1.test, endpoint: eu, {OVH}}}"), "is not a region"),
        ("args: quiet", "merge: extra.ign", "means nothing for `os: custom`"),
    ] {
        assert!(FILE.contains(old), "{old}");
        let found = config::parse(&FILE.replace(old, new)).diagnostics;
        assert!(found.len() == 1 && found[0].message.contains(error), "{new}: {found:#?}");
    }
}

#[test]
fn the_manuals_example_is_valid() {
    let example = include_str!("../../../docs/boot.md")
        .split("```")
        .find_map(|it| it.strip_prefix("yaml\n"))
        .unwrap();
    assert!(!cluster(FILE, example).boot.machines.is_empty());
}

fn hardware() -> Hardware {
    let disk = |path: &str, gigabytes: u64, serial: &str, content| Disk {
        path: path.to_owned(),
        bytes: gigabytes * 1_000_103_000,
        serial: serial.to_owned(),
        model: "Acme SSD".to_owned(),
        wwn: format!("0x5000{}", serial.to_lowercase()),
        ids: vec![format!("ata-{serial}")],
        content,
        ..Disk::default()
    };
    let disks = vec![
        disk("/dev/sda", 4000, "D1", DiskContent::Data),
        disk("/dev/sdb", 480, "S1", DiskContent::Empty),
        disk("/dev/sdc", 960, "S10", DiskContent::Unfinished),
        disk("/dev/sdd", 4000, "D2", DiskContent::InUse),
    ];
    Hardware { live: true, disks, ..Hardware::default() }
}

#[test]
fn a_disk_is_written_only_if_it_alone_matches_and_may_go() {
    for (selector, wanted) in [
        ("{serial: s1}", "/dev/sdb"),
        ("{wwn: naa.5000S10}", "/dev/sdc"),
        ("{id: /dev/disk/by-id/ata-S1}", "/dev/sdb"),
        ("{size: 480GB}", "/dev/sdb"),
        ("{size: '<500GiB', model: acme_ssd}", "/dev/sdb"),
        ("{size: '<1TB'}", "disk-ambiguous"),
        ("{size: 4TB, erase: true}", "disk-ambiguous"),
        ("{serial: S}", "disk-not-found"),
        ("{serial: S1, size: 960GB}", "disk-not-found"),
        ("{serial: D1}", "disk-not-empty"),
        ("{serial: D1, erase: true}", "/dev/sda"),
        ("{serial: D2}", "disk-not-empty"),
        ("{serial: D2, erase: true}", "/dev/sdd"),
    ] {
        let (machine, found) = (&cluster("{serial: S1}", selector).boot.machines["w1"], hardware());
        match found
            .choose("w1", &machine.disk)
            .and_then(|disk| found.permit("w1", machine, disk, false).map(|()| disk))
        {
            Ok(disk) => assert_eq!(disk.path, wanted, "{selector}"),
            Err(finding) => {
                assert_eq!(finding.id.as_str(), wanted, "{selector}");
                assert!(finding.cause.unwrap().contains(
                    "/dev/sdb: 480.0GB, serial S1, wwn 0x5000s1, model Acme SSD, id ata-S1, empty"
                ));
            }
        }
    }
}

#[test]
fn only_a_silent_newcomer_is_armed_without_an_order() {
    let (image, own) = (cluster("eth1", "eth1"), cluster("S1}", "S1}, profile: own"));
    let entry = |phase, reinstall| {
        Some(Install { phase, ticket: "t".to_owned(), reinstall, host_key: None })
    };
    for (cluster, entry, contact, wanted) in [
        (&image, None, Contact::Silent, Some(Task::Boot)),
        (&image, None, Contact::Live, Some(Task::Write)),
        (&image, None, Contact::Running, None),
        (&image, None, Contact::Refusing, None),
        (&image, entry(InstallPhase::Armed, false), Contact::Running, None),
        (&image, entry(InstallPhase::Armed, true), Contact::Running, Some(Task::Boot)),
        (&image, entry(InstallPhase::Written, false), Contact::Silent, Some(Task::Await)),
        (&image, entry(InstallPhase::Done, false), Contact::Silent, None),
        (&cluster("  interface: eth1\n", ""), None, Contact::Silent, None),
        (&own, None, Contact::Silent, None),
        (&hosted(), None, Contact::Refusing, Some(Task::Boot)),
        (&hosted(), None, Contact::Running, None),
        (&hosted(), entry(InstallPhase::Armed, false), Contact::Live, Some(Task::Boot)),
        (&hosted(), entry(InstallPhase::Done, false), Contact::Silent, None),
        (&own, entry(InstallPhase::Armed, true), Contact::Silent, Some(Task::Boot)),
    ] {
        assert_eq!(
            install::task(cluster, "w1", entry.as_ref(), contact, false),
            wanted,
            "{entry:?} {contact:?}"
        );
        assert_eq!(
            install::task(cluster, "w1", entry.as_ref(), contact, true),
            None,
            "a member is never installed"
        );
    }
}

#[test]
fn state_and_marker_of_format_1_open_and_one_order_is_one_install() {
    let state = r#"{"format": 1, "machines": {"w1": {"phase": "done", "ticket": "a", "reinstall": false, "hostKey": "k"}}}"#;
    let marker = r#"{"format": 1, "cluster": "prod", "node": "w1", "ticket": "a", "hostKey": "k"}"#;
    let mut state: BootState = read_versioned(state, boot::FORMAT).unwrap();
    let old: InstallMarker = read_versioned(marker, boot::FORMAT).unwrap();
    assert!(
        old.fulfils(&BootState::default().arm("w1", "b".to_owned(), false)),
        "a lost state costs no disk"
    );

    let ordered = state.arm("w1", "c".to_owned(), true);
    assert_eq!(
        state.arm("w1", "d".to_owned(), false),
        ordered,
        "a second run goes on with the order"
    );
    assert!(
        !old.fulfils(&ordered) && InstallMarker { ticket: "c".to_owned(), ..old }.fulfils(&ordered)
    );
}

#[test]
fn vendors_files_are_found_by_their_own_lists() {
    let profiles = cluster("eth1", "eth1").boot.profiles;
    let find = |profile: &str, part, index: &str| match &profiles[profile].image {
        Some(BootFile::Vendor(release, _)) => {
            release.find(part, index).map(|(download, digest)| (download.file, digest))
        }
        other => panic!("{other:?}"),
    };
    let (name, [md5, sha256, sha512]) =
        ("flatcar_production_image.bin.bz2", [32, 64, 128].map(|it| "a".repeat(it)));
    let weak = format!("# MD5 HASH\n{md5}  {name}\n");
    assert_eq!(find("flatcar", Part::Image, &weak), None);
    let url = format!("stable.release.flatcar-linux.net/amd64-usr/4593.2.5/{name}");
    assert_eq!(
        find("flatcar", Part::Image, &format!("{weak}# SHA512 HASH\n{sha512}  {name}\n")),
        Some((url, sha512))
    );

    let meta = |path: &str| {
        json!({"images": {"live-kernel": {"path": path, "sha256": sha256}}}).to_string()
    };
    let url =
        "builds.coreos.fedoraproject.org/prod/streams/stable/builds/44.20260802.3.1/aarch64/kernel"
            .to_owned();
    assert_eq!(find("fcos", Part::Kernel, &meta("kernel")), Some((url, sha256.clone())));
    assert_eq!(find("fcos", Part::Kernel, &meta("../../kernel")), None);
    assert!(profiles["fcos"].rootfs.is_some() && profiles["flatcar"].rootfs.is_none());
}

#[test]
fn a_blank_with_no_value_is_an_error() {
    let cluster = cluster("eth1", "eth1");
    let values =
        placeholders::values(&cluster.boot, &cluster.nodes[1], &cluster.boot.machines["w1"], &[]);
    assert_eq!(
        placeholders::fill("@core @name@ @mac@", &values).unwrap(),
        "@core w1 02:00:5e:00:53:01"
    );
    assert_eq!(placeholders::fill("clearpart --drives=@disk@", &values), Err("@disk@"));
}

#[test]
fn only_whole_public_keys_are_read() {
    let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
    assert_eq!(
        first_boot::read_keys(&format!("# mine\r\n\r\n{key} me@example.test\r\n")).unwrap(),
        [key]
    );
    for text in
        ["", &key[..key.len() - 4], "-----BEGIN OPENSSH PRIVATE KEY-----", &format!("no-pty {key}")]
    {
        assert!(first_boot::read_keys(text).is_err(), "{text}");
    }
}

#[test]
fn a_loop_is_told_from_a_stall() {
    let cause = |loads| {
        let sighting = BootProgress {
            stage: BootStage::Loader,
            serial: 1,
            address: None,
            loads,
            trouble: None,
        };
        BootStage::Loader.stall(Dhcp::Off, false, Some(&sighting)).0
    };
    assert!(cause(2).contains("most likely Secure Boot") && cause(9).contains("again and again"));
}

#[test]
fn a_cloud_config_means_what_cloud_init_would_take_it_for() {
    let own =
        first_boot::read_own(Os::CloudInit, "#cloud-config\na: [0644, '0644', yes, 'yes', 10]\n");
    assert_eq!(own.unwrap()["a"], json!([420, "0644", true, "yes", 10]));
}

fn hosted() -> Cluster {
    cluster("mac: '02:00:5e:00:53:01'", &format!("bmc: {{ovh: ns1.test, {OVH}}}"))
}

#[test]
fn a_hosted_server_gets_a_routed_address_and_the_rest_from_its_rescue_system() {
    let (boot, mut found) = (hosted().boot, hardware());
    assert!(!boot.serves("w1") && boot.live_user("w1") == Some("root"));
    assert!(found.complete("w1", &boot.machines["w1"].link).is_err());
    let (gateway, mac) = ([100, 64, 0, 1].into(), "02:00:5e:00:53:07".to_owned());
    found.uplink = Some(Uplink { mac: mac.clone(), gateway, resolvers: vec![gateway] });
    let link = found.complete("w1", &boot.machines["w1"].link).unwrap();
    assert_eq!(
        (link.prefix, link.gateway, link.macs, link.resolvers),
        (32, Some(gateway), vec![mac], vec![gateway])
    );
    let own = &cluster("eth1", "eth1").boot.machines["w1"].link;
    assert_eq!(found.complete("w1", own).unwrap(), *own);
}

#[test]
fn another_disk_is_named_if_it_shares_an_array_or_has_a_label_to_boot_by() {
    let volume = |disk: &str, label: &str, id: &str| Volume {
        disk: disk.to_owned(),
        label: label.to_owned(),
        whole: Some(("the array md0".to_owned(), id.to_owned())),
    };
    let volumes = vec![
        volume("/dev/sda", "boot", "a"),
        volume("/dev/sdb", "", "a"),
        volume("/dev/sdc", "BOOT", "b"),
        volume("/dev/sdd", "data", "c"),
    ];
    let (found, machine) =
        (Hardware { volumes, ..hardware() }, &cluster("eth1", "eth1").boot.machines["w1"]);
    let said =
        Vec::from_iter(found.neighbours("w1", &found.disks[0]).into_iter().map(|it| it.message));
    assert!(
        matches!(&said[..], [array, label] if array.starts_with("/dev/sdb of w1 shares the array md0") && label.contains("`BOOT`")),
        "{said:?}"
    );
    let refusal = found.permit("w1", machine, &found.disks[0], false).unwrap_err();
    assert!(
        refusal.cause.unwrap().contains(&said[0]),
        "that is said before `erase: true` is given"
    );
}

#[test]
fn a_disk_with_large_sectors_gets_its_own_image_or_the_ways_out() {
    let disk = Disk { sector: 4096, ..Disk::default() };
    let profiles =
        cluster("os: custom, kernel: {file: linux}, initrd: {file: initrd}", "os: debian")
            .boot
            .profiles;
    for name in ["fcos", "own"] {
        assert!(hardware().suit("w1", &profiles[name], &disk).is_ok());
        assert_ne!(profiles[name].image_for(4096), profiles[name].image_for(512));
    }
    let refusal = hardware().suit("w1", &profiles["flatcar"], &disk).unwrap_err();
    assert!(refusal.fix.unwrap().contains("nvme format"));
}

#[test]
fn a_profile_with_no_way_to_boot_opens_and_is_refused_by_validate() {
    for (keys, refusals) in [("", 1), (", live: rescue", 0), (", live: debian", 0)] {
        let cluster = cluster(
            "os: flatcar, version: 4593.2.5",
            &format!("os: cloud-init, image: {{file: a}}{keys}"),
        );
        assert_eq!(install::unbootable(&cluster).len(), refusals, "{keys}");
        assert_eq!(cluster.boot.serves("w1"), keys.contains("debian"));
    }
}

#[test]
fn any_image_may_be_written_by_debians_live_system_or_a_rescue_system() {
    for os in ["debian", "flatcar, version: 4593.2.5", "fcos, version: 44.20260802.3.1"] {
        let profile = |live: &str| {
            let boot = cluster("flatcar, version: 4593.2.5", &format!("{os}{live}")).boot;
            boot.profiles["flatcar"].clone()
        };
        let [own, debian, rescue] = ["", ", live: debian", ", live: rescue"].map(profile);
        assert!(own.image.is_some() && own.image == debian.image && own.image == rescue.image);
        assert!(debian.is_signed() && debian.initrds.len() == 1 && debian.rootfs.is_none());
        assert!(rescue.kernel.is_none() && rescue.initrds.is_empty() && rescue.live_user == "root");
    }
    assert!(first_boot::read_own(Os::Debian, r#"{"ignition": {"version": "3.3.0"}}"#).is_err());
}
