//! Archives of every released format open, and damaged ones never do.

use std::io::Read;
use std::path::Path;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::state::keyring::Keyring;
use ironkeel_wire::archive::{Archive, Encryption, Keys, Packer, Spool, check_pairs};
use tempfile::NamedTempFile;

/// Of a lab cluster that is gone.
const FORMAT_1: &[u8] = include_bytes!("fixtures/backup-1.tar.age");

fn keys() -> Keys {
    let mut keys = Keys::default();
    keys.add_identities(&Secret::new(include_str!("fixtures/backup-1.key").to_owned()))
        .expect("a key");
    keys
}

fn open(bytes: &[u8], keys: &Keys) -> anyhow::Result<Archive> {
    let file = NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    Archive::open(file.path(), keys)
}

fn snapshot(archive: &mut Archive) -> Vec<u8> {
    let mut bytes = Vec::new();
    archive.snapshot().expect("a snapshot").read_to_end(&mut bytes).expect("a whole one");
    bytes
}

#[test]
fn format_1_opens() {
    let mut archive = open(FORMAT_1, &keys()).expect("an archive");
    assert_eq!(snapshot(&mut archive).len() as u64, archive.contents.manifest.snapshot.bytes);
    let contents = &archive.contents;
    assert_eq!(Vec::from_iter(contents.record.members.keys()), ["cp1"]);
    assert!(contents.config.contains("name: lab\n") && contents.keyring.authorities.len() == 3);
}

#[test]
fn no_cut_and_no_changed_bit_goes_unnoticed() {
    let (keys, size) = (keys(), FORMAT_1.len());
    // The header closely, and then the ends of age's chunks of 64 KiB with their tags.
    let last = size - 1;
    let chunks = (184..size).step_by(65_552 * 4);
    for at in (0..400).step_by(17).chain(chunks).chain([last - 16, last]) {
        let mut altered = FORMAT_1.to_vec();
        altered[at] ^= 1;
        assert!(open(&altered, &keys).is_err() && open(&FORMAT_1[..at], &keys).is_err(), "at {at}");
    }
    assert!(open(&[FORMAT_1, b"\n"].concat(), &keys).is_err());
    assert!(Archive::open(Path::new("/"), &keys).is_err());
}

#[test]
fn only_a_whole_snapshot_of_a_known_format_makes_an_archive() {
    let mut archive = open(FORMAT_1, &keys()).expect("an archive");
    let whole = snapshot(&mut archive);
    let public = include_str!("fixtures/backup-1.key")
        .lines()
        .find_map(|line| line.strip_prefix("# public key: "));
    let lock = Encryption::recipients(&[public.expect("a recipient").to_owned()]).expect("a lock");
    let pack = |archive: &Archive, bytes: &[u8]| {
        let mut packer = Packer::new(lock.wrap(Vec::new())?, &archive.contents)?;
        bytes.chunks(70_001).try_for_each(|piece| packer.add(piece))?;
        anyhow::Ok(packer.finish()?.finish()?)
    };
    let packed = pack(&archive, &whole).expect("an archive");
    assert!(snapshot(&mut open(&packed, &keys()).expect("an archive")) == whole);
    assert!(
        pack(&archive, &whole[1..]).is_err()
            && pack(&archive, &[&whole[..], b"x"].concat()).is_err()
    );

    archive.contents.manifest.format += 1;
    let refusal =
        open(&pack(&archive, &whole).expect("an archive"), &keys()).err().expect("a refusal");
    assert!(refusal.to_string().contains("newer"), "{refusal}");
}

#[test]
fn a_local_backup_opens_with_no_key_and_only_whole() {
    let mut archive = open(FORMAT_1, &keys()).expect("an archive");
    let whole = snapshot(&mut archive);
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut packer = Packer::new(gzip, &archive.contents).expect("room");
    packer.add(&whole).expect("room");
    let local = packer.finish().expect("a whole snapshot").finish().expect("room");

    let mut spool = Spool::new(&std::env::temp_dir()).expect("a spool");
    spool.add(&local).expect("room");
    let spooled = Archive::read(spool.finish().expect("a stream"), &Keys::default());
    assert!(snapshot(&mut spooled.expect("an archive")) == whole);
    // The first ten bytes are gzip's header, which says nothing of the content.
    for at in (10..local.len()).step_by(local.len() / 20).chain([local.len() - 1]) {
        let mut altered = local.clone();
        altered[at] ^= 1;
        assert!(
            open(&altered, &keys()).is_err() && open(&local[..at], &keys()).is_err(),
            "at {at}"
        );
    }
}

#[test]
fn one_changed_character_in_a_private_key_or_a_certificate_is_found() {
    let keyring = open(FORMAT_1, &keys()).expect("an archive").contents.keyring;
    let sound = serde_json::to_value(&keyring).expect("JSON");
    let signers = keyring.authorities.keys().flat_map(|ca| {
        ["key", "cert", "trust"].map(|part| format!("/authorities/{}/{part}", ca.name()))
    });
    for pointer in signers.chain(["/serviceAccountKey".into(), "/serviceAccountPublic".into()]) {
        let mut changed = sound.clone();
        let field = changed.pointer_mut(&pointer).expect("a field");
        let mut text = field.as_str().expect("a text").to_owned();
        let at = 100;
        text.replace_range(at..=at, if &text[at..=at] == "A" { "B" } else { "A" });
        *field = text.into();
        let changed: Keyring = serde_json::from_value(changed).expect("a keyring");
        assert!(check_pairs(&changed).is_err(), "{pointer}");
    }
}
