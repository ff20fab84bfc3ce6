//! The parts of the manual that are made from the code. `IRONKEEL_WRITE_DOCS=1` rewrites them.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it reads the repository")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ironkeel_core::config::schema;
use ironkeel_core::finding::{Id, manual_page};

const START: &str = "<!-- Generated: see testing.md. -->\n";
const END: &str = "<!-- End of generated text. -->\n";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn assert_current(page: &str, generated: &str) {
    let path = root().join("docs").join(page);
    let text = std::fs::read_to_string(&path).expect("the page");
    let (before, after) = text
        .split_once(START)
        .zip(text.split_once(END))
        .map(|((before, _), (_, after))| (before, after))
        .expect("both marks");
    let wanted = format!("{before}{START}\n{}\n\n{END}{after}", generated.trim());
    if std::env::var_os("IRONKEEL_WRITE_DOCS").is_some() {
        std::fs::write(&path, &wanted).expect("a writable page");
    } else {
        assert!(
            text == wanted,
            "docs/{page} is out of date: run this test with IRONKEEL_WRITE_DOCS=1"
        );
    }
}

#[test]
fn the_config_reference_is_current() {
    assert_current("config.md", &schema::reference());
}

#[test]
fn the_page_of_findings_is_current() {
    assert_current("findings.md", &manual_page());
}

fn sources(folder: &Path) -> String {
    let read = |path: PathBuf| match path.file_name().and_then(|name| name.to_str()) {
        Some("tests") => String::new(),
        _ if path.is_dir() => sources(&path),
        _ => std::fs::read_to_string(&path).expect("a source file"),
    };
    folder.read_dir().expect("a directory").flatten().map(|entry| read(entry.path())).collect()
}

#[test]
fn every_id_of_the_catalog_is_used_and_none_is_listed_twice() {
    let source = sources(&root().join("crates"));
    let used =
        source.split("Id::").filter_map(|it| it.split(|c: char| !c.is_alphanumeric()).next());
    let used = BTreeSet::from_iter(used);
    assert_eq!(Vec::from_iter(Id::all().filter(|id| !used.contains(&*format!("{id:?}")))), []);
    assert_eq!(Id::all().count(), BTreeSet::from_iter(Id::all()).len());
}
