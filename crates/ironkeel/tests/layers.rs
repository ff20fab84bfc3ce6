//! The shape of the source: which module may import which, and how large a folder may grow.

use std::path::{Path, PathBuf};

/// Each crate's top-level modules, lowest first. One may import only those before it.
const LAYERS: [(&str, &str); 7] = [
    (
        "ironkeel-core",
        "base finding model services state observed rules config render plan run report",
    ),
    ("ironkeel-pki", "names inspect sign keyring adopt ssh"),
    ("ironkeel-wire", "system hash unpack parcel https registry protocol archive"),
    (
        "ironkeel-agent",
        "image os state clients actions inspect ipam daemon balancer probe_pod session command",
    ),
    ("ironkeel-boot", "loader store power site script handoff watch dhcp shared tftp http server"),
    (
        "ironkeel-lab",
        "system profile cli plan lab preflight cache cgroups network host vm proxy kubeadm session cluster_file listing down up",
    ),
    ("ironkeel", "cli failure files run_log output project downloads remote engine commands ui"),
];

const MOST_ENTRIES: usize = 20;

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten();
    all.map(|entry| entry.expect("a readable directory").path()).collect()
}

/// `path` and all below it.
fn tree(path: &Path) -> Vec<PathBuf> {
    entries(path).iter().flat_map(|entry| tree(entry)).chain([path.to_owned()]).collect()
}

/// The first name of each path that starts with `root`, as in `crate::a::b` and `crate::{a, c::d}`.
fn imported<'a>(code: &'a str, root: &str) -> Vec<&'a str> {
    let name = |text: &'a str| {
        let text = text.trim_start();
        &text[..text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())]
    };
    let mut names = Vec::new();
    for rest in code.split(root).skip(1) {
        let Some(group) = rest.strip_prefix('{') else {
            names.push(name(rest));
            continue;
        };
        names.push(name(group));
        let mut depth = 1;
        for (at, c) in group.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (c, depth) {
                (_, 0) => break,
                (',', 1) => names.push(name(&group[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn imports_are_read_in_each_notation() {
    let code = "use crate::{a, b::{c, d},\n e}; let x = crate::f::g(h, i);";
    assert_eq!(imported(code, "crate::"), ["a", "b", "e", "f"]);
}

#[test]
fn top_level_modules_import_in_one_direction() {
    assert_eq!(entries(&crates()).len(), LAYERS.len(), "a crate has no layers");
    let mut faults = Vec::new();
    for (name, layers) in LAYERS {
        let (src, layers) = (crates().join(name).join("src"), Vec::from_iter(layers.split(' ')));
        let rank = |module: &str| layers.iter().position(|layer| *layer == module);
        for top in entries(&src) {
            let module = top.file_stem().unwrap().to_str().unwrap();
            if ["lib", "main"].contains(&module) {
                continue;
            }
            let own = rank(module).unwrap_or_else(|| panic!("{name}::{module} has no layer"));
            for file in tree(&top).iter().filter(|it| it.extension().is_some_and(|it| it == "rs")) {
                let text = std::fs::read_to_string(file).unwrap();
                let code = Vec::from_iter(text.lines().filter(|it| !it.trim().starts_with("//")));
                let code = code.join("\n");
                // Enough `super`s lead to the crate's root too.
                let depth = file.strip_prefix(&src).unwrap().iter().count();
                let root = "super::".repeat(depth - usize::from(file.ends_with("mod.rs")));
                let outside_tests = code.split("\nmod tests {").next().unwrap();
                for used in [imported(&code, "crate::"), imported(outside_tests, &root)].concat() {
                    if rank(used) > Some(own) {
                        faults.push(format!("{} imports {used}", file.display()));
                    }
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn no_folder_has_more_than_twenty_entries() {
    let crowded = tree(&crates()).into_iter().filter(|it| entries(it).len() > MOST_ENTRIES);
    assert_eq!(Vec::from_iter(crowded), Vec::<PathBuf>::new());
}
