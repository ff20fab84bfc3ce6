//! What an Ansible inventory means, in either of its forms.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Draft, Machine, Problem, at, fold, ini, k3s_role, role, too_many};
use crate::base::text::list;
use crate::config::MAX_NODES;
use crate::config::yaml::{self, Node, Value};
use crate::model::{Role, values};

const MAX_GROUPS: usize = 1000;
/// How often hosts may be named in all, which bounds the work that ranges can cause.
const MAX_MENTIONS: usize = 20 * MAX_NODES;
const MAX_VARS: usize = 500;
/// Of a group's or variable's name, and of a value that is carried over. Each host gets a copy.
const MAX_NAME_BYTES: usize = 255;
const MAX_VALUE_BYTES: usize = 4096;

/// For each key of `ssh`, the variables that set it.
const SSH: [(&str, &[&str]); 4] = [
    ("host", &["ansible_host", "ansible_ssh_host"]),
    ("user", &["ansible_user", "ansible_ssh_user"]),
    ("port", &["ansible_port", "ansible_ssh_port"]),
    ("key", &["ansible_ssh_private_key_file", "ansible_private_key_file"]),
];
const ADDRESS: &[&str] = &["ip", "priv_ip"];
/// Kubespray's variables for the whole cluster.
const SETTINGS: [(&str, &str); 7] = [
    ("api.port", "kube_apiserver_port"),
    ("network.dnsDomain", "dns_domain"),
    ("network.nodePrefix", "kube_network_node_prefix"),
    ("kubernetes.version", "kube_version"),
    ("network.podSubnet", "kube_pods_subnet"),
    ("network.serviceSubnet", "kube_service_addresses"),
    ("api.vip", "kube_vip_address"),
];
/// Variables that matter, and that only their owner can translate.
const ADVICE: [(&str, &str); 2] = [
    (
        "ansible_ssh_common_args",
        "a jump host goes in `ssh.jump`, and other options in your SSH config",
    ),
    (
        "kube_network_plugin",
        "to install that plugin, set `network.backend: none` before the first `apply`",
    ),
];
/// These ask for what Ironkeel does anyway.
const IMPLIED: &[&str] = &["ansible_become", "ansible_python_interpreter"];

#[derive(Clone, Debug, PartialEq)]
pub enum Var {
    Text(String),
    List(Vec<String>),
    Map(BTreeMap<String, String>),
    /// A template, a vault or a nested value.
    Opaque,
}

impl Var {
    fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::List(items) => items.iter().map(|item| item.len() + 1).sum(),
            Self::Map(entries) => entries.iter().map(|(key, it)| key.len() + it.len() + 1).sum(),
            Self::Opaque => 0,
        }
    }
}

fn long_name() -> Problem {
    (
        format!("a group or variable has a name of more than {MAX_NAME_BYTES} bytes"),
        "look for a line break that is missing".to_owned(),
    )
}

pub type Vars = BTreeMap<String, Var>;

#[derive(Default)]
struct Group {
    parents: BTreeSet<String>,
    vars: Vars,
}

struct Host {
    name: String,
    place: String,
    groups: BTreeSet<String>,
    /// Shared by the hosts of a range. Later ones win.
    vars: Vec<Rc<Vars>>,
}

#[derive(Default)]
pub struct Inventory {
    groups: BTreeMap<String, Group>,
    /// In the order of their first mention.
    hosts: Vec<Host>,
    places: BTreeMap<String, usize>,
    mentions: usize,
}

impl Inventory {
    pub fn set(&mut self, group: &str, key: &str, value: Var) {
        self.groups.entry(fold(group)).or_default().vars.insert(key.to_lowercase(), value);
    }

    pub fn adopt(&mut self, parent: &str, child: &str) {
        self.groups.entry(fold(child)).or_default().parents.insert(fold(parent));
    }

    pub fn add(
        &mut self,
        group: &str,
        pattern: &str,
        vars: &Vars,
        place: &str,
    ) -> Result<(), Problem> {
        if group.len() > MAX_NAME_BYTES || vars.keys().any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(long_name());
        }
        let (pattern, port) = ini::split_port(pattern);
        let port = port.map(|port| ("ansible_port".to_owned(), Var::Text(port.to_owned())));
        let vars = Rc::new(Vars::from_iter(port.into_iter().chain(vars.clone())));
        for name in ini::expand(pattern, MAX_NODES)? {
            let index = *self.places.entry(name.to_lowercase()).or_insert(self.hosts.len());
            self.mentions += 1;
            if index >= MAX_NODES || self.mentions > MAX_MENTIONS {
                return Err(too_many());
            } else if index == self.hosts.len() {
                self.hosts.push(Host {
                    name,
                    place: place.to_owned(),
                    groups: BTreeSet::new(),
                    vars: Vec::new(),
                });
            }
            self.hosts[index].groups.insert(fold(group));
            self.hosts[index].vars.push(vars.clone());
        }
        Ok(())
    }

    /// The groups that these are in, themselves included, the nearest first and `all` last.
    fn lineage<'a>(&'a self, groups: &'a BTreeSet<String>) -> Vec<&'a str> {
        // Among equals, Ansible lets the last by name win.
        let mut found: Vec<&str> = groups.iter().rev().map(String::as_str).collect();
        let (mut seen, mut next) = (BTreeSet::from_iter(found.clone()), 0);
        while let Some(name) = found.get(next).copied() {
            let parents =
                self.groups.get(name).into_iter().flat_map(|group| group.parents.iter().rev());
            found.extend(parents.map(String::as_str).filter(|parent| seen.insert(parent)));
            next += 1;
        }
        found.into_iter().filter(|name| *name != "all").chain(["all"]).collect()
    }

    fn has_long_name(&self) -> bool {
        let inner = self.groups.values().flat_map(|it| it.parents.iter().chain(it.vars.keys()));
        self.groups.keys().chain(inner).any(|name| name.len() > MAX_NAME_BYTES)
    }

    /// Fails if a host with no variables has the name of a group that it is not in. Ansible would
    /// take it for a host too, which is never what was meant.
    fn refuse_groups_as_hosts(&self) -> Result<(), Problem> {
        let parents = self.groups.values().flat_map(|group| &group.parents);
        let filled =
            BTreeSet::from_iter(self.hosts.iter().flat_map(|it| &it.groups).chain(parents));
        let is_group = |host: &&Host| {
            let name = fold(&host.name);
            filled.contains(&name)
                && host.vars.iter().all(|vars| vars.is_empty())
                && !self.lineage(&host.groups).contains(&name.as_str())
        };
        self.hosts.iter().find(is_group).map_or(Ok(()), |Host { name, place, .. }| {
            Err((
                format!("{place}: `{name}` is a group, and is listed as a host"),
                "list a group under `[GROUP:children]`, or in YAML under `children`".to_owned(),
            ))
        })
    }

    fn is_too_large(&self) -> bool {
        let own = self.hosts.iter().flat_map(|host| &host.vars).flat_map(|vars| vars.keys());
        let mut names = BTreeSet::new();
        let links: usize = self.groups.values().map(|group| 1 + group.parents.len()).sum();
        links > 2 * MAX_GROUPS
            || self
                .groups
                .values()
                .flat_map(|group| group.vars.keys())
                .chain(own)
                .any(|name| names.insert(name) && names.len() > MAX_VARS)
    }
}

pub fn from_yaml(text: &str) -> Result<Inventory, Problem> {
    let tree = yaml::parse_foreign(text)
        .map_err(|found| (format!("line {}: {}", found.line, found.message), found.hint))?;
    let mut reader = YamlReader {
        breaks: text.match_indices('\n').map(|(offset, _)| offset).collect(),
        inventory: Inventory::default(),
    };
    reader.groups(&tree, "all")?;
    Ok(reader.inventory)
}

struct YamlReader {
    breaks: Vec<usize>,
    inventory: Inventory,
}

impl YamlReader {
    fn place(&self, offset: usize) -> String {
        format!("line {}", 1 + self.breaks.partition_point(|end| *end < offset))
    }

    fn entries<'a>(&self, node: &'a Node) -> Result<&'a [yaml::Entry], Problem> {
        match &node.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err((
                format!("{}: an inventory has a map here", self.place(node.span.start)),
                "write each group, host and variable as `name:`, with no dash before it".to_owned(),
            )),
        }
    }

    /// A map's entries, or a list of bare names, as `ansible-inventory --list` prints them.
    fn members(&self, node: &Node) -> Result<Vec<yaml::Entry>, Problem> {
        let entry = |item: &Node| {
            let Value::Scalar { text, .. } = &item.value else { return None };
            let node = Node { span: item.span.clone(), value: Value::Null };
            Some(yaml::Entry { key: text.clone(), key_span: item.span.clone(), node })
        };
        let names = match &node.value {
            Value::List(items) => items.iter().map(entry).collect(),
            _ => None,
        };
        names.map_or_else(|| self.entries(node).map(<[_]>::to_vec), Ok)
    }

    fn vars(&self, node: &Node) -> Result<Vars, Problem> {
        let text = |node: &Node| match &node.value {
            Value::Scalar { text, .. } => Some(text.clone()),
            _ => None,
        };
        let var = |node: &Node| match &node.value {
            Value::List(items) => items.iter().map(text).collect::<Option<_>>().map(Var::List),
            Value::Map(entries) => entries
                .iter()
                .map(|entry| Some((entry.key.clone(), text(&entry.node)?)))
                .collect::<Option<_>>()
                .map(Var::Map),
            _ => text(node).map(Var::Text),
        };
        let given =
            self.entries(node)?.iter().filter(|entry| !matches!(entry.node.value, Value::Null));
        Ok(given
            .map(|entry| (entry.key.to_lowercase(), var(&entry.node).unwrap_or(Var::Opaque)))
            .collect())
    }

    fn groups(&mut self, node: &Node, parent: &str) -> Result<(), Problem> {
        for group in self.members(node)? {
            self.inventory.adopt(parent, &group.key);
            for part in self.entries(&group.node)? {
                match part.key.to_lowercase().as_str() {
                    "children" => self.groups(&part.node, &group.key)?,
                    "profile" if group.key == "_meta" => {}
                    "vars" => self
                        .vars(&part.node)?
                        .into_iter()
                        .for_each(|(key, value)| self.inventory.set(&group.key, &key, value)),
                    "hosts" | "hostvars" => {
                        for host in self.members(&part.node)? {
                            let (place, vars) =
                                (self.place(host.key_span.start), self.vars(&host.node)?);
                            at(&place, self.inventory.add(&group.key, &host.key, &vars, &place))?;
                        }
                    }
                    other => {
                        return Err((
                            format!(
                                "{}: a group has no key `{other}`",
                                self.place(part.key_span.start)
                            ),
                            "its keys are hosts, vars and children".to_owned(),
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}

/// A host's variables. Those that are never taken could not be carried over.
struct Scope<'a>(BTreeMap<&'a str, &'a Var>);

impl Scope<'_> {
    /// Fails if one of these variables is too long to be what its name says.
    fn bound(&self, names: &[&str]) -> Result<(), Problem> {
        let is_long =
            |name: &&&str| self.0.get(**name).is_some_and(|it| it.bytes() > MAX_VALUE_BYTES);
        names.iter().find(is_long).map_or(Ok(()), |name| {
            Err((
                format!("`{name}` holds more than {MAX_VALUE_BYTES} bytes"),
                "shorten it, or remove it".to_owned(),
            ))
        })
    }

    fn take(&mut self, names: &[&str]) -> Result<Option<String>, Problem> {
        self.bound(names)?;
        let mut found =
            Vec::from_iter(names.iter().filter_map(|name| self.0.remove_entry(*name))).into_iter();
        match found.next() {
            Some((_, Var::Text(text))) => {
                Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
            }
            Some((name, _)) => Err((
                format!("`{name}` is a template, or not plain text"),
                "put its value there; `ansible-inventory --list --yaml` may help".to_owned(),
            )),
            None => Ok(None),
        }
    }

    fn machine(&mut self, host: &Host) -> Result<Machine, Problem> {
        let mut machine =
            Machine { place: host.place.clone(), name: host.name.clone(), ..Machine::default() };
        for (key, names) in SSH {
            // Only the host is indispensable.
            if key == "host"
                || names.iter().all(|name| !matches!(self.0.get(name), Some(Var::Opaque)))
            {
                machine.ssh.extend(self.take(names)?.map(|value| (key, value)));
            }
        }
        machine.ssh.entry("host").or_insert(host.name.clone());
        machine.address = self
            .take(ADDRESS)?
            .map(|text| values::address(&text))
            .transpose()
            .map_err(super::problem)?;
        self.bound(&["node_labels", "node_taints"])?;
        self.bound(&SETTINGS.map(|(_, name)| name))?;
        self.bound(&["kube_vip_enabled"])?;
        if let Some(Var::Map(labels)) = self.0.get("node_labels") {
            machine.labels.clone_from(labels);
            self.0.remove("node_labels");
        }
        if let Some(Var::List(taints)) = self.0.get("node_taints") {
            machine.taints.clone_from(taints);
            self.0.remove("node_taints");
        }
        Ok(machine)
    }
}

pub fn draft(inventory: Inventory) -> Result<Draft, Problem> {
    if inventory.is_too_large() {
        return Err((
            format!("the inventory has more than {MAX_GROUPS} groups or {MAX_VARS} variables"),
            "copy the cluster's part into a file of its own".to_owned(),
        ));
    }
    if inventory.has_long_name() {
        return Err(long_name());
    }
    inventory.refuse_groups_as_hosts()?;
    let has_controller = |host: &Host| {
        inventory.lineage(&host.groups).iter().any(|group| role(group) == Some(Role::Controller))
    };
    let is_k3s = !inventory.hosts.iter().any(has_controller);
    let role = |group: &str| role(group).or_else(|| k3s_role(group).filter(|_| is_k3s));
    let (mut draft, mut left, mut outside, mut jump) =
        (Draft::default(), BTreeSet::new(), Vec::new(), None);
    for host in &inventory.hosts {
        let lineage = inventory.lineage(&host.groups);
        let roles: BTreeSet<_> = lineage.iter().filter_map(|group| role(group)).collect();
        let is_bastion = lineage.contains(&"bastion") || fold(&host.name) == "bastion";
        if roles.is_empty() && !is_bastion {
            outside.push(&host.name);
            continue;
        }
        let inherited = lineage
            .iter()
            .rev()
            .filter_map(|name| inventory.groups.get(*name))
            .map(|group| &group.vars);
        let all = inherited.chain(host.vars.iter().map(Rc::as_ref)).flatten();
        let mut scope = Scope(all.map(|(name, var)| (name.as_str(), var)).collect());
        let machine = Machine { roles, ..at(&host.place, scope.machine(host))? };
        if machine.roles.is_empty() {
            let part = |key: &str, around: &dyn Fn(&String) -> String| {
                machine.ssh.get(key).map(around).unwrap_or_default()
            };
            jump = Some(
                part("user", &|user| format!("{user}@"))
                    + &part("host", &String::clone)
                    + &part("port", &|port| format!(":{port}")),
            );
            continue;
        }
        let is_off = |text: &String| ["false", "no"].contains(&text.to_lowercase().as_str());
        let no_vip =
            matches!(scope.0.remove("kube_vip_enabled"), Some(Var::Text(text)) if is_off(text));
        for (key, name) in SETTINGS.into_iter().filter(|(key, _)| *key != "api.vip" || !no_vip) {
            let Some(Var::Text(text)) = scope.0.get(name) else { continue };
            let is_usable = key != "kubernetes.version" || values::kubernetes_version(text).is_ok();
            if is_usable && draft.settings.entry(key).or_insert(text.clone()) == text {
                scope.0.remove(name);
            }
        }
        left.extend(scope.0.into_keys().filter(|name| !IMPLIED.contains(name)));
        draft.machines.push(machine);
    }
    if draft.machines.is_empty() {
        return Err((
            "no host is in a group that names a role".to_owned(),
            "put hosts in the groups kube_control_plane and kube_node".to_owned(),
        ));
    }
    draft
        .machines
        .iter_mut()
        .for_each(|machine| machine.ssh.extend(jump.clone().map(|jump| ("jump", jump))));
    for (name, advice) in ADVICE {
        draft.notes.extend(left.remove(name).then(|| format!("left out {name} ({advice})")));
    }
    let (passwords, left): (Vec<&str>, Vec<&str>) =
        left.into_iter().partition(|name| name.starts_with("ansible_") && name.contains("pass"));
    for (names, what) in [
        (list(outside), "hosts in no group that names a role"),
        (
            list(passwords),
            "passwords; SSH needs a key, and sudo's goes in `ssh.sudoPassword: {env: NAME}`",
        ),
        (list(left), "variables"),
    ] {
        draft.notes.extend((!names.is_empty()).then(|| format!("left out {names} ({what})")));
    }
    Ok(draft)
}
