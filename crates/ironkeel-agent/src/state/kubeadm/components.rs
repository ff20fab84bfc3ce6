//! The command line of a static pod or a unit, and the files that it names.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use ironkeel_core::base::json::items;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::version::Version;
use ironkeel_core::base::yaml;
use ironkeel_core::config::import::kubeadm::carries_file;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Args, layout};
use ironkeel_core::observed::kubeadm::{Component, NamedFile};
use serde_json::Value;

use crate::os::{disk, process, systemd};

/// As `files` in `cluster.yaml` allows.
const LARGEST_FILE: u64 = 512 * 1024;

/// `--name=value`, `--name value`, or `--name` alone for true.
fn flags(words: &[String]) -> Args {
    let (mut all, mut words) = (Args::new(), words.iter().peekable());
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix('-').map(|it| it.trim_start_matches('-')) else {
            continue;
        };
        let (name, value) = flag.split_once('=').unwrap_or_else(|| {
            (flag, words.next_if(|next| !next.starts_with('-')).map_or("true", String::as_str))
        });
        all.entry(name.to_owned()).or_default().push(value.to_owned());
    }
    all
}

/// The first three numbers in a text such as `v1.33.4`, `3.5.16-0` or `1.7.24~ds1`.
fn version_in(text: &str) -> Option<Version> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|it| it.parse().ok())
}

/// etcd takes each flag from a variable too.
fn add_etcd_variables(flags: &mut Args, variables: impl Iterator<Item = (String, String)>) {
    for (name, value) in variables.filter(|(_, value)| !value.is_empty()) {
        if let Some(name) = name.strip_prefix("ETCD_") {
            flags.entry(name.to_lowercase().replace('_', "-")).or_insert(vec![value]);
        }
    }
}

/// The fields of a manifest that kubeadm does not write, and that a unit has no place for.
fn unusual_fields(spec: &Value) -> Vec<String> {
    const OF_POD: &str = "containers initContainers hostAliases hostNetwork priority priorityClassName securityContext volumes";
    const OF_CONTAINER: &str = "args command env image imagePullPolicy livenessProbe name ports readinessProbe resources startupProbe volumeMounts";
    let container = &spec["containers"][0];
    let places = [
        (spec, "", OF_POD),
        (&spec["securityContext"], "securityContext.", "seccompProfile"),
        (container, "", OF_CONTAINER),
        (&container["resources"], "resources.", "requests"),
    ];
    let mut all = Vec::new();
    for (fields, path, usual) in places {
        let names = fields.as_object().into_iter().flat_map(|it| it.keys());
        let names = names.filter(|name| usual.split(' ').all(|it| it != *name));
        all.extend(names.map(|name| format!("the field `{path}{name}`")));
    }
    all
}

/// Those that `hosts`, the text of /etc/hosts, does not have.
fn host_aliases(spec: &Value, hosts: &str) -> Vec<String> {
    let has = |ip: &str, name: &str| {
        let mut lines =
            hosts.lines().map(|it| it.split('#').next().unwrap_or(it).split_whitespace());
        lines.any(|mut words| words.next() == Some(ip) && words.any(|it| it == name))
    };
    let pairs = items(&spec["hostAliases"]).flat_map(|alias| {
        items(&alias["hostnames"]).filter_map(|name| alias["ip"].as_str().zip(name.as_str()))
    });
    pairs.filter(|(ip, name)| !has(ip, name)).map(|(ip, name)| format!("{ip} {name}")).collect()
}

pub fn of_pod(path: &str, pod: &Value, hosts: &str) -> Component {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
    // As the kubelet does.
    let expand = |word: &Value| {
        let values = items(&container["env"])
            .filter_map(|it| Some((text(&it["name"]), it["value"].as_str()?)));
        values.fold(text(word), |word, (name, value)| word.replace(&format!("$({name})"), value))
    };
    let words =
        Vec::from_iter(items(&container["command"]).chain(items(&container["args"])).map(expand));
    let mount = |mount: &Value| {
        let volume = items(&spec["volumes"]).find(|it| it["name"] == mount["name"])?;
        Some((text(&mount["mountPath"]), volume["hostPath"]["path"].as_str()?.to_owned()))
    };
    let variables = || items(&container["env"]).map(|it| (text(&it["name"]), text(&it["value"])));
    let others = variables().filter(|(name, _)| !name.starts_with("ETCD_"));
    let sidecars = items(&spec["containers"]).skip(1).chain(items(&spec["initContainers"]));
    let extras = others.map(|(name, _)| format!("the variable {name}"));
    let extras = extras.chain(sidecars.map(|it| format!("the container {}", text(&it["name"]))));
    let (image, mut flags) = (text(&container["image"]), flags(&words));
    add_etcd_variables(&mut flags, variables());
    Component {
        manifest: Some(path.to_owned()),
        version: image
            .split('@')
            .next()
            .and_then(|it| version_in(it.rsplit('/').next()?.split_once(':')?.1)),
        mounts: items(&container["volumeMounts"]).filter_map(mount).collect(),
        extras: extras.chain(unusual_fields(spec)).collect(),
        host_aliases: host_aliases(spec, hosts),
        flags,
        ..Component::default()
    }
}

/// An EnvironmentFile, or the value of Environment. Without quotes, a value goes on to the next name.
fn variables(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let mut all: Vec<(String, String)> = Vec::new();
    for word in shlex::split(&Vec::from_iter(lines).join("\n")).unwrap_or_default() {
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match (word.split_once('=').filter(|(name, _)| is_name(name)), all.last_mut()) {
            (Some((name, value)), _) => all.push((name.to_owned(), value.to_owned())),
            (None, Some((_, value))) => *value += &format!(" {word}"),
            (None, None) => {}
        }
    }
    all
}

/// As systemd does: `$NAME` alone is any number of words, and `${NAME}` a part of one.
fn expand(command: &str, variables: &BTreeMap<String, String>) -> Vec<String> {
    let word = |word: &str| match word.strip_prefix('$').filter(|it| !it.starts_with('{')) {
        Some(name) => variables.get(name).and_then(|it| shlex::split(it)).unwrap_or_default(),
        None => vec![variables.iter().fold(word.to_owned(), |word, (name, value)| {
            word.replace(&format!("${{{name}}}"), value)
        })],
    };
    command.split_whitespace().flat_map(word).collect()
}

fn command_in(exec_start: &str) -> Option<&str> {
    exec_start.split_once("argv[]=")?.1.split(" ; ").next()
}

async fn version_at(program: &str) -> Option<Version> {
    version_in(&process::run(program, &["--version"], 20).await.ok()?)
}

/// Of the program that a unit runs.
pub async fn version_of(unit: Unit) -> Option<Version> {
    let (_, command) = systemd::properties(unit, "ExecStart").await.ok()?.pop()?;
    version_at(command_in(&command)?.split(' ').next()?).await
}

/// As it would start now, so that one which is down can be read too.
pub async fn of_unit(unit: Unit) -> Result<Component> {
    let properties =
        systemd::properties(unit, "ExecStart,Environment,EnvironmentFiles,DropInPaths").await?;
    let values = |name: &'static str| {
        properties.iter().filter(move |(key, _)| key == name).map(|(_, it)| it.as_str())
    };
    let mut known = BTreeMap::from_iter(values("Environment").flat_map(variables));
    for path in values("EnvironmentFiles")
        .filter_map(|it| it.split(" (").next())
        .filter(|it| !it.is_empty())
    {
        known.extend(variables(&disk::read(path)?.unwrap_or_default()));
    }
    let command = values("ExecStart").find_map(command_in);
    let words =
        expand(command.with_context(|| format!("there is no unit {}", unit.service()))?, &known);
    let (mut flags, program) = (flags(&words), words.first().cloned().unwrap_or_default());
    let proxies =
        known.keys().filter(|it| it.to_lowercase().ends_with("_proxy") && !it.starts_with("ETCD_"));
    let extras = proxies.map(|name| format!("the variable {name}")).collect();
    add_etcd_variables(&mut flags, known.into_iter().filter(|_| unit == Unit::Etcd));
    let drop_ins = values("DropInPaths").flat_map(|it| systemd::drop_ins(unit, it));
    let drop_ins = drop_ins.map(|it| (it.clone(), systemd::sets_command(it.as_ref()))).collect();
    Ok(Component {
        version: version_at(&program).await,
        program: Some(program),
        flags,
        extras,
        drop_ins,
        ..Component::default()
    })
}

fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(fields) => fields.values().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}

/// Reads the text files that its flags name, and those that these name in turn.
pub fn read_files(unit: Unit, component: &mut Component) {
    let named =
        component.flags.iter().filter(|(name, _)| carries_file(unit, name)).flat_map(|(_, it)| it);
    let mut due = Vec::from_iter(named.filter(|it| it.starts_with('/')).cloned());
    // Ironkeel keeps these where they are, and up to date.
    let is_managed = |path: &str| {
        path.starts_with(layout::PKI) && layout::is_fixed(path)
            || path.ends_with(".conf") && layout::is_fixed(path)
            || Leaf::ALL.iter().any(|it| it.cert_path() == path || it.key_path() == path)
    };
    while let Some(path) = due.pop() {
        let place = component.on_host(&path);
        let meta =
            Path::new(&place).metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_FILE);
        let meta = meta.filter(|_| !component.files.contains_key(&path) && !is_managed(&place));
        let Some((meta, text)) =
            meta.and_then(|it| Some((it, std::fs::read_to_string(&place).ok()?)))
        else {
            continue;
        };
        let (documents, folder) =
            (yaml::documents(&text).unwrap_or_default(), Path::new(&path).parent());
        let reference = |written: &str| {
            let full = folder?.join(written).to_str()?.to_owned();
            let place = component.on_host(&full);
            (Path::new(&place).is_file() && !is_managed(&place)).then(|| (written.to_owned(), full))
        };
        let mappings = documents.iter().filter(|it| it.is_object());
        let references = BTreeMap::from_iter(mappings.flat_map(strings).filter_map(reference));
        due.extend(references.values().cloned());
        let is_private = meta.permissions().mode() & 0o004 == 0 || text.contains("PRIVATE KEY");
        component.files.insert(path, NamedFile { text: Secret::new(text), is_private, references });
    }
}

#[test]
fn a_command_line_is_read_as_systemd_and_the_program_would() {
    let file = "# KUBELET_ARGS=--no\nA=\"--config=/c \\\n--v 2 \"\nEXTRA=--max-pods=50 --fail-swap-on\nIP=203.0.113.1\n";
    let words = expand(
        "/bin/kubelet $A $UNSET $EXTRA --node-ip=${IP}",
        &variables(file).into_iter().collect(),
    );
    let read = Vec::from_iter(
        flags(&words).into_iter().map(|(name, values)| format!("{name}={}", values[0])),
    );
    assert_eq!(
        read,
        ["config=/c", "fail-swap-on=true", "max-pods=50", "node-ip=203.0.113.1", "v=2"]
    );
    let versions =
        ["3.5.16-0", "Kubernetes v1.33.4", "containerd containerd.io 1.7.24~ds1 abc", "latest"];
    assert_eq!(
        versions.map(|it| version_in(it).map(|it| it.patch)),
        [Some(16), Some(4), Some(24), None]
    );
}

#[test]
fn nothing_that_a_manifest_sets_goes_unmentioned() {
    let pod = serde_json::json!({"spec": {
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "hostAliases": [{"ip": "203.0.113.5", "hostnames": ["known.test", "hooks.test"]}],
        "containers": [{
            "command": ["kube-apiserver", "--event-ttl=$(TTL)"],
            "env": [{"name": "TTL", "value": "3h"}],
            "resources": {"requests": {"cpu": "1"}, "limits": {"memory": "4Gi"}},
        }],
    }});
    let read = of_pod("", &pod, "203.0.113.5\tother.test known.test # hooks.test\n");
    assert_eq!(read.flag("event-ttl"), Some("3h"));
    assert_eq!(read.host_aliases, ["203.0.113.5 hooks.test"]);
    assert_eq!(
        read.extras,
        ["the variable TTL", "the field `dnsPolicy`", "the field `resources.limits`"]
    );
}
