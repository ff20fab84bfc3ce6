//! From one controller to every host of its cluster, and to the cluster's objects.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join_all};
use ironkeel_core::base::json::{items, overlaid};
use ironkeel_core::base::version::KUBERNETES;
use ironkeel_core::config::import::{self, kubeadm::Machine};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::cert::San;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::values;
use ironkeel_core::observed::kubeadm::{Host, Objects};
use ironkeel_core::rules::adoption::{blocking, installed_by};
use ironkeel_wire::protocol::request;
use serde_json::{Value, json};

use crate::cli::Login;
use crate::downloads::Downloads;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::ssh::{self, Dialer, Link};

pub struct Reader<'a> {
    path: &'a Path,
    /// What the cluster's file says already.
    written: &'a Value,
    login: &'a Login,
    output: &'a Output,
    /// The user and the port that the command line gives, for every host.
    given: Value,
    reached: Vec<Reached>,
}

struct Reached {
    /// What it was dialled as.
    target: String,
    link: Arc<Link>,
    host: Option<Host>,
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a Path, written: &'a Value, login: &'a Login, output: &'a Output) -> Self {
        Self { path, written, login, output, given: json!({}), reached: Vec::new() }
    }

    /// A file with no more than what it takes to log in to these hosts, each by its name and its target.
    fn project(&self, hosts: &[(String, String)]) -> Outcome<Project> {
        let node = |(index, (name, target)): (usize, &(String, String))| {
            let is_it = |it: &&Value| {
                [&it["name"], &it["address"], &it["ssh"]["host"]]
                    .iter()
                    .any(|it| *it == name || *it == target)
            };
            let own = items(&self.written["nodes"])
                .find(is_it)
                .map(|it| &it["ssh"])
                .filter(|it| it.is_object());
            let ssh = overlaid(
                &overlaid(&self.given, &json!({"host": target})),
                own.unwrap_or(&json!({})),
            );
            // Its real address may be unknown, and is not used.
            let address = std::net::Ipv4Addr::from_bits(0xC612_0001 + index as u32);
            json!({"name": format!("n{index:05}"), "address": address, "roles": &["controller", "worker"][usize::from(index > 0)..], "ssh": ssh})
        };
        let mut file = json!({
            "apiVersion": "ironkeel/v1",
            "name": "adopt",
            "kubernetes": {"version": KUBERNETES},
            "network": {"podSubnet": "10.128.0.0/9"},
            "nodes": Vec::from_iter(hosts.iter().enumerate().map(node)),
        });
        for key in ["ssh", "artifacts", "proxy", "trustedCAs"]
            .into_iter()
            .filter(|key| !self.written[key].is_null())
        {
            file[key] = self.written[key].clone();
        }
        let mut project = Project::from_text(self.path, format!("{file:#}"), self.output)?;
        project.log_in_as(self.login.clone())?;
        Ok(project)
    }

    /// Reads those that it has not reached yet.
    async fn reach(&mut self, mut hosts: Vec<(String, String)>) -> Outcome<()> {
        hosts.retain(|(_, target)| self.at(target).is_none());
        if hosts.is_empty() {
            return Ok(());
        }
        ssh::make_room(self.reached.len() + hosts.len())?;
        let project = self.project(&hosts)?;
        let dialer = Dialer::new(&project, Arc::new(Downloads::new(&project)));
        let dials = hosts.iter().zip(&project.cluster.nodes).map(async |((name, _), node)| {
            let link = dialer.dial(name, &node.ssh).await?;
            let host = read_host(name, &link).await;
            Ok::<_, Finding>((link, host))
        });
        let mut faults = Vec::new();
        for ((_, target), dialled) in hosts.iter().zip(join_all(dials).await) {
            match dialled {
                Ok((link, host)) => {
                    faults.extend(host.as_ref().err().cloned());
                    self.reached.push(Reached { target: target.clone(), link, host: host.ok() });
                }
                Err(finding) if self.reached.is_empty() => faults.push(finding),
                Err(finding) => {
                    let more = "to reach it in another way, give it an entry with its `name` and `ssh` in `nodes`; if it is gone for good, delete its Node";
                    let fix = Vec::from_iter(finding.fix.iter().map(String::as_str).chain([more]))
                        .join("\n");
                    faults.push(finding.fix(fix));
                }
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(faults.into()) }
    }

    /// The one that was dialled so, or else has that address.
    fn at(&self, target: &str) -> Option<(&Reached, &Host)> {
        let all = || self.reached.iter().filter_map(|it| Some((it, it.host.as_ref()?)));
        let has =
            |host: &Host| target.parse().is_ok_and(|address| host.addresses.contains(&address));
        all().find(|(it, _)| it.target == target).or_else(|| all().find(|(_, host)| has(host)))
    }

    pub async fn read(&mut self, word: &str) -> Outcome<(Vec<Machine>, Objects)> {
        let usage = |(message, hint): (String, String)| {
            Failure::usage(Finding::error(Id::BadImport, message).fix(hint))
        };
        let mut given = match &import::from_hosts(&[word.to_owned()]).map_err(usage)?.machines[..] {
            [only] => only.ssh.clone(),
            _ => {
                return Err(usage((
                    format!("`{word}` is not one host"),
                    "name one control plane node".to_owned(),
                )));
            }
        };
        let first = given.remove("host").unwrap_or_default();
        self.given = json!(given);
        self.reach(vec![(first.clone(), first.clone())]).await?;
        let server =
            self.at(&first).and_then(|(_, host)| host.components.get(&Unit::KubeApiserver));
        let server = server.ok_or_else(|| {
            blocking(
                format!("{first} runs no API server"),
                "name one of the cluster's control plane nodes",
            )
        })?;
        let urls = server.flag("etcd-servers").unwrap_or_default().split(',');
        let members = urls.filter_map(|url| Some(values::endpoint(url, 0).ok()?.0));
        let members = members.filter(|it| {
            !matches!(it, San::Ip(it) if it.is_loopback()) && it.to_string() != "localhost"
        });
        let members = members.filter(|_| self.written["etcd"]["external"].is_null());
        self.reach(members.map(|it| (it.to_string(), it.to_string())).collect()).await?;
        let objects = self.objects().await?;
        let mut nodes = Vec::new();
        for node in &objects.nodes {
            let fix = "start its kubelet; or if it is gone for good, delete it with `kubectl delete node`";
            let address = node.addresses.first().ok_or_else(|| {
                blocking(format!("the Node {} has no InternalIP", node.name), fix)
            })?;
            nodes.push((node.name.clone(), address.to_string()));
        }
        self.reach(nodes).await?;
        Ok((self.machines(&objects)?, objects))
    }

    /// With expired certificates there may be no API to ask.
    async fn objects(&self) -> Outcome<Objects> {
        let mut errors = Vec::new();
        for (unit, stored) in [(Unit::KubeApiserver, false), (Unit::Etcd, true)] {
            let runs = |it: &&Reached| {
                it.host.as_ref().is_some_and(|host| host.components.contains_key(&unit))
            };
            let Some(reached) = self.reached.iter().find(runs) else { continue };
            match reached.link.call(request::ReadKubeadmObjects { stored }).await {
                Ok(objects) if stored => {
                    self.output.note(&format!("note: the API cannot be asked ({}), so its objects are read from etcd's file on {}", errors.join("; "), reached.target));
                    return Ok(objects);
                }
                Ok(objects) => return Ok(objects),
                Err(error) => errors.push(format!("{error:#}")),
            }
        }
        let fix = "name another control plane node; or bring the API back, as with `kubeadm certs renew all`";
        Err(blocking("the cluster's objects cannot be read", fix).cause(errors.join("\n")).into())
    }

    fn machines(&self, objects: &Objects) -> Outcome<Vec<Machine>> {
        let machine = |(reached, host): (&Reached, &Host), name: &str, address: IpAddr| {
            // What `ssh` at the top of the file does not say.
            let mut ssh = self.given.as_object().cloned().unwrap_or_default();
            ssh.retain(|key, value| {
                *value != self.written["ssh"][key].to_string().trim_matches('"')
            });
            ssh.extend(
                (reached.target != address.to_string())
                    .then(|| ("host".to_owned(), json!(reached.target))),
            );
            let ssh = if ssh.is_empty() { Value::Null } else { ssh.into() };
            Machine { name: name.to_owned(), address, node: None, host: host.clone(), ssh }
        };
        let mut all = Vec::new();
        for (node, address) in
            objects.nodes.iter().filter_map(|it| Some((it, *it.addresses.first()?)))
        {
            let found = self.at(&address.to_string()).map(|it| machine(it, &node.name, address));
            all.extend(found.map(|it| Machine { node: Some(node.clone()), ..it }));
        }
        for (reached, host) in self.reached.iter().filter_map(|it| Some((it, it.host.as_ref()?))) {
            if all.iter().all(|it: &Machine| it.host.addresses != host.addresses) {
                let address = import::kubeadm::former(host)
                    .settings
                    .get("address")
                    .and_then(|it| it.parse().ok());
                let address =
                    address.filter(|_| !host.components.contains_key(&Unit::KubeApiserver));
                let fix =
                    "a control plane node must have a Node, and etcd an address in its peer URL";
                let address = address.ok_or_else(|| {
                    blocking(format!("{} is none of the cluster's Nodes", reached.target), fix)
                })?;
                all.push(machine((reached, host), &host.hostname, address));
            }
        }
        Ok(all)
    }

    /// Takes the agent off each host again.
    pub async fn leave(self) {
        let leave = async |Reached { link, .. }| {
            let _ = link.call(request::Leave).await;
            OptionFuture::from(Arc::into_inner(link).map(Link::close)).await;
        };
        join_all(self.reached.into_iter().map(leave)).await;
    }
}

async fn read_host(name: &str, link: &Link) -> Result<Host, Finding> {
    let unreadable = |error: anyhow::Error| {
        blocking(format!("cannot read {name}"), "fix that, and run this again")
            .on(name)
            .cause(format!("{error:#}"))
    };
    let error = match link.call(request::ReadKubeadm).await {
        Ok(Some(host)) => return Ok(host),
        other => other.err(),
    };
    let found = link.call(request::Observe).await.map_err(unreadable)?;
    Err(match (found.membership, error, found.facts.installer) {
        (Some(member), ..) => blocking(
            format!("{name} is a node of Ironkeel's cluster {} already", member.cluster_name),
            "`ironkeel status` shows it, and `ironkeel apply` finishes an adoption that has begun",
        )
        .on(name),
        (_, Some(error), _) => unreadable(error),
        (.., Some(installer)) => installed_by(installer, name, false),
        _ => blocking(
            format!("kubeadm runs nothing on {name}"),
            "check that address; for blank hosts, see `ironkeel init`",
        )
        .on(name),
    })
}
