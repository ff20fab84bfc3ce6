//! Users' additions to containerd's config. Ironkeel merges them itself, since an import in
//! containerd 1.7 replaces a plugin's whole section.

use serde_json::Value;

/// The plugins that hold the runtime's settings, in versions 2 and 3 of the config.
const CRI: [&str; 2] = ["io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"];
const IMAGES: &str = "io.containerd.cri.v1.images";

/// The error quotes none of the text, which may hold a secret.
pub fn parse(text: &str) -> Result<Value, String> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|at| text.get(..at.start)).unwrap_or_default();
        format!("it is not valid TOML at line {}", before.matches('\n').count() + 1)
    })
}

/// Like [`parse`], and refuses the settings that Ironkeel counts on.
pub fn read(text: &str) -> Result<Value, String> {
    let config = parse(text)?;
    let mut registries = [CRI[0], IMAGES].into_iter().map(|it| &config["plugins"][it]["registry"]);
    if ["/root", "/state", "/grpc/address"].iter().any(|it| config.pointer(it).is_some()) {
        Err("it sets containerd's `root`, `state` or socket; `dataFolders.containerd` moves its data".to_owned())
    } else if handlers(&config).any(|(_, it)| it["options"]["SystemdCgroup"] == false) {
        Err("it turns `SystemdCgroup` off, and the kubelet uses systemd's cgroups".to_owned())
    } else if registries.any(|it| !it.is_null()) {
        Err("it has settings of registries, which go in `registries`".to_owned())
    } else {
        Ok(config)
    }
}

/// Why containerd would ignore parts of it, in a config of this version.
pub fn misfit(drop_in: &Value, version: u64) -> Option<String> {
    let plugins = &drop_in["plugins"];
    // In version 3 the old plugin keeps only the settings of its streaming server.
    let mut old_keys = plugins[CRI[0]].as_object().into_iter().flat_map(|it| it.keys());
    let written_for = match drop_in["version"].as_u64() {
        Some(stated) if stated != version => stated,
        _ if old_keys.any(|key| !key.contains("stream") && key != "disable_tcp_service")
            && version > 2 =>
        {
            2
        }
        _ if [CRI[1], IMAGES].iter().any(|it| !plugins[it].is_null()) && version < 3 => 3,
        _ => return None,
    };
    Some(format!(
        "it is written for version {written_for} of containerd's config, and this containerd has version {version}"
    ))
}

/// Each runtime handler of a whole config, by its name.
pub fn handlers(config: &Value) -> impl Iterator<Item = (&String, &Value)> {
    let tables = CRI.into_iter().map(|it| &config["plugins"][it]["containerd"]["runtimes"]);
    tables.filter_map(Value::as_object).flatten()
}

/// The programs that a handler runs, each as a path or as a name in `PATH`. runc's shim comes with containerd.
pub fn programs(handler: &Value) -> Vec<String> {
    let named = |value: &Value| value.as_str().filter(|it| !it.is_empty()).map(str::to_owned);
    let shim = named(&handler["runtime_type"]).filter(|it| it != crate::model::hosts::RUNC_SHIM);
    let shim = shim.map(|it| match Vec::from_iter(it.rsplitn(3, '.'))[..] {
        [version, name, ..] if !it.starts_with('/') => format!("containerd-shim-{name}-{version}"),
        _ => it.clone(),
    });
    named(&handler["runtime_path"])
        .or(shim)
        .into_iter()
        .chain(named(&handler["options"]["BinaryName"]))
        .collect()
}

#[test]
fn a_drop_in_that_would_be_ignored_or_harmful_is_named() {
    let old = read("[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runsc]\nruntime_type = 'io.containerd.runsc.v1'").unwrap();
    let new = read("[plugins.'io.containerd.cri.v1.runtime']\nenable_cdi = true").unwrap();
    let fits = |it: &Value| [2, 3].map(|version| misfit(it, version).is_none());
    assert_eq!(
        [fits(&old), fits(&new), fits(&read("version = 2").unwrap())],
        [[true, false], [false, true], [true, false]]
    );
    assert_eq!(programs(handlers(&old).next().unwrap().1), ["containerd-shim-runsc-v1"]);
    assert_eq!(read("a = 1\npassword = hunter2").unwrap_err(), "it is not valid TOML at line 2");
    assert!(read("root = '/data'").unwrap_err().contains("dataFolders"));
}
