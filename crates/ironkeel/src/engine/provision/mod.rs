//! Gives blank machines their OS, all at once, before the rounds of `apply` begin.

mod assets;
mod hosted;
mod install;
mod job;
pub mod serving;
mod start;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::join_all;
use ironkeel_boot::Store;
use ironkeel_boot::power::Switch;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot::Os;
use ironkeel_core::model::{Node, Ssh};
use ironkeel_core::observed::World;
use ironkeel_core::plan::install::disk::Hardware;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::plan::install::{Contact, Task};
use ironkeel_core::plan::{self, Options, Plan};
use ironkeel_core::state::boot::{self, BootState, InstallPhase};
use ironkeel_wire::protocol::request;

use crate::downloads::debian;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Progress};
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh::Link;
pub use assets::{Assets, absent};
pub use hosted::identify;
use job::Job;
use serving::BootMonitor;

pub struct Due {
    node: Node,
    task: Task,
    /// A reinstall was ordered, and has not been carried out.
    is_ordered: bool,
    /// To the system that answers at its address.
    link: Option<Arc<Link>>,
}

#[derive(Default)]
pub struct Jobs {
    pub due: Vec<Due>,
    /// Armed, although they have an OS by now.
    settled: Vec<String>,
}

pub fn store(project: &Project) -> Store {
    let folder = project.path(".");
    Store {
        path: folder
            .canonicalize()
            .unwrap_or(folder)
            .join(format!("{}.boot.json", project.cluster.name)),
    }
}

fn state_error(error: anyhow::Error) -> Finding {
    Finding::error(Id::BootState, format!("{error:#}"))
        .fix("fix it or delete it; without it, an installed disk is still known by its marker")
}

pub fn update<T>(
    project: &Project,
    change: impl FnOnce(&mut BootState) -> T,
) -> Result<T, Finding> {
    store(project).update(change).map_err(state_error)
}

pub fn arm(project: &Project, name: &str, reinstall: bool) -> Result<boot::Install, Finding> {
    let ticket =
        ironkeel_pki::new_token().map_err(|error| Finding::error(Id::Failed, error.to_string()))?;
    update(project, |state| state.arm(name, ticket, reinstall))
}

pub async fn hardware(name: &str, link: &Link) -> Result<Hardware, Finding> {
    link.call(request::ListHardware).await.map_err(|error| {
        let id = if link.is_open() { Id::Unobservable } else { Id::Unreachable };
        Finding::error(id, format!("cannot list the hardware of {name}"))
            .on(name)
            .cause(format!("{error:#}"))
    })
}

/// Does `work` with a node's power switch.
pub async fn with_switch<T>(
    project: &Project,
    name: &str,
    work: impl AsyncFnOnce(&Switch) -> anyhow::Result<T>,
) -> Result<T, Finding> {
    let no_bmc = || {
        Finding::error(Id::NoBmc, format!("{name} has no `bmc`"))
            .on(name)
            .fix("add one, or use its power button")
    };
    let bmc = project.cluster.boot.bmcs.get(name).ok_or_else(no_bmc)?;
    let attempt = async {
        let secret = |source: &_| project.secret(source).map_err(anyhow::Error::msg);
        let switch = Switch::open(name, bmc, secret, &project.path(".")).await?;
        if let (Ok(provider), Some(node)) = (switch.provider(), project.cluster.node(name)) {
            let addresses = [node.address].into_iter().chain(node.ssh.host.parse());
            provider.identify(&Vec::from_iter(addresses)).await?;
        }
        work(&switch).await
    };
    attempt.await.map_err(|error| {
        let what = if bmc.is_provider() { "provider's API for" } else { "BMC of" };
        Finding::error(Id::PowerFailed, format!("cannot use the {what} {name}"))
            .on(name)
            .cause(format!("{error:#}"))
            .fix("fix that, or the node's `bmc`, and run this again")
    })
}

/// Finds the machines that need an OS. It changes nothing.
pub async fn survey(
    project: &Project,
    fleet: &Fleet,
    world: &World,
    options: &Options,
) -> Outcome<Jobs> {
    let (cluster, mut jobs) = (&project.cluster, Jobs::default());
    if cluster.boot.machines.is_empty() {
        return Ok(jobs);
    }
    let state = store(project).read().map_err(state_error)?;
    let record = plan::newest_record(cluster, world);
    // With members in sight and no record, any silent machine may be another member.
    let members_unknown =
        record.is_none() && world.all_seen().any(|(_, found)| found.membership.is_some());
    let look = async |node: &Node| {
        let (name, entry) = (&node.name, state.machines.get(&node.name));
        let is_member = record.is_some_and(|record| record.members.contains_key(name))
            || (members_unknown && entry.is_none());
        let (contact, link) = if is_member {
            (Contact::Running, None)
        } else {
            contact(project, fleet, node).await?
        };
        let task = plan::install::task(cluster, name, entry, contact, is_member);
        if task.is_some() && cluster.boot.is_hosted(name) {
            let is_allowed = task != Some(Task::Boot)
                || options.allow.rescue
                || contact == Contact::Live
                || entry.is_some_and(|it| it.reinstall);
            if hosted::identify(project, node).await? != Some(false) && !is_allowed {
                return Err(plan::install::may_be_at_work(name));
            }
        } else if task == Some(Task::Boot) && entry.is_none() {
            require_off(project, name).await?;
        }
        let is_settled = task.is_none()
            && contact == Contact::Running
            && entry.is_some_and(|it| it.phase != InstallPhase::Done);
        Ok::<_, Finding>((
            task.map(|task| Due {
                node: node.clone(),
                task,
                is_ordered: entry.is_some_and(|it| it.reinstall),
                link,
            }),
            is_settled.then(|| name.clone()),
        ))
    };
    let is_chosen = |node: &&Node| {
        cluster.boot.machines.contains_key(&node.name)
            && !node.maintenance
            && options.selects(&node.name)
    };
    let mut refusals = Vec::new();
    for found in join_all(cluster.nodes.iter().filter(is_chosen).map(look)).await {
        let Ok((due, settled)) = found.map_err(|finding| refusals.push(finding)) else { continue };
        jobs.due.extend(due);
        jobs.settled.extend(settled);
    }
    if refusals.is_empty() { Ok(jobs) } else { Err(Failure::from(refusals).unchanged()) }
}

/// Fails if the machine has a BMC, unless that says that its power is off.
async fn require_off(project: &Project, name: &str) -> Result<(), Finding> {
    let has_bmc = project.cluster.boot.bmcs.contains_key(name);
    if has_bmc && with_switch(project, name, async |switch| switch.is_on().await).await? {
        return Err(plan::install::powered_on(name));
    }
    Ok(())
}

async fn contact(
    project: &Project,
    fleet: &Fleet,
    node: &Node,
) -> Result<(Contact, Option<Arc<Link>>), Finding> {
    let link = match fleet.dialled(&node.name) {
        Some(Ok(link)) => link.clone(),
        Some(Err(finding)) if finding.id == Id::Unreachable => {
            // Only a system that runs refuses a connection.
            let runs = fleet.dialer.was_refused(&node.name);
            return Ok((if runs { Contact::Refusing } else { Contact::Silent }, None));
        }
        // A rescue system has an account of its own.
        Some(Err(finding)) if finding.id == Id::SshDenied => {
            let user = project.cluster.boot.live_user(&node.name).map(str::to_owned);
            match fleet.dialer.dial(&node.name, &Ssh { user, ..node.ssh.clone() }).await {
                Ok(link) => link,
                Err(_) => return Ok((Contact::Refusing, None)),
            }
        }
        _ => return Ok((Contact::Refusing, None)),
    };
    let is_live = hardware(&node.name, &link).await?.live;
    Ok((if is_live { Contact::Live } else { Contact::Running }, Some(link)))
}

pub fn disarm_others(project: &Project, jobs: &Jobs) -> Result<(), Finding> {
    jobs.settled
        .iter()
        .try_for_each(|name| update(project, |state| state.advance(name, InstallPhase::Done, None)))
}

impl Jobs {
    pub fn add_to_plan(&self, project: &Project, plan: &mut Plan) {
        let boot = &project.cluster.boot;
        for Due { node: Node { name, .. }, task, is_ordered, .. } in &self.due {
            let Some((machine, profile)) = boot.machine(name) else { continue };
            let content = match (machine.erase, is_ordered) {
                (true, _) => "erasing what is on it",
                (_, true) => "erasing its earlier install, as `node reinstall` ordered",
                _ => "if it is empty",
            };
            let disk = match profile.os {
                Os::Custom => "with your installer".to_owned(),
                _ => format!("on the disk with {}, {content}", machine.disk),
            };
            let reason = match task {
                Task::Await => "it has begun, and only its first boot is left".to_owned(),
                Task::Write => format!("from the live system that answers, {disk}"),
                Task::Boot if boot.is_hosted(name) => {
                    format!("restarting it into its provider's rescue system, {disk}")
                }
                Task::Boot if boot.bmcs.contains_key(name) => {
                    let verb = if *is_ordered { "restarting" } else { "starting" };
                    format!("{verb} it from the network, {disk}")
                }
                Task::Boot => format!("once you start it, {disk}"),
            };
            plan.begin_with(name, &machine.profile, reason);
        }
    }
}

/// Says so if Debian must be built for any of these nodes.
pub fn announce_builds<'a>(
    project: &Project,
    output: &Output,
    names: impl Iterator<Item = &'a String>,
) {
    let profiles = names.filter_map(|name| Some(project.cluster.boot.machine(name)?.1));
    for arch in BTreeSet::from_iter(profiles.filter(|it| it.needs_build()).map(|it| it.arch)) {
        if project.bundle().is_ok_and(|it| it.is_none())
            && debian::folder(arch).is_ok_and(|it| !it.exists())
        {
            output.note(&debian::announcement(arch));
        }
    }
}

/// Returns the names of the machines, once each answers from its disk. One that fails stops no other.
pub async fn run(
    project: &Project,
    output: &Output,
    fleet: &Fleet,
    due: Vec<Due>,
) -> Outcome<Vec<String>> {
    let names = Vec::from_iter(due.iter().map(|it| it.node.name.clone()));
    let unchanged = |finding| Failure::from(finding).unchanged();
    let assets = Assets::read(project).map_err(unchanged)?;
    output.note("Fetching and verifying the OS");
    announce_builds(
        project,
        output,
        due.iter().filter(|it| it.task != Task::Await).map(|it| &it.node.name),
    );
    for Due { node, .. } in due.iter().filter(|it| it.task != Task::Await) {
        assets.image(project, &fleet.downloads, &node.name, 512).await.map_err(unchanged)?;
    }
    let booting = due
        .iter()
        .filter(|it| it.task != Task::Write && project.cluster.boot.serves(&it.node.name));
    let booting = Vec::from_iter(booting.map(|it| it.node.name.as_str()));
    let eyes = BootMonitor::open(project, output, &assets, &fleet.downloads, &booting)
        .await
        .map_err(unchanged)?;

    eyes.announce(output);

    let progress = Progress::new(output, names.iter().map(String::as_str));
    let work = due.iter().filter_map(|due| {
        let (machine, profile) = project.cluster.boot.machine(&due.node.name)?;
        let job = Job {
            project,
            fleet,
            assets: &assets,
            eyes: &eyes,
            progress: &progress,
            node: &due.node,
            machine,
            profile,
            stage: BootStage::Powered.into(),
            secure_boot: false.into(),
            output,
        };
        Some(async move { job.run(due.task, due.link.clone()).await })
    });
    let mut failures = tokio::select! {
        ended = join_all(work) => Vec::from_iter(ended.into_iter().filter_map(Result::err)),
        _ = tokio::signal::ctrl_c() => vec![Finding::error(Id::Interrupted, "interrupted")],
    };
    if failures.is_empty() {
        return Ok(names);
    }
    let booted = due.iter().filter(|it| it.task == Task::Boot).map(|it| &it.node.name);
    failures.extend(
        join_all(booted.map(|name| hosted::leave_on_disk(project, name)))
            .await
            .into_iter()
            .flatten(),
    );
    Err(Failure::from(failures)
        .closing("Stopped. What is done stays done, and `apply` goes on from here."))
}
