//! State files of format 1, which have no checksum and no spare, and files whose spare is gone too.

use ironkeel_core::finding::Id;
use ironkeel_core::model::layout::{ENCRYPTION_CONFIG, KEYRING, MEMBERSHIP, RECORD};
use ironkeel_core::observed::Observation;
use ironkeel_core::plan::Options;
use ironkeel_core::state::keyring::{self, Keyring};
use ironkeel_core::state::record::{self, Record};
use ironkeel_core::state::stored::{self, CopyCondition, read_versioned};
use serde_json::Value;

use super::model::Sim;
use super::{HA, apply, cluster, converge, refusals};

/// As the release of format 1 left it.
fn unchecked(names: &[&str]) -> Sim {
    let mut sim = cluster(names);
    for name in names {
        let held = sim.held(name);
        let own =
            if held.keyring.is_some() { &[MEMBERSHIP, RECORD, KEYRING][..] } else { &[MEMBERSHIP] };
        held.state.extend(own.iter().map(|path| ((*path).to_owned(), CopyCondition::Unchecked)));
    }
    sim
}

fn lose(held: &mut Observation, path: &str) {
    held.state.insert(path.to_owned(), CopyCondition::Lost("it is cut short".to_owned()));
}

type Damage = (&'static str, fn(&mut Observation) -> Option<()>);

const DAMAGES: [Damage; 12] = [
    ("another encryption key", |held| {
        let keys = held.keyring.as_mut()?;
        keys.digests.insert(ENCRYPTION_CONFIG.to_owned(), "other".to_owned()).map(drop)
    }),
    ("another key that no file shows", |held| held.keyring.as_mut().map(|it| it.digest.push('x'))),
    ("an older keyring", |held| {
        let keys = held.keyring.as_mut()?;
        keys.generation -= 1;
        keys.digests.insert(ENCRYPTION_CONFIG.to_owned(), "older".to_owned()).map(drop)
    }),
    ("a truncated keyring", |held| held.keyring.take().map(|_| lose(held, KEYRING))),
    ("another address in the record", |held| {
        let member = held.record.as_mut()?.members.get_mut("w1")?;
        member.address = [203, 0, 113, 99].into();
        Some(())
    }),
    ("another identity in the record", |held| {
        held.record.as_mut()?.members.get_mut("w1").map(|member| member.identity.push('x'))
    }),
    ("another cluster in the record", |held| {
        held.record.as_mut().map(|it| it.cluster_id.push('x'))
    }),
    ("a truncated record", |held| held.record.take().map(|_| lose(held, RECORD))),
    ("another cluster in the membership", |held| {
        held.membership.as_mut().map(|it| it.cluster_id.push('x'))
    }),
    ("another name in the membership", |held| held.membership.as_mut().map(|it| it.node.push('x'))),
    ("a truncated membership", |held| held.membership.take().map(|_| lose(held, MEMBERSHIP))),
    ("no membership", |held| held.membership.take().and(held.state.remove(MEMBERSHIP)).map(drop)),
];

#[test]
fn any_one_damaged_file_is_mended_from_the_others_and_nothing_restarts() {
    let whole = unchecked(HA);
    for (name, (what, damage)) in HA.iter().flat_map(|name| DAMAGES.map(|damage| (*name, damage))) {
        let mut sim = whole.clone();
        if damage(sim.held(name)).is_none() {
            continue;
        }
        let outcome = apply(&mut sim, Options::new());
        assert!(outcome.is_success(), "{what} on {name}: {outcome:#?}");
        assert!(!sim.counts.contains_key("restart"), "{what} on {name}");
        for (host, good) in &whole.hosts {
            let state = |held: &Observation| {
                let members = held.record.as_ref().map(|record| record.members.clone());
                (held.keyring.clone(), held.membership.clone(), members)
            };
            let held = &sim.hosts[host].disk.held;
            assert_eq!(state(held), state(&good.disk.held), "{what} on {name}");
            assert!(held.state.is_empty(), "{what} on {name}: {:?}", held.state);
        }
    }
}

#[test]
fn with_no_evidence_no_copy_is_written_over_another() {
    let [used_key, hidden_key, _, _, address, ..] = DAMAGES.map(|(_, damage)| damage);
    let two: &[&str] = &["cp1", "cp2", "w1"];
    for (names, damage) in [(&["cp1"][..], used_key), (two, hidden_key), (two, address)] {
        let mut sim = unchecked(names);
        damage(sim.held("cp1"));
        let refused = refusals(&mut sim, Options::new());
        assert!(refused[0].id == Id::StateDiffers && refused[0].fix.is_some(), "{refused:?}");
    }
    // The API servers' own key file tells two copies apart.
    let mut sim = unchecked(two);
    let good = sim.held("cp2").keyring.clone();
    used_key(sim.held("cp1"));
    converge(&mut sim, Options::new());
    assert_eq!(sim.held("cp1").keyring, good);
}

#[test]
fn files_of_format_1_open_whole_before_and_after_they_get_a_checksum() {
    let migrated = |text: &str| {
        let old = stored::open(text.as_bytes()).unwrap();
        let new = stored::open(stored::seal(old.content, 1).as_bytes()).unwrap();
        assert_eq!((old.serial, new.serial, &new.content["format"]), (None, Some(1), &2.into()));
        Value::from(new.content).to_string()
    };
    let assert_whole = |text: &str, read: Value| {
        let fields: stored::Fields = serde_json::from_str(text).unwrap();
        for (key, value) in fields.iter().filter(|(key, _)| *key != "format") {
            assert_eq!(&ironkeel_core::observed::kube::project(&read[key], value), value, "{key}");
        }
    };
    let (old_record, old_keys) =
        (include_str!("stored/record-1.json"), include_str!("stored/keyring-1.json"));
    let record: Record = read_versioned(&migrated(old_record), record::FORMAT).unwrap();
    assert_whole(old_record, serde_json::to_value(record).unwrap());
    let keys: Keyring = read_versioned(&migrated(old_keys), keyring::FORMAT).unwrap();
    assert_eq!(keys.digest(), read_versioned::<Keyring>(old_keys, 1).unwrap().digest());
    assert_whole(old_keys, serde_json::to_value(keys).unwrap());
}

#[test]
fn a_keyring_that_is_older_than_one_that_was_held_is_never_used() {
    let mut sim = cluster(HA);
    let keys = sim.held("cp2").keyring.clone().unwrap();
    sim.held("cp2").highest_keyring = Some((keys.cluster_id.clone(), keys.generation));
    converge(&mut sim, Options::new());
    sim.held("cp2").highest_keyring = Some((keys.cluster_id, keys.generation + 1));
    let refused = refusals(&mut sim, Options::new());
    assert!(refused[0].message.ends_with("older than one that cp2 has held"), "{refused:?}");
}
