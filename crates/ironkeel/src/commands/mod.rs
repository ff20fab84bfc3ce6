//! One module for each command that works on a cluster.

pub mod adopt;
pub mod apply;
pub mod backup;
mod boot;
mod bundle;
mod certs;
mod defrag;
pub mod doctor;
pub mod help;
pub mod init;
mod kubeconfig;
mod node;
pub mod plan;
mod reports;
mod reset;
mod restore;
mod site;
pub mod validate;
mod verify;

use crate::cli::{
    BackupCommand, BootCommand, BundleCommand, CertsCommand, ClusterCommand, EtcdCommand,
};
use crate::engine::history::recorder::Recorder;
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;
use certs::rotate;
use reports::{alerts, explain, history, status, versions};
use site::{power, shutdown, start};

/// `name` is the command as people type it.
pub async fn run(
    command: ClusterCommand,
    name: &str,
    project: &Project,
    output: &Output,
) -> Outcome {
    let recorder = Recorder::new(project, output, name);
    // Both take the lock. One changes nothing, and the other leaves no history to write to.
    let is_recorded = !matches!(
        command,
        ClusterCommand::Backup(BackupCommand::Verify { .. }) | ClusterCommand::Reset { .. }
    );
    let work = Box::pin(dispatch(command, project, output, &recorder));
    crate::remote::fleet::as_guest(async {
        if is_recorded { recorder.follow(work).await } else { work.await }
    })
    .await
}

async fn dispatch(
    command: ClusterCommand,
    project: &Project,
    output: &Output,
    recorder: &Recorder<'_>,
) -> Outcome {
    match command {
        ClusterCommand::Validate => validate::run(project, output),
        ClusterCommand::Plan { exit_code, full, save, scope, risks } => {
            plan::run(
                project,
                output,
                apply::options(scope, risks),
                exit_code,
                full,
                save.as_deref(),
            )
            .await
        }
        ClusterCommand::Apply { timings, plan: Some(saved), consent, .. } => {
            apply::run_saved(project, &output.timed(timings), &saved, consent).await
        }
        ClusterCommand::Apply { timings, consent, scope, risks, .. } => {
            apply::run(project, &output.timed(timings), apply::options(scope, risks), consent).await
        }
        ClusterCommand::Node(command) => node::run(project, output, command).await,
        ClusterCommand::Ssh { node, command } => node::tools::ssh(project, output, &node, &command),
        ClusterCommand::Exec { nodes, command } => {
            node::tools::exec(project, output, &nodes, &command).await
        }
        ClusterCommand::Logs(wish) => node::tools::logs(project, output, wish).await,
        ClusterCommand::History { id } => history::run(project, output, id.as_deref()).await,
        ClusterCommand::Versions => versions::run(project, output).await,
        ClusterCommand::Alerts { scrape_config } => alerts::run(project, output, scrape_config),
        ClusterCommand::Shutdown { allow_no_backup, consent } => {
            shutdown::run(project, output, allow_no_backup, consent, recorder).await
        }
        ClusterCommand::Start { timeout, .. } => start::run(project, output, timeout).await,
        ClusterCommand::Boot(BootCommand::Build { refresh, from }) => {
            boot::build(project, output, refresh, from).await
        }
        ClusterCommand::Boot(BootCommand::Serve { discover }) => {
            boot::serve(project, output, discover).await
        }
        ClusterCommand::Power { action, names, consent } => {
            power::run(project, output, action, &names, consent).await
        }
        ClusterCommand::Status => status::run(project, output).await,
        ClusterCommand::Check => doctor::check(project, output).await,
        ClusterCommand::Doctor { .. } => doctor::doctor(project, output).await,
        ClusterCommand::SupportBundle { file } => {
            doctor::support_bundle(project, output, file).await
        }
        ClusterCommand::Verify => verify::run(project, output).await,
        ClusterCommand::Explain { from, to } => explain::run(project, output, &from, &to).await,
        ClusterCommand::Kubeconfig(wish) => kubeconfig::run(project, output, &wish).await,
        ClusterCommand::Certs(CertsCommand::Renew { names, consent }) => {
            certs::renew(project, output, &names, consent).await
        }
        ClusterCommand::Certs(CertsCommand::Rotate(wish)) => {
            rotate::run(project, output, &wish).await
        }
        ClusterCommand::Backup(command) => backup::run(project, output, command).await,
        ClusterCommand::Restore(wish) => restore::run(project, output, wish).await,
        ClusterCommand::Bundle(BundleCommand::Create { file, from }) => {
            bundle::create(project, output, file, from).await
        }
        ClusterCommand::Etcd(EtcdCommand::Defrag { consent }) => {
            defrag::run(project, output, consent).await
        }
        ClusterCommand::Certs(CertsCommand::List) => certs::list(project, output).await,
        ClusterCommand::UndoAdoption(consent) => adopt::undo::run(project, output, consent).await,
        ClusterCommand::Reset { consent } => reset::run(project, output, consent).await,
    }
}
