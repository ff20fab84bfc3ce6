//! The connections to a cluster's nodes, and what is done on all of them at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use futures_util::future::{OptionFuture, join_all};
use ironkeel_core::base::text::date;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Node, Role};
use ironkeel_core::observed::kube::DeprecatedApi;
use ironkeel_core::observed::{Observation, Probe, World};
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{self, Intent, Plan};
use ironkeel_core::render::objects;
use ironkeel_core::rules::drain::ReplacementRefused;
use ironkeel_wire::protocol::{Call, LockOwner, request};
use serde_json::Value;

use super::delivery::ArtifactDelivery;
use super::ssh::{Dialer, Link};
use crate::downloads::Downloads;
use crate::project::{OPERATOR, Project, own_keys};

/// Connections by node.
pub type Links = BTreeMap<String, Arc<Link>>;

tokio::task_local! {
    /// Those on which this command holds the lock. They outlast its fleet, so that its end can be recorded.
    pub static LOCKED: Mutex<Links>;
    /// Those to the nodes of another installer's cluster.
    static VISITED: Mutex<Links>;
}

/// Does a command's `work`, and then takes the agent off the hosts that are another installer's.
pub async fn as_guest<T>(work: impl Future<Output = T>) -> T {
    let visit = async {
        let outcome = work.await;
        let links = VISITED.with(|links| std::mem::take(&mut *ironkeel_wire::system::held(links)));
        join_all(links.values().map(|link| link.call(request::Leave))).await;
        outcome
    };
    VISITED.scope(Mutex::default(), visit).await
}

fn note_visit(name: &str, link: &Arc<Link>, found: &Observation) {
    let is_guest =
        found.membership.is_none() && (found.former.is_some() || found.facts.installer.is_some());
    let _ = VISITED.try_with(|links| match (ironkeel_wire::system::held(links), is_guest) {
        (mut links, true) => links.insert(name.to_owned(), link.clone()),
        (mut links, false) => links.remove(name),
    });
}

fn edit_locked(edit: impl FnOnce(&mut Links)) {
    let _ = LOCKED.try_with(|links| edit(&mut ironkeel_wire::system::held(links)));
}

/// The connections to all nodes of a cluster.
#[derive(Clone)]
pub struct Fleet {
    pub downloads: Arc<Downloads>,
    pub project: Arc<Project>,
    pub dialer: Arc<Dialer>,
    pub delivery: Arc<ArtifactDelivery>,
    /// The API has just been restored, so what it says of pods may be as old as the backup.
    pub doubts_pods: bool,
    /// Ironkeel's own objects by path, while they need not be read again.
    pub recalled: Option<Arc<BTreeMap<String, Value>>>,
    links: BTreeMap<String, Result<Arc<Link>, Finding>>,
    /// The nodes that take the lock, and what it says once it is taken.
    controllers: BTreeSet<String>,
    holder: Option<String>,
    /// Whether a plan has asked for the costly parts of an observation.
    detail: bool,
    deprecated: Option<BTreeSet<DeprecatedApi>>,
}

impl Fleet {
    /// With no connection yet.
    pub fn new(project: &Project) -> Self {
        let downloads = Arc::new(Downloads::new(project));
        let dialer = Arc::new(Dialer::new(project, downloads.clone()));
        Self {
            downloads,
            project: Arc::new(project.clone()),
            dialer,
            delivery: Arc::default(),
            links: BTreeMap::new(),
            controllers: BTreeSet::new(),
            holder: None,
            detail: false,
            doubts_pods: false,
            recalled: None,
            deprecated: None,
        }
    }

    #[cfg(test)]
    pub fn with_controller(mut self, name: &str, link: Link) -> Self {
        self.controllers.insert(name.to_owned());
        self.links.insert(name.to_owned(), Ok(Arc::new(link)));
        self
    }

    /// To every node of the file. One that fails is remembered with its reason.
    pub async fn connect(project: &Project) -> Self {
        let mut fleet = Self::new(project);
        fleet.add(&project.cluster.nodes).await;
        fleet
    }

    /// To these nodes alone.
    pub async fn connect_to<'n>(
        project: &Project,
        nodes: impl IntoIterator<Item = &'n Node>,
    ) -> Self {
        let mut fleet = Self::new(project);
        fleet.add(&Vec::from_iter(nodes.into_iter().cloned())).await;
        fleet
    }

    pub async fn add(&mut self, nodes: &[Node]) {
        self.controllers.extend(
            nodes.iter().filter(|node| node.is(Role::Controller)).map(|node| node.name.clone()),
        );
        let dialled =
            join_all(nodes.iter().map(|node| self.dialer.dial(&node.name, &node.ssh))).await;
        self.dialer.stop_sharing().await;
        self.links.extend(nodes.iter().map(|node| node.name.clone()).zip(dialled));
    }

    /// Observes the hosts, having also connected to the recorded members that are not in the file.
    pub async fn meet_members(&mut self) -> World {
        let world = self.observe_hosts().await;
        let members = plan::newest_record(&self.project.cluster, &world)
            .into_iter()
            .flat_map(|record| &record.members);
        let (met, others): (Vec<Node>, Vec<Node>) = members
            .map(|(name, member)| member.node(name))
            .partition(|node| self.links.contains_key(&node.name));
        self.controllers
            .extend(met.into_iter().filter(|node| node.is(Role::Controller)).map(|node| node.name));
        if others.is_empty() {
            return world;
        }
        self.add(&others).await;
        self.observe_hosts().await
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.links.keys().map(String::as_str)
    }

    pub fn is_connected(&self, node: &str) -> bool {
        self.link(node).is_ok_and(Link::is_open)
    }

    /// Closes every connection that no clone of this still uses, and waits for their agents to end.
    pub async fn hang_up(self) {
        edit_locked(Links::clear);
        let links = self.links.into_values().flatten().filter_map(Arc::into_inner);
        join_all(links.map(Link::close)).await;
    }

    /// After a reset or a reboot. A node that is not in the file is only hung up on.
    pub async fn redial(&mut self, name: &str) -> Result<(), Finding> {
        self.links.remove(name);
        edit_locked(|links| drop(links.remove(name)));
        let project = self.project.clone();
        self.add(project.cluster.node(name).map(std::slice::from_ref).unwrap_or_default()).await;
        self.take_locks().await
    }

    /// Dials again those of the file that have no connection. [`Self::meet_members`] dials the rest.
    pub async fn reconnect(&mut self) {
        self.links.retain(|_, link| link.as_ref().is_ok_and(|link| link.is_open()));
        let nodes = self.project.cluster.nodes.iter();
        let away =
            Vec::from_iter(nodes.filter(|node| !self.links.contains_key(&node.name)).cloned());
        self.add(&away).await;
    }

    /// Those that are open.
    pub fn controller_links(&self) -> Links {
        let open = |name: &String| {
            let link = self.links.get(name)?.as_ref().ok().filter(|it| it.is_open())?;
            Some((name.clone(), link.clone()))
        };
        self.controllers.iter().filter_map(open).collect()
    }

    pub fn is_read_only(&self) -> bool {
        self.links.values().flatten().any(|link| link.is_read_only)
    }

    pub fn require_root(&self, command: &str) -> Result<(), Finding> {
        let refusal = || {
            Finding::error(Id::ReadOnly, format!("the read-only account cannot run `{command}`"))
        };
        if self.is_read_only() {
            Err(refusal().fix("log in as root, or as a user with sudo"))
        } else {
            Ok(())
        }
    }

    /// Who holds the lock, if anyone does.
    pub async fn lock_holder(&self) -> Option<String> {
        let ask =
            async |name: &String| self.link(name).ok()?.call(request::LockHolder).await.ok()?;
        join_all(self.controllers.iter().map(ask)).await.into_iter().flatten().next()
    }

    /// The connection itself, or why there is none.
    pub fn dialled(&self, node: &str) -> Option<&Result<Arc<Link>, Finding>> {
        self.links.get(node)
    }

    pub fn link(&self, node: &str) -> Result<&Link> {
        match self.links.get(node) {
            Some(Ok(link)) => Ok(link),
            Some(Err(finding)) => Err(finding.clone().into()),
            None => Err(anyhow!("{node} is not a node of this cluster")),
        }
    }

    /// A request whose failure is itself evidence.
    pub async fn probe<C: Call>(&self, node: &str, request: C) -> Probe<C::Reply> {
        async { self.link(node)?.call(request).await }.await.map_err(|error| format!("{error:#}"))
    }

    pub async fn perform(&self, node: &str, action: Action) -> Result<()> {
        self.link(node)?.call(request::Perform(Box::new(action))).await
    }

    /// Takes the lock on every controller that answered. It lasts as long as the
    /// connections. Whether they are enough is for the planner to say.
    pub async fn lock(&mut self, purpose: &str) -> Result<(), Finding> {
        self.require_root(purpose)?;
        let since = date(ironkeel_wire::system::now());
        self.holder = Some(format!(
            "`{purpose}` by {} on {}, process {}, since {since}",
            OPERATOR.user,
            OPERATOR.host,
            std::process::id()
        ));
        self.take_locks().await
    }

    /// Those that are held already stay as they are.
    pub async fn take_locks(&self) -> Result<(), Finding> {
        let Some(holder) = &self.holder else { return Ok(()) };
        let take = async |(name, link): (&String, &Arc<Link>)| {
            if link.has_lock.load(Ordering::Relaxed) {
                return Ok(());
            }
            let finding = match link.call(request::Lock { holder: holder.clone() }).await {
                Ok(None) => {
                    link.has_lock.store(true, Ordering::Relaxed);
                    edit_locked(|links| drop(links.insert(name.clone(), link.clone())));
                    return Ok(());
                }
                // It has just gone, and the next observation says so.
                Err(_) if !link.is_open() => return Ok(()),
                Ok(Some(LockOwner { run, silent_process: Some(pid) })) => Finding::error(
                    Id::Locked,
                    format!("process {pid} on {name} holds the cluster's lock, and shows no sign of life"),
                )
                .cause(format!("it was taken for {run}"))
                .fix(format!("wait if that is unattended work; otherwise run `kill -9 {pid}` on {name}, which is safe")),
                Ok(Some(LockOwner { run, .. })) => Finding::error(
                    Id::Locked,
                    format!("another run holds the cluster's lock on {name}"),
                )
                .cause(run)
                .fix("wait for it; the lock ends with that run, or 15 s after its connection dies"),
                Err(error) => {
                    Finding::error(Id::LockFailed, format!("cannot take the lock on {name}"))
                        .cause(format!("{error:#}"))
                }
            };
            Err(finding.on(name))
        };
        // Of two runs that begin together, the first lock lets one go on.
        let links = self.controller_links();
        let mut links = links.iter();
        OptionFuture::from(links.next().map(take)).await.transpose()?;
        join_all(links.map(take)).await.into_iter().collect()
    }

    /// The nodes alone: the API is left unasked.
    pub async fn observe_hosts(&self) -> World {
        let observe = async |(name, link): (&String, &Result<Arc<Link>, Finding>)| {
            let found = match link {
                Ok(link) => link
                    .call(request::Observe)
                    .await
                    .inspect(|found| note_visit(name, link, found))
                    .map_err(|error| {
                        let id = if link.is_open() { Id::Unobservable } else { Id::Unreachable };
                        Finding::error(id, format!("cannot observe {name}"))
                            .on(name)
                            .cause(format!("{error:#}"))
                    }),
                Err(finding) => Err(finding.clone()),
            };
            (name.clone(), found)
        };
        let hosts = join_all(self.links.iter().map(observe)).await.into_iter().collect();
        let mut world =
            World { hosts, api: Err("no API server is ready".to_owned()), deprecated: None };
        plan::forget_strangers(&self.project.cluster, &mut world);
        world
    }

    /// From now on, the pods and the volumes are listed too.
    pub fn ask_for_detail(&mut self) {
        self.detail = true;
    }

    /// Adds what the API says.
    pub async fn with_api(&self, mut world: World) -> World {
        if let Some(host) = world.api_host() {
            let all = objects::paths(&self.project.cluster).into_iter();
            let (paths, known): (Vec<_>, Vec<_>) =
                all.partition(|it| self.recalled.is_none() || !objects::may_be_recalled(it));
            let request = request::ObserveApi {
                paths,
                detail: self.detail,
                isolated: self.detail
                    && plan::some_node_ignores_policies(&self.project.cluster, &world),
                ask_dns: self.doubts_pods,
                holders: world.all_seen().any(|(_, found)| {
                    found
                        .keyring
                        .as_ref()
                        .and_then(|keys| keys.rotation.as_ref()?.proved_at)
                        .is_some()
                }),
            };
            world.api = async { self.link(host)?.call(request).await }
                .await
                .map_err(|error| format!("{error:#}"));
            if let (Ok(api), Some(recalled)) = (&mut world.api, &self.recalled) {
                let recall = |path: String| recalled.get(&path).map(|it| (path, it.clone()));
                api.objects.extend(known.into_iter().filter_map(recall));
            }
        }
        world.deprecated.clone_from(&self.deprecated);
        world
    }

    /// Completes an observation of the hosts, in as much detail as the plan needs, and plans.
    pub async fn plan(&mut self, intent: Intent<'_>, hosts: World) -> (World, Plan) {
        let (world, mut plan) = self.plan_by(hosts, |world| plan::plan(intent, world)).await;
        if let Some(host) = world.api_host().filter(|_| !intent.allow().unreplaced_pods)
            && let Some(refusal) = self.dry_run(host, &plan).await
        {
            plan.refuse(refusal);
        }
        (world, plan)
    }

    /// Why the pods that `plan` evicts would not come back. Each drain asks again when its turn comes.
    async fn dry_run(&self, host: &str, plan: &Plan) -> Option<Finding> {
        let evicted = plan.steps.iter().flat_map(|step| match &step.action {
            Action::Evict { pods, .. } => pods.clone(),
            _ => Vec::new(),
        });
        let (pods, service_account) = (Vec::from_iter(evicted), plan.upgrades_controller_manager);
        if pods.is_empty() && !service_account {
            return None;
        }
        let asked =
            async { self.link(host)?.call(request::DryRun { pods, service_account }).await };
        match asked.await {
            Ok(denial) => Option::<ReplacementRefused>::map(denial, |denial| denial.finding()),
            Err(error) => Some(
                Finding::error(Id::AdmissionRefuses, "a dry run does not show that evicted pods can be made again")
                    .cause(format!("{error:#}"))
                    .fix("see whether a webhook hangs, with `kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations`; or accept the risk with `--allow-unreplaced-pods`"),
            ),
        }
    }

    pub async fn plan_by(
        &mut self,
        hosts: World,
        planner: impl FnMut(&World) -> Plan,
    ) -> (World, Plan) {
        let (world, mut plan) = self.plan_in_detail(hosts, planner).await;
        // The planner cannot read the files of the user's own CAs.
        if !self.project.cluster.authorities.is_empty() {
            let keyrings = world.all_seen().filter_map(|(_, found)| found.keyring.as_ref());
            match keyrings.max_by_key(|keys| keys.generation) {
                Some(keys) => plan.findings.extend(own_keys::differing(&self.project, keys)),
                None if plan.steps.is_empty() => {}
                None => plan
                    .refusals
                    .extend(own_keys::authorities(&self.project, &Authority::ALL, None).err()),
            }
        }
        (world, plan)
    }

    async fn plan_in_detail(
        &mut self,
        hosts: World,
        mut planner: impl FnMut(&World) -> Plan,
    ) -> (World, Plan) {
        let world = self.with_api(hosts).await;
        let plan = planner(&world);
        if !plan.wants_detail || (self.detail && self.deprecated.is_some()) {
            return (world, plan);
        }
        self.detail = true;
        let servers = self.names().filter(|name| world.is_healthy(name, Unit::KubeApiserver));
        let answers = join_all(
            servers.map(async |name| self.link(name)?.call(request::DeprecatedApis).await),
        )
        .await;
        // A failed query is not "none in use": it is asked again in the next round.
        self.deprecated = answers
            .into_iter()
            .collect::<Result<Vec<_>>>()
            .ok()
            .filter(|all| !all.is_empty())
            .map(|all| all.into_iter().flatten().collect());
        let world = self.with_api(world).await;
        let plan = planner(&world);
        (world, plan)
    }
}
