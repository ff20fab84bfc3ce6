//! The parts of the manual that are made from the code. `IRONKEEL_WRITE_DOCS=1` rewrites them.

#![allow(clippy::disallowed_methods, clippy::disallowed_types, reason = "it reads the repository")]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ironkeel_core::config::schema;
use ironkeel_core::finding::catalog;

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
    assert_current("findings.md", &catalog::page());
}

fn sources(folder: &Path) -> String {
    let read = |path: PathBuf| match path.file_name().and_then(|name| name.to_str()) {
        Some("tests" | "catalog") => String::new(),
        _ if path.is_dir() => sources(&path),
        _ => std::fs::read_to_string(&path).expect("a source file"),
    };
    folder.read_dir().expect("a folder").flatten().map(|entry| read(entry.path())).collect()
}

/// Ids that are passed in a variable are held to the catalog by an assertion where a finding is made.
#[test]
fn the_catalog_has_the_ids_of_the_source_and_no_others() {
    let source: String = sources(&root().join("crates")).split_whitespace().collect();
    let starts = [
        "Finding::error(\"",
        "Finding::warning(\"",
        "host.error(\"",
        "host.warning(\"",
        "refuse(\"",
    ];
    let made = starts
        .iter()
        .flat_map(|start| source.split(start).skip(1))
        .filter_map(|rest| rest.split('"').next());
    assert_eq!(Vec::from_iter(made.filter(|id| !catalog::has(id))), [""; 0]);
    assert_eq!(
        Vec::from_iter(catalog::ids().filter(|id| !source.contains(&format!("\"{id}\"")))),
        [""; 0]
    );
    assert_eq!(catalog::ids().count(), BTreeSet::from_iter(catalog::ids()).len());
}
