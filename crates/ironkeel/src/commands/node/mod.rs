//! `node reboot` and `node replace`: the same rounds as `apply`, with another wish.

pub mod reinstall;

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::plan::{Allow, Intent, Options, Survey};

use crate::cli::Consent;
use crate::engine::{connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;

#[derive(Clone, Copy, PartialEq)]
pub enum Wish {
    Reboot,
    Replace,
}

pub async fn run(
    project: &Project,
    output: &Output,
    wish: Wish,
    names: &[String],
    allow: Allow,
    consent: Consent,
) -> Outcome {
    let purpose = if wish == Wish::Reboot { "node reboot" } else { "node replace" };
    let (fleet, world) = connect::begin(project, purpose).await?;
    connect::known(project, &world, names)?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let refuse = |finding: Finding| Failure::from(finding).unchanged();

    let mut options = Options::new();
    for name in names {
        let not_listed = || {
            Finding::error(Id::NotInFile, format!("{name} is not in the file"))
                .fix("put it back, or remove it with `apply --prune`")
        };
        let node = project.cluster.node(name).ok_or_else(|| refuse(not_listed()))?;
        let found =
            world.hosts.get(name).cloned().ok_or_else(|| refuse(not_listed()))?.map_err(refuse)?;
        survey.settled().ok_or_else(|| refuse(survey.not_installed()))?;
        match wish {
            Wish::Reboot => drop(options.reboot.insert(name.clone(), found.boot_id)),
            _ if node.maintenance => {
                return Err(refuse(
                    Finding::error(Id::Maintenance, format!("{name} is in maintenance"))
                        .fix("remove its `maintenance: true` first"),
                ));
            }
            // One that is not recorded, as after a replace that was cut short, has only to join.
            _ => options
                .replace
                .extend(survey.member(node).map(|member| (name.clone(), member.identity.clone()))),
        }
    }
    (options.hold, options.allow) = (wish == Wish::Reboot, allow);
    converge::carry_out(project, output, fleet, world, options, consent).await
}
