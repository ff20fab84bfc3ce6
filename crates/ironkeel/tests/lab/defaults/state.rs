//! Damage to the files in which a cluster keeps its own state.

use serde_json::Value;

use crate::checks::changes::assert_whole;
use crate::harness::{Lab, is_thorough, text};

const STATE: &str = "/var/lib/ironkeel";
const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

fn keyring(lab: &Lab, host: &str) -> Value {
    serde_json::from_str(&lab.read(host, &format!("{STATE}/keyring.json"))).expect("JSON")
}

pub fn encryption_key(lab: &Lab, host: &str) -> String {
    text(&keyring(lab, host)["encryptionKeys"][0]["secret"]).to_owned()
}

/// Changes one character of the key in a host's `keyring.json`, and returns the key that is there now.
pub fn change_the_encryption_key(lab: &Lab, host: &str) -> String {
    let (path, good) = (format!("{STATE}/keyring.json"), encryption_key(lab, host));
    let bad = format!("{}{}", if good.starts_with('A') { 'B' } else { 'A' }, &good[1..]);
    lab.write(host, &path, &lab.read(host, &path).replace(&good, &bad));
    bad
}

pub fn a_changed_key_is_named_and_kept_aside(lab: &Lab) {
    let (good, before) = (encryption_key(lab, "cp1"), lab.invocations());
    let bad = change_the_encryption_key(lab, "cp1");
    lab.ironkeel("doctor").run().says("keyring.json on cp1").never_says("encryption.yaml");
    lab.apply().ok();
    assert!(CONTROLLERS.iter().all(|host| encryption_key(lab, host) == good));
    assert!(lab.sh("cp1", &format!("cat {STATE}/replaced/*keyring.json")).out().contains(&bad));
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    assert_whole(lab, &CONTROLLERS);
}

pub fn with_no_spare_the_controllers_mend_a_file(lab: &Lab) {
    let (good, before) = (encryption_key(lab, "cp1"), lab.invocations());
    for (host, file) in
        [("cp1", "keyring"), ("cp1", "record"), ("cp2", "membership"), ("w1", "membership")]
    {
        lab.sh(host, &format!("cd {STATE}; truncate -s 30 {file}.json; rm -f spare/{file}.json"))
            .ok();
        let status = lab.ironkeel("status").exits(1);
        status.says(&format!("{file}.json on {host} is damaged")).never_says("is down");
        lab.apply().ok();
        lab.ironkeel("status").ok().never_says("damaged");
    }
    assert!(encryption_key(lab, "cp1") == good);
    assert_eq!(lab.restarted_since(&before), [""; 0]);
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Flip,
    Truncate,
    Delete,
    OlderCopy,
}

/// What a state file says, without the fields that each write changes.
fn meaning(file: &str) -> Value {
    let mut value = serde_json::from_str(file).unwrap_or_else(|_| Value::from(file));
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|key, _| key != "serial" && key != "checksum");
    }
    value
}

/// As an earlier release would have left it, with other content.
fn older(file: &str) -> String {
    let mut old = meaning(file);
    if let Some(fields) = old.as_object_mut() {
        fields["format"] = 1.into();
        fields.entry("generation").and_modify(|generation| *generation = 0.into());
    }
    old.as_str().map_or(old.to_string(), str::to_owned)
}

/// Every damage to every state file and spare copy, or a seeded sample of them.
pub fn any_damage_to_any_file_is_mended(lab: &Lab) {
    let mut seed = 0x2545_f491_4f6c_dd1d_u64;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    };
    // The node service writes the report of its backups whenever it likes.
    let find = format!("cd {STATE}; ls identity.key *.json spare/* 2>/dev/null | grep -v backups");
    let mut cases = Vec::new();
    for host in ["cp1", "cp3", "w1"] {
        for file in lab.sh(host, &find).out().lines() {
            let damages = [Damage::Flip, Damage::Truncate, Damage::Delete, Damage::OlderCopy];
            cases.extend(damages.map(|damage| (host, format!("{STATE}/{file}"), damage)));
        }
    }
    let all = |host| {
        let files = lab.sh(host, &find).out();
        let read =
            |file: &str| (file.to_owned(), meaning(&lab.read(host, &format!("{STATE}/{file}"))));
        Vec::from_iter(files.lines().map(read))
    };
    let (before, units) =
        (lab.names("").into_iter().map(all).collect::<Vec<_>>(), lab.invocations());
    let tries = if is_thorough() { cases.len() } else { 12 };
    for _ in 0..tries {
        let (host, path, damage) = cases.swap_remove(below(cases.len()));
        let good = lab.read(host, &path);
        let mut bytes = good.clone().into_bytes();
        match damage {
            Damage::Flip => bytes[below(good.len())] ^= 1 << below(8),
            Damage::Truncate => bytes.truncate(below(good.len())),
            Damage::OlderCopy => bytes = older(&good).into_bytes(),
            Damage::Delete => {}
        }
        let verb = if matches!(damage, Damage::Delete) { "rm" } else { "cat >" };
        lab.sh(host, &format!("{verb} {path}")).input(bytes).ok();
        let applied = lab.apply().run();
        let is_mended =
            applied.code == Some(0) && meaning(&lab.read(host, &path)) == meaning(&good);
        assert!(is_mended, "{damage:?} of {path} on {host}\n{applied}");
    }
    eprintln!("{tries} damages");
    assert!(lab.names("").into_iter().map(all).eq(before), "a state file has changed");
    assert_eq!(lab.restarted_since(&units), [""; 0]);
    assert_whole(lab, &CONTROLLERS);
}
