//! What the observations say together: which cluster this is, and whose keys and record count.

pub(super) mod standing;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::membership::{adoption, copies};
use super::{Intent, Standing};
use crate::base::version::Versions;
use crate::finding::{Finding, Id};
use crate::model::cert::San;
use crate::model::unit::Unit;
use crate::model::{Cluster, Node, Role};
use crate::observed::kube::NodeView;
use crate::observed::pods::EvictablePod;
use crate::observed::{EtcdView, Observation, World};
use crate::render::Shared;
use crate::state::adoption::Stage;
use crate::state::keyring::KeyringInfo;
use crate::state::record::{Member, Record};

/// The wanted cluster beside the observed one, with the keys and the record that count.
pub struct Survey<'a> {
    pub intent: Intent<'a>,
    /// As in the file.
    pub cluster: &'a Cluster,
    /// The file's cluster, and also the members that have yet to leave, in their recorded roles.
    pub with_departing: Cluster,
    standings: BTreeMap<String, Standing>,
    /// The etcd members that API servers should use.
    etcd_servers: Vec<IpAddr>,
    pub world: &'a World,
    /// Absent if no host that answered belongs to a cluster of this name.
    pub cluster_id: Option<&'a str>,
    pub record: Option<&'a Record>,
    /// The newest keys, and a node that holds them.
    pub keyring: Option<(&'a str, &'a KeyringInfo)>,
    /// Why no keyring counts although some were found.
    pub(super) keys_dispute: Option<Finding>,
    pub versions: Versions,
    /// It is certain that etcd has never been told to run, so nothing is fixed yet.
    pub pristine: bool,
    pub etcd: Option<(&'a str, &'a EtcdView)>,
    /// A node on which calls to the API can be made.
    pub serving: Option<&'a str>,
    /// These three are asked for by each node, and so are found once.
    controllers: Vec<IpAddr>,
    first_controller: String,
    evictable_pods: Option<BTreeMap<&'a str, Vec<&'a EvictablePod>>>,
}

/// Of two clusters with one name, the one with more of these hosts is taken to be meant.
fn cluster_id<'a>(cluster: &Cluster, world: &'a World) -> Option<&'a str> {
    let mut votes = BTreeMap::new();
    for (_, found) in world.all_seen() {
        let same_name =
            found.membership.as_ref().is_none_or(|member| member.cluster_name == cluster.name);
        if let Some(id) = found.cluster_id().filter(|_| same_name) {
            *votes.entry(id).or_insert(0) += 1;
        }
    }
    votes.into_iter().max_by_key(|(_, votes)| *votes).map(|(id, _)| id)
}

pub fn newest_record<'a>(cluster: &Cluster, world: &'a World) -> Option<&'a Record> {
    copies::record(world, cluster_id(cluster, world)?)
}

/// A member that left the file is reached at its recorded address, where by now another cluster's
/// node may live. Nothing that such a host says may count. A member that has lost only its
/// `membership.json` is no stranger.
pub fn forget_strangers(cluster: &Cluster, world: &mut World) {
    copies::recognise(&cluster.name, world);
    adoption::admission::forget_foreign(cluster, world);
    let mut listed = World { hosts: BTreeMap::new(), api: Err(String::new()), deprecated: None };
    let (ours, others) = std::mem::take(&mut world.hosts)
        .into_iter()
        .partition(|(name, _)| cluster.node(name).is_some());
    listed.hosts = ours;
    let id = cluster_id(cluster, &listed).map(str::to_owned);
    world.hosts = others;
    for (name, host) in &mut world.hosts {
        let member = host.as_ref().ok().and_then(|found| found.membership.as_ref());
        if member
            .is_some_and(|member| Some(&member.cluster_id) != id.as_ref() || member.node != *name)
        {
            *host = Err(Finding::error(
                Id::Unreachable,
                format!("another node answers at the address of {name}"),
            )
            .on(name));
        }
    }
    world.hosts.extend(listed.hosts);
}

fn tenants_by_node(world: &World) -> Option<BTreeMap<&str, Vec<&EvictablePod>>> {
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in world.api.as_ref().ok()?.evictable_pods.as_ref()? {
        by_node.entry(pod.node.as_str()).or_default().push(pod);
    }
    Some(by_node)
}

impl<'a> Survey<'a> {
    pub fn new(intent: Intent<'a>, world: &'a World) -> Self {
        let cluster = intent.cluster;
        let cluster_id = cluster_id(cluster, world);
        let record = newest_record(cluster, world);
        let keyrings = cluster_id.map_or(Ok(Vec::new()), |id| copies::keyring(world, id, record));
        // One that is enabled founds a cluster as soon as it can, with the members that it was told.
        let has_begun = |found: &Observation| {
            found.has_etcd_data || (found.membership.is_some() && found.is_enabled(Unit::Etcd))
        };
        let blank = |name: &str| world.seen(name).is_some_and(|found| !has_begun(found));
        let pristine = world
            .all_seen()
            .all(|(_, found)| !has_begun(found) || found.membership.is_none())
            && (record.is_some() || cluster.with_role(Role::Etcd).all(|node| blank(&node.name)))
            && record.is_none_or(|record| {
                !record.founders.is_empty() && record.founders.keys().all(|name| blank(name))
            });
        let mut survey = Self {
            intent,
            cluster,
            with_departing: cluster.clone(),
            standings: BTreeMap::new(),
            etcd_servers: Vec::new(),
            world,
            cluster_id,
            record,
            keyring: None,
            keys_dispute: keyrings.as_ref().err().cloned(),
            versions: cluster
                .pins
                .resolve(record.filter(|_| !pristine).map(|record| &record.versions)),
            pristine,
            etcd: world.etcd(),
            serving: world.api_host(),
            controllers: Vec::new(),
            first_controller: String::new(),
            evictable_pods: tenants_by_node(world),
        };
        survey.seat_nodes();
        survey.controllers =
            survey.with_departing.with_role(Role::Controller).map(|node| node.address).collect();
        // It is named even in a plan that looks ahead.
        let first = survey.keepers().next().map(|(node, _)| node.name.clone());
        survey.first_controller = first.unwrap_or_default();
        // One that is about to be reset must not be the one that signs.
        let goes = |name: &str| {
            matches!(survey.standings.get(name), Some(Standing::Departing(_) | Standing::Stale))
        };
        let holder = keyrings.into_iter().flatten().min_by_key(|copy| goes(copy.node));
        survey.keyring = holder.map(|copy| (copy.node, copy.content));
        survey.etcd_servers = survey.choose_etcd_servers();
        survey
    }

    fn seat_nodes(&mut self) {
        let (options, record) = (self.intent.options, self.settled());
        let members = || record.into_iter().flat_map(|record| &record.members);
        let mut nodes = BTreeMap::new();
        for (name, member) in members() {
            let written = self.cluster.node(name);
            let standing = standing::of_recorded(
                name,
                member,
                written,
                self.world.seen(name),
                self.etcd.map(|(_, view)| view),
                written.is_some_and(|node| node.address != member.address)
                    && record.is_some_and(|record| standing::moves_in_place(record, member)),
                options,
            );
            let node = match written {
                Some(node) if standing == Standing::Active => node.clone(),
                _ => member.node(name),
            };
            nodes.insert(name, (node, standing));
        }
        let taken: BTreeSet<IpAddr> = members().map(|(_, member)| member.address).collect();
        for node in &self.cluster.nodes {
            let standing = || {
                standing::of_new(
                    node,
                    self.world.seen(&node.name),
                    record.is_some(),
                    !taken.contains(&node.address),
                    options,
                )
            };
            nodes.entry(&node.name).or_insert_with(|| (node.clone(), standing()));
        }
        self.standings =
            nodes.iter().map(|(name, (_, standing))| ((*name).clone(), *standing)).collect();
        self.with_departing.nodes = nodes.into_values().map(|(node, _)| node).collect();
    }

    /// The voters that stay; until there is one, those that are about to leave.
    fn choose_etcd_servers(&self) -> Vec<IpAddr> {
        let staying: Vec<_> = self
            .voters()
            .filter(|node| !self.standing(node).is_departing())
            .map(|node| node.address)
            .collect();
        if staying.is_empty() { self.voters().map(|node| node.address).collect() } else { staying }
    }

    /// The record, once etcd has run and what it says is binding.
    pub fn settled(&self) -> Option<&'a Record> {
        self.record.filter(|_| !self.pristine)
    }

    /// How far an adoption has come, for as long as it can be undone.
    pub fn adoption(&self) -> Option<Stage> {
        self.keyring?.1.adoption
    }

    /// Whether kubeadm's static pods and units are to be taken over.
    pub fn is_adopting(&self) -> bool {
        self.adoption() == Some(Stage::TakingOver)
            || self.cluster_id.is_none() && self.cluster.adopts.is_some()
    }

    pub fn member(&self, node: &Node) -> Option<&'a Member> {
        self.settled()?.members.get(&node.name)
    }

    /// Whether the file gives a member another address than the record does.
    pub fn is_moving(&self, node: &Node) -> bool {
        self.member(node).is_some_and(|member| member.address != node.address)
    }

    pub fn standing(&self, node: &Node) -> Standing {
        self.standings.get(&node.name).copied().unwrap_or(Standing::Aside)
    }

    /// The voting members of etcd, with those that are about to leave.
    pub fn voters(&self) -> impl Iterator<Item = &Node> {
        self.with_departing.nodes.iter().filter(|node| self.is_voter(node))
    }

    /// By etcd's own word, or while it is down by the record's.
    pub fn is_voter(&self, node: &Node) -> bool {
        let founder = self.settled().is_none_or(|record| record.founders.contains_key(&node.name));
        let known = founder || self.member(node).is_some();
        let recorded = || founder || self.member(node).is_some_and(|member| member.voter);
        node.is(Role::Etcd)
            && known
            && self.etcd.map_or_else(recorded, |(_, view)| {
                view.member(node).is_some_and(|seat| !seat.learner)
            })
    }

    /// What was found on a recorded node, if it is still the machine that joined.
    pub fn intact(&self, node: &Node) -> Option<&'a Observation> {
        self.world
            .seen(&node.name)
            .filter(|found| self.member(node).is_some_and(|member| member.is_on(found)))
    }

    /// The nodes that this run may change.
    pub fn active(&self) -> impl Iterator<Item = (&Node, &'a Observation)> {
        let active =
            self.with_departing.nodes.iter().filter(|node| self.standing(node) == Standing::Active);
        active.filter_map(|node| Some((node, self.world.seen(&node.name)?)))
    }

    /// What a node holds from a role that it lost before any record could make it leave and join again.
    pub(super) fn outgrown(&self, node: &Node, found: &Observation) -> Option<&'static str> {
        if found.keyring.is_some() && !node.is(Role::Controller) {
            return Some("it holds the keys, and is no control plane node");
        }
        let idle = self.pristine && !node.has_kubelet() && found.membership.is_some();
        (idle && found.is_enabled(Unit::Containerd)).then_some("it no longer runs pods")
    }

    /// The controllers that must hold the keys and the record, whatever else is asked of them.
    /// One in maintenance is among them: it may be the only one that is left to remember a change.
    pub fn keepers(&self) -> impl Iterator<Item = (&Node, &'a Observation)> {
        self.with_departing.with_role(Role::Controller).filter_map(|node| {
            match self.standing(node) {
                Standing::Active => Some((node, self.world.seen(&node.name)?)),
                _ if self.member(node)?.departing => None,
                _ => Some((node, self.intact(node)?)),
            }
        })
    }

    /// The node through which the API is called, or in a plan that looks ahead one that will do.
    pub fn api_host(&self) -> &str {
        self.serving.unwrap_or(&self.first_controller)
    }

    pub fn etcd_host(&self) -> &str {
        self.etcd.map_or(&self.first_controller, |(name, _)| name)
    }

    pub fn view(&self, name: &str) -> Option<&'a NodeView> {
        self.world.api.as_ref().ok()?.nodes.get(name)
    }

    /// The nodes of the file that answered.
    pub fn seen(&self) -> impl Iterator<Item = (&'a Node, &'a Observation)> {
        let world = self.world;
        self.cluster.nodes.iter().filter_map(move |node| Some((node, world.seen(&node.name)?)))
    }

    /// The pods that a drain would move, if they are listed.
    pub(super) fn evictable_pods(&self, name: &str) -> Option<&[&'a EvictablePod]> {
        Some(self.evictable_pods.as_ref()?.get(name).map_or(&[], Vec::as_slice))
    }

    /// The nodes that announce a LoadBalancer's address. `None` if only one that did not answer may.
    pub fn announcers(&self, address: IpAddr) -> Option<Vec<&'a str>> {
        let has =
            |found: &Observation| found.service.iter().any(|it| it.announced.contains(&address));
        let all = self.world.all_seen().filter(|(_, found)| has(found));
        let names = Vec::from_iter(all.map(|(name, _)| name));
        let mut able = self.cluster.nodes.iter().filter(|node| self.cluster.announces(node));
        (!names.is_empty() || able.all(|node| self.world.seen(&node.name).is_some()))
            .then_some(names)
    }

    /// The file's VIP, unless it is yet to be applied.
    pub fn applied_vip(&self) -> Option<IpAddr> {
        let names = &self.record?.issuance.api_names;
        self.cluster.api.vip.filter(|vip| names.contains(&San::Ip(*vip)))
    }

    /// The file may have one that is yet to be applied.
    pub fn has_applied_ingress(&self) -> bool {
        self.record.is_some_and(|it| it.versions.traefik.is_some())
    }

    pub fn key_holder(&self) -> &str {
        self.keyring.map_or(&self.first_controller, |(name, _)| name)
    }

    /// Whether a member is the machine that joined, by its SSH host keys, and has lost its state.
    pub fn has_lost_state(&self, node: &Node) -> bool {
        self.world.seen(&node.name).zip(self.member(node)).is_some_and(|(found, member)| {
            found.facts.state_lost && found.facts.host_keys == member.host_keys
        })
    }

    /// The nodes of the file that have Ironkeel's units and no state.
    pub fn without_state(&self) -> Vec<&'a str> {
        let lost = self.seen().filter(|(_, found)| found.facts.state_lost);
        lost.map(|(node, _)| node.name.as_str()).collect()
    }

    /// Why no cluster was found.
    pub fn not_installed(&self) -> Finding {
        if let lost @ [_, ..] = &self.without_state()[..] {
            return super::checks::admission::state_lost(&lost.join(", "));
        }
        let installed = self.seen().find_map(|(node, it)| Some((node, it.facts.installer?)));
        if let Some((node, installer)) = installed.filter(|_| !self.is_adopting()) {
            return crate::rules::adoption::installed_by(installer, &node.name, false);
        }
        let message = format!("no host that answered belongs to {}", self.cluster.name);
        Finding::error(Id::NotInstalled, message).fix("run `ironkeel apply`")
    }

    /// Whether the host belongs to some other cluster.
    pub fn foreign(&self, name: &str, found: &Observation) -> Option<Finding> {
        let id = found.cluster_id().filter(|id| Some(*id) != self.cluster_id)?;
        let cluster = found.membership.as_ref().map_or("unnamed", |member| &member.cluster_name);
        let finding = Finding::error(
            Id::ForeignHost,
            format!("{name} belongs to another cluster, {cluster} ({id})"),
        );
        Some(finding.on(name).fix("check its address and this file's `name`; to reuse the host, `reset` it with that cluster's file"))
    }

    /// A reset needs every host of the file, and touches none of another cluster.
    pub fn reset_refusals(&self) -> Vec<Finding> {
        let refusal = |(name, host): (&String, &Result<Observation, Finding>)| match host {
            Ok(found) => self.foreign(name, found),
            Err(finding) => Some(finding.clone()),
        };
        let is_mixed = self.world.all_seen().any(|(_, it)| it.runs_kubeadm());
        let unfinished = adoption::unfinished(self).filter(|_| is_mixed);
        self.world.hosts.iter().filter_map(refusal).chain(unfinished).collect()
    }

    pub fn shared(&self) -> Shared<'_> {
        Shared {
            cluster: &self.with_departing,
            etcd_servers: &self.etcd_servers,
            controllers: &self.controllers,
            versions: self.versions,
            keyring: self.keyring.map(|(_, keys)| keys),
            images: self.intent.images,
        }
    }
}
