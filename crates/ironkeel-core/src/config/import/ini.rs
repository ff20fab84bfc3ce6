//! Ansible's INI inventories, and its patterns for ranges of hosts.

use super::ansible::{Inventory, Var, Vars};
use super::{Problem, at, too_many};

pub fn read(text: &str) -> Result<Inventory, Problem> {
    let mut inventory = Inventory::default();
    let (mut group, mut kind) = ("ungrouped".to_owned(), String::new());
    for (index, line) in text
        .lines()
        .map(str::trim)
        .enumerate()
        .filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']))
    {
        let place = format!("line {}", index + 1);
        let wrong = |message: &str, hint: &str| (format!("{place}: {message}"), hint.to_owned());
        let header = line
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .filter(|(_, rest)| rest.trim().is_empty() || rest.trim().starts_with(['#', ';']));
        if let Some((header, _)) = header {
            let (name, suffix) = header.split_once(':').unwrap_or((header, ""));
            (group, kind) = (name.trim().to_owned(), suffix.trim().to_lowercase());
            if !["", "vars", "children"].contains(&kind.as_str()) {
                return Err(wrong(
                    &format!("`:{suffix}` is no kind of section"),
                    "write [group], [group:vars] or [group:children]",
                ));
            }
            continue;
        }
        // The lines are never quoted in an error, since they may hold a password.
        if kind == "vars" {
            let (key, value) = line.split_once('=').ok_or_else(|| {
                wrong("this is not `key=value`", "a section of variables holds nothing else")
            })?;
            let words = shlex::split(value).filter(|words| words.len() == 1);
            inventory.set(
                &group,
                key.trim(),
                var(words.as_ref().map_or(value.trim(), |words| &words[0])),
            );
            continue;
        }
        let words = shlex::split(line).ok_or_else(|| wrong("a quote is not closed", "close it"))?;
        let mut words = words.iter().take_while(|word| !word.starts_with(';'));
        let Some(first) = words.next() else { continue };
        if kind == "children" {
            inventory.adopt(&group, first);
            continue;
        }
        let pair = |word: &String| {
            word.split_once('=')
                .filter(|(key, _)| !key.is_empty())
                .map(|(key, value)| (key.to_lowercase(), var(value)))
        };
        let vars: Option<Vars> = words.map(pair).collect();
        let vars = vars.ok_or_else(|| {
            wrong(
                "a word after the host is not `key=value`",
                "leave no space around `=`, and quote a value that holds one",
            )
        })?;
        at(&place, inventory.add(&group, first, &vars, &place))?;
    }
    Ok(inventory)
}

fn var(text: &str) -> Var {
    if text.contains("{{") || text.contains("{%") {
        Var::Opaque
    } else {
        Var::Text(text.to_owned())
    }
}

/// `host:22`, which a range's own colon and an IPv6 address are not.
pub fn split_port(text: &str) -> (&str, Option<&str>) {
    match text.rsplit_once(':') {
        Some((host, port))
            if port.parse::<u32>().is_ok() && text.parse::<std::net::IpAddr>().is_err() =>
        {
            (host, Some(port))
        }
        _ => (text, None),
    }
}

/// `node[01:03]`, `rack[a:c]` and `n[0:10:2]`, to at most `most` names.
pub fn expand(pattern: &str, most: usize) -> Result<Vec<String>, Problem> {
    let wrong = || {
        (
            "this is not a host, or a range of hosts".to_owned(),
            "write a range as in node[1:3], node[01:10] or rack[a:c]".to_owned(),
        )
    };
    if pattern.is_empty() || pattern.len() > 253 {
        return Err(wrong());
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('[') {
        let range;
        (range, rest) = after.split_once(']').ok_or_else(wrong)?;
        let (first, last, step) = match Vec::from_iter(range.split(':'))[..] {
            [first, last] => (first, last, 1),
            [first, last, step] => {
                (first, last, step.parse().ok().filter(|step| *step > 0).ok_or_else(wrong)?)
            }
            _ => return Err(wrong()),
        };
        let letter = |text: &str| text.parse::<char>().ok().filter(char::is_ascii_alphabetic);
        let steps: Vec<String> = match (
            letter(first).zip(letter(last)),
            first
                .parse::<u64>()
                .ok()
                .or(first.is_empty().then_some(0))
                .zip(last.parse::<u64>().ok()),
        ) {
            (Some((first, last)), _) => (first..=last).step_by(step).map(String::from).collect(),
            (_, Some((from, to))) => (from..=to)
                .step_by(step)
                .take(most + 1)
                .map(|number| format!("{number:0width$}", width = first.len()))
                .collect(),
            _ => return Err(wrong()),
        };
        if steps.is_empty() {
            return Err(wrong());
        } else if names.len() * steps.len() > most {
            return Err(too_many());
        }
        names = names
            .iter()
            .flat_map(|name| steps.iter().map(move |step| format!("{name}{before}{step}")))
            .collect();
    }
    if names.len() > most {
        Err(too_many())
    } else {
        Ok(names.into_iter().map(|name| name + rest).collect())
    }
}
