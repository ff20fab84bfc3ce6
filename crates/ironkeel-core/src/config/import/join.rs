//! Adds pasted machines to a file that may have some already.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Draft, Problem, from_hosts, read, write};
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
    let file = edit::values(source).ok_or_else(|| unfit("mend the YAML first"))?;
    let known = match &file["nodes"] {
        Value::Array(nodes) => &nodes[..],
        Value::Null => &[],
        one => std::slice::from_ref(one),
    };
    let mut draft = understand(pasted)?;
    let mut shared = write::shared(&draft);
    if known.is_empty() || draft.machines.is_empty() {
        draft.complete(None, resolve)?;
    } else {
        let roleless = draft.machines.iter_mut().filter(|machine| machine.roles.is_empty());
        roleless.for_each(|machine| machine.roles = [Role::Worker].into());
        draft.identify(
            &BTreeSet::from_iter(known.iter().filter_map(|it| it["name"].as_str())),
            resolve,
        )?;
        let taken: BTreeSet<IpAddr> =
            known.iter().filter_map(|it| it["address"].as_str()?.parse().ok()).collect();
        draft.machines.retain(|machine| {
            let twin = machine.address.filter(|it| taken.contains(it));
            draft.notes.extend(twin.map(|it| format!("left out {it}, which is in the file")));
            twin.is_none()
        });
        // They would change the machines that are there.
        shared.retain(|key, value| file["ssh"][*key] == *value);
        let settings = std::mem::take(&mut draft.settings).into_keys();
        let note = |key| format!("left out its {key}, which would change the other machines too");
        draft.notes.extend(settings.map(note));
    }
    let settings = draft
        .settings
        .iter()
        .map(|(key, value)| (key.split('.').map(Value::from).collect(), json!(value)));
    let ssh = shared.iter().map(|(key, value)| (vec![json!("ssh"), json!(key)], json!(value)));
    let entries = Vec::from_iter(draft.machines.iter().map(|it| write::node(it, &shared)));
    let nodes = match known.len() {
        0 => vec![(vec![json!("nodes")], json!(entries))],
        next => {
            (next..).zip(entries).map(|(at, it)| (vec![json!("nodes"), json!(at)], it)).collect()
        }
    };
    let mut edits = settings.chain(ssh).chain(nodes);
    let text = edits.try_fold(source.to_owned(), |text, (path, value): (Vec<Value>, Value)| {
        edit::set(&text, &path, &value)
    });
    Ok((text.map_err(unfit)?, draft.notes))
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
