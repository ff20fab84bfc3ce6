//! A first `cluster.yaml`, from what people already have: a list of hosts, an Ansible inventory
//! or a spreadsheet.

mod ansible;
mod ini;
pub mod join;
pub mod kubeadm;
mod ranges;
mod sheet;
pub mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::MAX_NODES;
use crate::model::values::Hint;
use crate::model::{Role, values};
pub use join::join;
pub use write::write;

/// What was read, before it is a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft {
    pub machines: Vec<Machine>,
    /// Values for keys of the file, by their dotted names.
    pub settings: BTreeMap<&'static str, String>,
    /// What could not be carried over, or was changed on the way.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// Where it was written, as in `line 4`.
    pub place: String,
    pub name: String,
    pub address: Option<IpAddr>,
    pub roles: BTreeSet<Role>,
    pub macs: Vec<String>,
    /// Values for the keys of `ssh`.
    pub ssh: BTreeMap<&'static str, String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<String>,
}

/// A message and a hint.
pub type Problem = (String, String);

/// Says where a value that does not parse stands.
fn at<T>(place: &str, result: Result<T, (String, impl Into<Hint>)>) -> Result<T, Problem> {
    result.map_err(|(message, hint)| (format!("{place}: {message}"), hint.into().text))
}

fn problem((message, hint): (String, Hint)) -> Problem {
    (message, hint.text)
}

fn no_machine() -> Problem {
    ("no machine is named".to_owned(), "give hosts, or a file that lists some".to_owned())
}

fn too_many() -> Problem {
    (
        format!("this names more than {MAX_NODES} machines"),
        "that is Kubernetes' own limit: look for a mistyped range".to_owned(),
    )
}

/// So that `Kube-Master` is `kube_master`.
fn fold(word: &str) -> String {
    word.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// An inventory or a spreadsheet, told apart by what it holds.
pub fn read(text: &str) -> Result<Draft, Problem> {
    if text.contains('\0') || text.starts_with("PK\u{3}\u{4}") {
        return Err(("this is not a text file".to_owned(), "save a spreadsheet as CSV".to_owned()));
    }
    let text = text
        .replace("\r\n", "\n")
        .replace('\r', "\n")
        .replace(['\u{feff}', '\u{200b}', '\u{1a}'], "")
        .replace('\u{a0}', " ");
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let is_yaml = |line: &str| {
        ["hosts", "children"].iter().any(|key| {
            line.split([' ', '{', ',']).any(|word| {
                word.replace(['"', '\''], "").to_lowercase().starts_with(&format!("{key}:"))
            })
        })
    };
    if let Some(draft) = sheet::read(&text) {
        draft
    } else if lines.clone().any(is_yaml) {
        ansible::draft(ansible::from_yaml(&text)?)
    } else if lines.any(|line| line.starts_with('[')) {
        ansible::draft(ini::read(&text)?)
    } else {
        Err((
            "this is neither an Ansible inventory with groups nor a table with a header".to_owned(),
            "a table needs a header with two of the columns name, address, mac and role".to_owned(),
        ))
    }
}

/// From words such as `admin@node1:2222`.
pub fn from_hosts(words: &[String]) -> Result<Draft, Problem> {
    let mut draft = Draft::default();
    for word in words {
        let rest = word.strip_prefix("ssh://").unwrap_or(word);
        let (user, rest) =
            rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (pattern, port) = ini::split_port(rest);
        let place = format!("`{word}`");
        for host in at(&place, ini::expand(pattern, MAX_NODES - draft.machines.len()))? {
            let given = [("user", user), ("port", port), ("host", Some(host.as_str()))];
            let ssh = given
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?.to_owned())))
                .collect();
            draft.machines.push(Machine {
                place: place.clone(),
                name: host,
                ssh,
                ..Machine::default()
            });
        }
    }
    Ok(draft)
}

impl Draft {
    /// Gives every machine its roles, a name and an address. `resolve` finds the address of an SSH host.
    pub fn complete(
        &mut self,
        controllers: Option<usize>,
        resolve: impl Fn(&str) -> Result<IpAddr, String>,
    ) -> Result<(), Problem> {
        if self.machines.is_empty() {
            return Err(no_machine());
        }
        self.cast(controllers)?;
        if self.machines.iter().all(|it| !it.roles.contains(&Role::Controller)) {
            return Err((
                "no machine is a control plane node".to_owned(),
                "give one, three or five that role, or put them in the group `kube_control_plane`"
                    .to_owned(),
            ));
        }
        self.identify(&BTreeSet::new(), resolve)
    }

    /// The names that it makes up are none of `taken`.
    fn identify(
        &mut self,
        taken: &BTreeSet<&str>,
        resolve: impl Fn(&str) -> Result<IpAddr, String>,
    ) -> Result<(), Problem> {
        let (mut counts, mut seen) =
            (BTreeMap::<&str, usize>::new(), BTreeMap::<String, String>::new());
        for machine in &mut self.machines {
            let place = machine.place.clone();
            let host = machine
                .ssh
                .entry("host")
                .or_insert_with(|| {
                    machine.address.map_or(machine.name.clone(), |address| address.to_string())
                })
                .clone();
            at(&place, values::ssh_host(&host))?;
            let address = match machine.address {
                Some(address) => address,
                None if host.contains(':')
                    || host.chars().all(|c| c.is_ascii_digit() || c == '.') =>
                {
                    at(&place, values::address(&host))?
                }
                None => {
                    let found = resolve(&host).map_err(|why| {
                        (
                            format!("cannot find the address of {host}: {why}"),
                            "give its address in place of its name, or as `ip=` in an inventory"
                                .to_owned(),
                        )
                    });
                    at(
                        &place,
                        found.and_then(|address| {
                            values::address(&address.to_string()).map_err(problem)
                        }),
                    )?
                }
            };
            machine.address = Some(address);
            machine.ssh.retain(|key, value| *key != "host" || *value != address.to_string());

            let written = std::mem::take(&mut machine.name);
            machine.name = if written.is_empty() || written.parse::<IpAddr>().is_ok() {
                let kind = [(Role::Controller, "cp"), (Role::Etcd, "etcd")]
                    .into_iter()
                    .find(|(role, _)| machine.roles.contains(role))
                    .map_or("w", |(_, kind)| kind);
                let count = counts.entry(kind).or_default();
                loop {
                    *count += 1;
                    let name = format!("{kind}{count}");
                    if !taken.contains(name.as_str()) {
                        break name;
                    }
                }
            } else {
                at(&place, values::name(&written.to_lowercase().replace(['_', ' '], "-")))?
            };
            if written.contains(['_', ' ']) {
                self.notes.push(format!(
                    "{written} became {}, since a node's name is a DNS name",
                    machine.name
                ));
            }
            let marks = [format!("the name {}", machine.name), format!("the address {address}")];
            for mark in marks
                .into_iter()
                .chain(machine.macs.iter().map(|mac| format!("the MAC address {mac}")))
            {
                if let Some(first) = seen.insert(mark.clone(), place.clone()) {
                    return Err((
                        format!("{first} and {place} both have {mark}"),
                        "give each machine its own".to_owned(),
                    ));
                }
            }
        }
        Ok(())
    }

    fn cast(&mut self, controllers: Option<usize>) -> Result<(), Problem> {
        let total = self.machines.len();
        if self.machines.iter().all(|machine| machine.roles.is_empty()) {
            let controllers = controllers.unwrap_or(if total < 3 { 1 } else { 3 });
            if !(1..=total).contains(&controllers) {
                return Err((
                    format!("{controllers} of {total} machines cannot be control plane nodes"),
                    "correct `--controllers`".to_owned(),
                ));
            }
            self.notes.push(format!("no roles were given, so the first {controllers} of {total} machines became control plane nodes"));
            for (index, machine) in self.machines.iter_mut().enumerate() {
                machine.roles.extend((index < controllers).then_some(Role::Controller));
                // With fewer than two others, pods would have nowhere to go during a drain.
                machine.roles.extend(
                    (index >= controllers || total < controllers + 2).then_some(Role::Worker),
                );
            }
        } else if controllers.is_some() {
            return Err((
                "the file already gives the roles".to_owned(),
                "leave out `--controllers`".to_owned(),
            ));
        }
        self.keep_etcd_from_workers();
        self.imply_stacked_etcd();
        Ok(())
    }

    fn keep_etcd_from_workers(&mut self) {
        for machine in self
            .machines
            .iter_mut()
            .filter(|machine| machine.roles == BTreeSet::from([Role::Etcd, Role::Worker]))
        {
            machine.roles.insert(Role::Controller);
            self.notes.push(format!(
                "{} became a control plane node too, since a mere worker must not hold etcd's data",
                machine.name
            ));
        }
    }

    /// Where no node has the role `etcd`, the controllers run it.
    fn imply_stacked_etcd(&mut self) {
        let is_stacked =
            |it: &Machine| it.roles.contains(&Role::Etcd) == it.roles.contains(&Role::Controller);
        if self.machines.iter().all(is_stacked) {
            for machine in &mut self.machines {
                machine.roles.remove(&Role::Etcd);
            }
        }
    }
}

/// So that `K8s-Masters` is `master`.
fn stem(word: &str) -> String {
    let word = fold(word);
    let prefixes = ["kubernetes", "kube", "k8s", "k3s", "k0s", "rke2"];
    let bare = prefixes.iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(&word);
    bare.strip_suffix('s').unwrap_or(bare).to_owned()
}

/// The role in the words of k3s and RKE2. Elsewhere any machine is a server, so these words count
/// only where no others name the controllers.
fn k3s_role(word: &str) -> Option<Role> {
    match stem(word).as_str() {
        "server" => Some(Role::Controller),
        "agent" => Some(Role::Worker),
        _ => None,
    }
}

/// The role that a group or a cell names.
fn role(word: &str) -> Option<Role> {
    match stem(word).as_str() {
        "controller" | "controlplane" | "master" | "control" | "cp" => Some(Role::Controller),
        "worker" | "node" | "minion" => Some(Role::Worker),
        "etcd" | "etcdnode" => Some(Role::Etcd),
        _ => None,
    }
}
