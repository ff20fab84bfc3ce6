//! `node reinstall`: a node leaves, is armed, and from there is a blank machine like any other.

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot::Os;
use ironkeel_core::plan::install::disk::DiskContent;
use ironkeel_core::plan::{Allow, Intent, Options, Plan, newest_record};

use crate::cli::Consent;
use crate::commands::power;
use crate::engine::provision::{self, Assets};
use crate::engine::rounds::Rounds;
use crate::engine::{approval, connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Progress};
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(
    project: &Project,
    output: &Output,
    name: &str,
    allow: Allow,
    consent: Consent,
) -> Outcome {
    let (cluster, images) = (&project.cluster, project.images()?);
    let refuse = |finding: Finding| Failure::from(finding).unchanged();
    if power::node_of_file(project, name)?.maintenance {
        return Err(refuse(
            Finding::error(Id::Maintenance, format!("{name} is in maintenance"))
                .fix("remove its `maintenance: true` first"),
        ));
    }
    let (mut fleet, hosts) = connect::begin(project, "node reinstall").await?;
    let (profile, loss) = rehearse(project, output, &fleet, name).await.map_err(refuse)?;

    let mut options = Options::new();
    options.allow = allow;
    let mut leaving = options.clone();
    leaving.dismiss.insert(name.to_owned());
    let is_member = newest_record(cluster, &hosts).is_some_and(|it| it.members.contains_key(name));
    let intent = Intent { cluster, images: &images, options: &leaving };
    let (world, mut shown) =
        if is_member { fleet.plan(intent, hosts).await } else { (hosts, Plan::default()) };
    shown.end_with(name, profile, loss);
    shown.refusals.extend(crate::downloads::unavailable(&fleet.downloads, &world, &shown).await);
    if !shown.refusals.is_empty() {
        return Err(Failure::from(shown.refusals).unchanged());
    }
    let mut agreed = approval::Confirmed::from(consent);
    output.findings(&shown.notices);
    agreed.ask(project, output, &shown).await?;

    if is_member {
        let hosts = fleet.observe_hosts().await;
        let (world, plan) = fleet.plan(intent, hosts).await;
        let mut progress = Progress::new(output, fleet.names());
        let ended = Rounds::new(&mut fleet, &mut progress, leaving.clone())
            .within(agreed.approval.as_mut())
            .run(cluster, &images, world, plan)
            .await;
        drop(progress);
        ended?;
    }
    // Only now, so that a member never boots into an installer.
    provision::arm(project, name, true)?;
    let hosts = fleet.observe_hosts().await;
    converge::install_and_carry_out(project, output, fleet, hosts, options, agreed).await
}

/// Finds what would stop the install, before the node leaves. Gives its profile, and what is lost.
async fn rehearse<'a>(
    project: &'a Project,
    output: &Output,
    fleet: &Fleet,
    name: &str,
) -> Result<(&'a str, String), Finding> {
    let boot = &project.cluster.boot;
    let (machine, profile) = boot.machine(name).ok_or_else(|| {
        Finding::error(Id::NotInstallable, format!("the file does not say how to install {name}"))
            .fix("give it a `disk`: see docs/boot.md")
    })?;
    let assets = Assets::read(project)?;
    provision::announce_builds(project, output, boot.machines.keys().filter(|it| *it == name));
    assets.image(project, &fleet.downloads, name, 512).await?;
    if boot.serves(name) {
        provision::serving::BootMonitor::open(project, output, &assets, &fleet.downloads, &[name])
            .await?
            .close()
            .await;
    }
    if let Some(node) = project.cluster.node(name).filter(|_| boot.is_hosted(name)) {
        provision::identify(project, node).await?;
    } else if boot.bmcs.contains_key(name) {
        provision::with_switch(project, name, async |switch| switch.is_on().await).await?;
    }
    if profile.os == Os::Custom {
        return Ok((&machine.profile, "your installer erases what its answers say".to_owned()));
    }
    if let Ok(link) = fleet.link(name) {
        let found = provision::hardware(name, link).await?;
        let is_ours = found.marker.as_ref().is_some_and(|it| it.is_of(&project.cluster.name, name));
        let disk = found.choose(name, &machine.disk)?;
        let runs_from_it = disk.content == DiskContent::InUse;
        found.permit(name, machine, disk, found.live || (is_ours && runs_from_it))?;
        found.suit(name, profile, disk)?;
        assets.image(project, &fleet.downloads, name, disk.sector).await?;
        output.findings(&found.neighbours(name, disk));
    }
    Ok((&machine.profile, format!("erasing the disk with {}", machine.disk)))
}
