//! Adds pasted machines to a file that may have some already.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Draft, Problem, from_hosts, no_machine, read, write};
use crate::config::edit;
use crate::model::Role;

/// The new text, and notes. `pasted` is an inventory, a table, or hosts as for `init`.
pub fn join(
    source: &str,
    pasted: &str,
    resolve: impl Fn(&str) -> Result<IpAddr, String>,
) -> Result<(String, Vec<String>), Problem> {
    let unfit = |hint: &str| ("the machines cannot be added".to_owned(), hint.to_owned());
    let source = &without_blank_rows(source).map_err(unfit)?;
    let file = edit::values(source).ok_or_else(|| unfit("fix the YAML first"))?;
    let known = match &file["nodes"] {
        Value::Array(nodes) => &nodes[..],
        Value::Null => &[],
        one => std::slice::from_ref(one),
    };
    let mut draft = understand(pasted)?;
    if draft.machines.is_empty() {
        return Err(no_machine());
    }
    let (mut shared, mut edits) = (write::shared(&draft), Vec::new());
    if known.is_empty() {
        draft.cast(None)?;
        draft.identify(&BTreeSet::new(), resolve)?;
        edits.extend(first_settings(&file, &mut draft));
        shared.retain(|key, value| {
            let typed = file["ssh"][*key].as_str().filter(|it| it != value);
            let note =
                |it| format!("kept ssh.{key} {it}, and these machines have {value} as their own");
            draft.notes.extend(typed.map(note));
            typed.is_none()
        });
    } else {
        let roleless = draft.machines.iter_mut().filter(|machine| machine.roles.is_empty());
        roleless.for_each(|machine| machine.roles = [Role::Worker].into());
        draft.keep_etcd_from_workers();
        drop_known(known, &mut draft, resolve)?;
        edits.extend(keep_etcd_members(known, &mut draft));
        // They would change the machines that are there.
        shared.retain(|key, value| file["ssh"][*key] == *value);
        let settings = std::mem::take(&mut draft.settings).into_keys();
        let note = |key| format!("left out its {key}, which would change the other machines too");
        draft.notes.extend(settings.map(note));
    }
    let ssh = shared.iter().map(|(key, value)| (vec![json!("ssh"), json!(key)], json!(value)));
    let entries = Vec::from_iter(draft.machines.iter().map(|it| write::node(it, &shared)));
    let nodes = match known.len() {
        0 => vec![(vec![json!("nodes")], json!(entries))],
        next => {
            (next..).zip(entries).map(|(at, it)| (vec![json!("nodes"), json!(at)], it)).collect()
        }
    };
    let mut edits = edits.into_iter().chain(ssh).chain(nodes);
    let text = edits
        .try_fold(source.to_owned(), |text, (path, value): Edit| edit::set(&text, &path, &value));
    Ok((text.map_err(unfit)?, draft.notes))
}

/// A path in the file, and its new value.
type Edit = (Vec<Value>, Value);

/// An inventory's settings take the place of a new file's proposals, and of nothing that was typed.
fn first_settings(file: &Value, draft: &mut Draft) -> Vec<Edit> {
    let proposed = edit::values(&write(&Draft::default())).unwrap_or_default();
    let mut edits = Vec::new();
    for (key, value) in &draft.settings {
        let pointer = format!("/{}", key.replace('.', "/"));
        match file.pointer(&pointer).filter(|it| !it.is_null() && *it != "") {
            Some(now) if now == value => continue,
            Some(now) if Some(now) != proposed.pointer(&pointer) => {
                draft.notes.push(format!("kept {key} {}, and left out {value}", edit::flow(now)));
                continue;
            }
            _ => draft.notes.push(format!("set {key} to {value}")),
        }
        edits.push((key.split('.').map(Value::from).collect(), json!(value)));
    }
    edits
}

/// Leaves out the machines that are in the file already, and refuses another with the address of one.
fn drop_known(
    known: &[Value],
    draft: &mut Draft,
    resolve: impl Fn(&str) -> Result<IpAddr, String>,
) -> Result<(), Problem> {
    let is_named = |name: &str| !name.is_empty() && name.parse::<IpAddr>().is_err();
    let named = Vec::from_iter(draft.machines.iter().map(|it| is_named(&it.name)));
    draft.identify(&known.iter().filter_map(|it| it["name"].as_str()).collect(), resolve)?;
    for (machine, is_named) in std::mem::take(&mut draft.machines).into_iter().zip(named) {
        let address = |it: &Value| it["address"].as_str()?.parse::<IpAddr>().ok();
        let Some(twin) = known.iter().find(|it| address(it) == machine.address) else {
            draft.machines.push(machine);
            continue;
        };
        let (name, address) =
            (edit::flow(&twin["name"]), twin["address"].as_str().unwrap_or_default());
        if is_named && twin["name"] != machine.name {
            return Err((
                format!(
                    "{}: {} has the address {address}, as {name} does",
                    machine.place, machine.name
                ),
                "correct its address, or leave it out".to_owned(),
            ));
        }
        draft.notes.push(format!("left out {address}, which is in the file"));
    }
    Ok(())
}

/// The first node with the role `etcd` would take it from the controllers that run etcd without it.
fn keep_etcd_members(known: &[Value], draft: &mut Draft) -> Vec<Edit> {
    let roles = |node: &Value| match &node["roles"] {
        Value::Array(roles) => roles.clone(),
        one => vec![one.clone()],
    };
    let has = |node: &Value, role: Role| roles(node).contains(&json!(role));
    if known.iter().any(|it| has(it, Role::Etcd)) {
        return Vec::new();
    }
    draft.imply_stacked_etcd();
    if draft.machines.iter().all(|it| !it.roles.contains(&Role::Etcd)) {
        return Vec::new();
    }
    let mut edits = Vec::new();
    for (index, node) in known.iter().enumerate().filter(|(_, it)| has(it, Role::Controller)) {
        let path = vec![json!("nodes"), json!(index), json!("roles"), json!(roles(node).len())];
        edits.push((path, json!(Role::Etcd)));
        let name = edit::flow(&node["name"]);
        draft.notes.push(format!("gave {name} the role etcd, so that it stays a member"));
    }
    edits
}

/// The wizard adds a row before anything is typed. It is no machine, and must not count as a controller.
fn without_blank_rows(source: &str) -> Result<String, &'static str> {
    let file = edit::values(source).unwrap_or_default();
    let rows = file["nodes"].as_array().map_or(&[][..], Vec::as_slice).iter().enumerate();
    let is_blank = |row: &Value| {
        row.as_object()
            .is_some_and(|it| it.iter().all(|(key, value)| key == "roles" || value == ""))
    };
    rows.rev().filter(|(_, row)| is_blank(row)).try_fold(source.to_owned(), |text, (index, _)| {
        edit::set(&text, &[json!("nodes"), json!(index)], &Value::Null)
    })
}

fn understand(pasted: &str) -> Result<Draft, Problem> {
    let words = Vec::from_iter(pasted.split_whitespace().map(str::to_owned));
    let is_host = |word: &String| {
        !word.contains([',', ';', '=', '#']) && !word.starts_with('[') && !word.ends_with(':')
    };
    read(pasted).or_else(|problem| {
        if words.iter().all(is_host) && !pasted.contains('\t') {
            from_hosts(&words)
        } else if pasted.contains(',') && !pasted.trim().contains('\n') {
            Err((problem.0, format!("{}; put spaces between hosts, not commas", problem.1)))
        } else {
            Err(problem)
        }
    })
}
