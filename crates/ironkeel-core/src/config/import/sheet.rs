//! A table of machines, as spreadsheets save it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::problem;
use super::{Draft, Machine, Problem, at, fold, k3s_role, role, too_many};
use crate::base::text::list;
use crate::config::MAX_NODES;
use crate::model::{Role, values};

/// Titles and remarks may stand above the header for this many rows.
const PREAMBLE: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Column {
    Name,
    Address,
    Mac,
    Role,
    User,
    Labels,
}

fn column(heading: &str) -> Option<Column> {
    // A remark such as "(optional)" is not part of a heading.
    Some(match fold(heading.split(['(', '[']).next()?).as_str() {
        "name" | "hostname" | "host" | "node" | "nodename" | "machine" | "server"
        | "servername" | "nom" | "nombre" => Column::Name,
        "address" | "ip" | "ipaddress" | "ipaddr" | "ipv4" | "ipv4address" | "ipadresse"
        | "adresseip" => Column::Address,
        "mac" | "macs" | "macaddress" | "macaddresses" | "macaddr" => Column::Mac,
        "role" | "roles" => Column::Role,
        "labels" | "label" | "nodelabels" => Column::Labels,
        "user" | "sshuser" | "username" => Column::User,
        _ => return None,
    })
}

/// Each row that holds anything, with its line.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    // Spreadsheets mark text with an apostrophe or a formula.
    let cell = |cell: &str| {
        cell.trim().trim_start_matches(['\'', '=']).trim_matches('"').trim().to_owned()
    };
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let rows = reader.into_records().flatten().map(move |row| {
        // A row's position is that of the empty lines before it.
        let line = row.position().map_or(0, |start| {
            start.line()
                + text.bytes().skip(start.byte() as usize).take_while(|byte| *byte == b'\n').count()
                    as u64
        });
        (line, Vec::from_iter(row.iter().map(cell)))
    });
    rows.filter(|(_, cells)| cells.iter().any(|cell| !cell.is_empty()))
}

/// `None` if the text is no table of machines.
pub fn read(text: &str) -> Option<Result<Draft, Problem>> {
    let is_header = |cells: &[String]| {
        let known = BTreeSet::from_iter(cells.iter().filter_map(|cell| column(cell)));
        known.len() > 1 && (known.contains(&Column::Name) || known.contains(&Column::Address))
    };
    let (delimiter, skipped) = b",;\t|".iter().find_map(|delimiter| {
        Some((
            *delimiter,
            rows(text, *delimiter).take(PREAMBLE).position(|(_, cells)| is_header(&cells))?,
        ))
    })?;
    let mut rows = rows(text, delimiter).skip(skipped);
    let (line, header) = rows.next()?;
    Some(table(line, &header, delimiter, rows))
}

type Row = (u64, Vec<String>);
type Columns = BTreeMap<Column, usize>;

fn table(
    line: u64,
    header: &[String],
    delimiter: u8,
    rows: impl Iterator<Item = Row>,
) -> Result<Draft, Problem> {
    let mut draft = Draft::default();
    let rows = machine_rows(header, delimiter, rows, &mut draft.notes)?;
    let columns = at(&format!("line {line}"), columns(header, &rows, &mut draft.notes))?;
    for (line, cells) in rows {
        let place = format!("line {line}");
        let get = |kind: Column| Some(cells.get(*columns.get(&kind)?).map_or("", String::as_str));
        draft.machines.push(Machine { place: place.clone(), ..at(&place, machine(get))? });
    }
    if !columns.contains_key(&Column::Role) {
        roles_from_labels(&mut draft)?;
    }
    Ok(draft)
}

/// The role that a label such as `type=worker` or `node-role.kubernetes.io/worker` names.
fn label_role(key: &str, value: &str) -> Option<Role> {
    let word = match key.strip_prefix("node-role.kubernetes.io/") {
        Some(word) => word,
        None => {
            let name = fold(key.rsplit('/').next()?);
            ["type", "role", "nodetype", "noderole"].contains(&name.as_str()).then_some(value)?
        }
    };
    // As in `worker-gpu`.
    role(word).or_else(|| role(word.split(['-', '_']).next()?))
}

/// If the labels give any machine a role, they must give each one.
fn roles_from_labels(draft: &mut Draft) -> Result<(), Problem> {
    for machine in &mut draft.machines {
        machine.roles.extend(machine.labels.iter().filter_map(|(key, it)| label_role(key, it)));
    }
    let (without, with): (Vec<_>, Vec<_>) =
        draft.machines.iter().partition(|machine| machine.roles.is_empty());
    if let Some(machine) = without.first().filter(|_| !with.is_empty()) {
        return Err((
            format!(
                "{}: the labels of this row name no role, and those of others do",
                machine.place
            ),
            "add a label such as `type=worker`, or a column `role`".to_owned(),
        ));
    }
    draft
        .notes
        .extend((!with.is_empty()).then(|| "the roles are those that the labels name".to_owned()));
    Ok(())
}

fn labels(cell: &str) -> Result<BTreeMap<String, String>, Problem> {
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        Ok((values::label_key(key).map_err(problem)?, values::label_value(value).map_err(problem)?))
    };
    let tight = Vec::from_iter(cell.split('=').map(str::trim)).join("=");
    tight.split([',', ';', '|', ' ', '\n']).filter(|pair| !pair.is_empty()).map(label).collect()
}

/// Without comments, rules and repeated headers.
fn machine_rows(
    header: &[String],
    delimiter: u8,
    rows: impl Iterator<Item = Row>,
    notes: &mut Vec<String>,
) -> Result<Vec<Row>, Problem> {
    let is_rule =
        |cells: &[String]| cells.iter().all(|cell| cell.chars().all(|c| "-:=".contains(c)));
    let is_row = |line: &str| line.split(char::from(delimiter)).count() >= header.len().min(3);
    let (mut kept, mut comments) = (Vec::new(), Vec::new());
    for (line, cells) in rows.filter(|(_, cells)| cells != header && !is_rule(cells)) {
        let wrong = |what: &str, hint: &str| Err((format!("line {line} {what}"), hint.to_owned()));
        if cells.iter().any(|cell| cell.lines().skip(1).any(is_row)) {
            return wrong("opens a quote that takes in the next rows", "close it, or remove it");
        }
        // `#2` is a number, as of a rack.
        if cells[0].strip_prefix('#').is_some_and(|rest| rest.parse::<u32>().is_err()) {
            comments.extend(
                cells[1..].iter().any(|cell| !cell.is_empty()).then(|| format!("line {line}")),
            );
        } else if kept.len() == MAX_NODES {
            return Err(too_many());
        } else if cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            return wrong(
                "has more cells than the header",
                "put quotes around a cell that holds several roles or MAC addresses",
            );
        } else {
            kept.push((line, cells));
        }
    }
    notes.extend((!comments.is_empty()).then(|| format!("left out {} (comments)", list(comments))));
    Ok(kept)
}

/// By their headings. One that is unknown, and holds what the table lacks, is never passed over.
fn columns(header: &[String], rows: &[Row], notes: &mut Vec<String>) -> Result<Columns, Problem> {
    let (mut columns, mut unknown) = (Columns::new(), Vec::new());
    for (index, heading) in header.iter().enumerate() {
        match column(heading).map(|kind| columns.insert(kind, index)) {
            Some(Some(first)) => {
                let message =
                    format!("the columns `{}` and `{heading}` mean the same", header[first]);
                return Err((message, "rename the one that is not meant".to_owned()));
            }
            Some(None) => {}
            None => unknown.push((index, heading)),
        }
    }
    let mut left = Vec::new();
    for (index, heading) in unknown {
        let holds = |test: fn(&str) -> bool| {
            let cells = rows.iter().filter_map(|(_, cells)| cells.get(index));
            2 * cells.filter(|cell| !cell.is_empty() && test(cell)).count() > rows.len()
        };
        // A column that calls every machine a server is about its hardware.
        let is_hardware = rows.iter().all(|(_, cells)| {
            cells.get(index).is_none_or(|cell| k3s_role(cell) == Some(Role::Controller))
        });
        if !columns.contains_key(&Column::Role) && !is_hardware && holds(|cell| roles(cell).is_ok())
        {
            columns.insert(Column::Role, index);
            notes.push(format!("the roles are those in the column `{heading}`"));
        } else if !columns.contains_key(&Column::Address) && holds(|cell| address(cell).is_ok()) {
            // They could as well be those of the BMCs.
            return Err((
                format!(
                    "the column `{heading}` holds addresses, which may or may not be the nodes' own"
                ),
                "call it `address` if they are, and remove it if they are not".to_owned(),
            ));
        } else if !heading.is_empty() {
            left.push(heading);
        }
    }
    notes.extend((!left.is_empty()).then(|| format!("left out {} (columns)", list(left))));
    Ok(columns)
}

fn address(cell: &str) -> Result<IpAddr, Problem> {
    values::address(
        &cell.parse::<ipnet::IpNet>().map_or(cell.to_owned(), |net| net.addr().to_string()),
    )
    .map_err(problem)
}

fn roles(cell: &str) -> Result<BTreeSet<Role>, Problem> {
    let words = cell
        .to_lowercase()
        .replace("control plane", "controller")
        .replace(" node", "")
        .replace(" and ", " ");
    let read = |word: &str| {
        let hint = "the roles are controller, worker and etcd";
        role(word)
            .or(k3s_role(word))
            .ok_or_else(|| (format!("`{word}` is not a role"), hint.to_owned()))
    };
    words
        .split([',', ';', '/', '+', '&', '|', ' ', '\n'])
        .filter(|word| !word.is_empty())
        .map(read)
        .collect()
}

/// `get` gives `None` for a column that the table lacks.
fn machine<'a>(get: impl Fn(Column) -> Option<&'a str>) -> Result<Machine, Problem> {
    let filled = |kind: Column| {
        get(kind).filter(|cell| {
            !["", "-", "n/a", "#n/a", "none", "null"].contains(&cell.to_lowercase().as_str())
        })
    };
    let mut machine =
        Machine { name: filled(Column::Name).unwrap_or_default().to_owned(), ..Machine::default() };
    for (kind, what) in [(Column::Address, "address"), (Column::Role, "role")] {
        if get(kind).is_some() && filled(kind).is_none() {
            return Err((
                format!("this row has no {what}"),
                "fill it in, or remove the row if it is no machine".to_owned(),
            ));
        }
    }
    machine.address = filled(Column::Address).map(address).transpose()?;
    machine.ssh.extend(filled(Column::User).map(|user| ("user", user.to_owned())));
    if let Some(cell) = filled(Column::Mac) {
        let several = || {
            cell.split([',', ';', ' ', '\n'])
                .filter(|word| !word.is_empty())
                .map(values::mac)
                .collect()
        };
        machine.macs =
            values::mac(cell).map(|mac| vec![mac]).or_else(|_| several()).map_err(problem)?;
    }
    machine.labels = labels(filled(Column::Labels).unwrap_or_default())?;
    machine.roles = roles(filled(Column::Role).unwrap_or_default())?;
    Ok(machine)
}
