//! One module for each command that works on a cluster.

pub mod apply;
pub mod backup;
mod boot;
mod bundle;
mod certs;
mod defrag;
pub mod doctor;
mod explain;
pub mod help;
pub mod init;
mod kubeconfig;
mod node;
pub mod plan;
mod power;
mod reset;
mod restore;
mod status;
pub mod validate;
mod verify;

use ironkeel_core::plan::Allow;

use crate::cli::{
    BootCommand, BundleCommand, CertsCommand, ClusterCommand, EtcdCommand, NodeCommand,
};
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;
use certs::rotate;
use node::{Wish, reinstall};

pub async fn run(command: ClusterCommand, project: &Project, output: &Output) -> Outcome {
    match command {
        ClusterCommand::Validate => validate::run(project, output),
        ClusterCommand::Plan { exit_code, full, scope, risks } => {
            plan::run(project, output, apply::options(scope, risks), exit_code, full).await
        }
        ClusterCommand::Apply { timings, consent, scope, risks } => {
            apply::run(project, &output.timed(timings), apply::options(scope, risks), consent).await
        }
        ClusterCommand::Node(NodeCommand::Reboot { names, allow_downtime, consent, losses }) => {
            let allow = Allow { downtime: allow_downtime, ..losses.into() };
            node::run(project, output, Wish::Reboot, &names, allow, consent).await
        }
        ClusterCommand::Node(NodeCommand::Replace { name, consent, risks }) => {
            node::run(project, output, Wish::Replace, &[name], risks.into(), consent).await
        }
        ClusterCommand::Node(NodeCommand::Reinstall { name, consent, risks }) => {
            reinstall::run(project, output, &name, risks.into(), consent).await
        }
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
        ClusterCommand::Reset { consent } => reset::run(project, output, consent).await,
    }
}
