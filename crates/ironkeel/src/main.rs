//! The `ironkeel` executable: commands, SSH, downloads, the round loop and output. Policy is in
//! `ironkeel-core`.

mod cli;
mod commands;
mod downloads;
mod engine;
mod failure;
mod files;
mod output;
mod project;
mod remote;
mod run_log;
mod ui;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use cli::{Cli, ClusterCommand, Command};
use failure::{Failure, Outcome};
use output::Output;
use remote::ssh;

fn main() -> ExitCode {
    let _ = ironkeel_wire::system::own_path();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_lookups();
    #[cfg(target_os = "linux")]
    if std::env::args_os().next().is_some_and(|it| {
        PathBuf::from(it).ends_with(ironkeel_core::services::network::cni::IPAM_PLUGIN)
    }) {
        return ironkeel_agent::ipam::run();
    }
    // As a login shell, its name begins with a dash.
    #[cfg(target_os = "linux")]
    if std::env::args_os().next().is_some_and(|it| {
        it.to_string_lossy().ends_with(ironkeel_core::model::layout::read_only::SHELL_NAME)
    }) {
        let relayed = ironkeel_agent::read_only_shell().inspect_err(|error| eprintln!("{error:#}"));
        return if relayed.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let output = if cli.relayed { Output::relayed() } else { Output::new(cli.output) };
    let output = output.verbose(cli.verbose);
    let words = std::iter::successors(matches.subcommand(), |(_, inner)| inner.subcommand());
    let (name, mut log) = (Vec::from_iter(words.map(|(word, _)| word)).join(" "), None);
    let status = run(cli, &name, &output, &mut log)
        .unwrap_or_else(|failure| output.failure(failure, log.as_ref()));
    let number = (0..=u8::MAX).find(|number| ExitCode::from(*number) == status);
    tracing::info!("ended, with the exit status {}", number.unwrap_or_default());
    status
}

/// A static glibc would load the host's modules for names, and crash on those of another version.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code, reason = "glibc has no other way to choose them")]
fn use_built_in_name_lookups() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both are C strings that last for ever, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

/// Runs the command of this `name`. If it works on a cluster, `log` gets the path of its log.
fn run(
    cli: Cli,
    name: &str,
    output: &Output,
    log: &mut Option<anyhow::Result<PathBuf>>,
) -> Outcome {
    let command = match cli.command {
        Command::Adopt(wish) if wish.undo => {
            Command::Cluster(ClusterCommand::UndoAdoption(wish.consent))
        }
        command => command,
    };
    match command {
        // These two enter namespaces or build their own runtime, so they come before any thread.
        #[cfg(target_os = "linux")]
        Command::Agent(command) => {
            ironkeel_agent::run(command).map(|()| ExitCode::SUCCESS).map_err(Failure::from)
        }
        #[cfg(target_os = "linux")]
        Command::Lab(args) => ironkeel_lab::run(args, output.is_json()).map_err(Failure::from),
        Command::Init(init) => commands::init::run(&init, &cli.config, output),
        Command::Adopt(wish) => {
            let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from)?;
            runtime.block_on(commands::adopt::run(
                &wish.host.unwrap_or_default(),
                &cli.config,
                &cli.login,
                output,
            ))
        }
        Command::Ui { listen } => ui::serve(&cli.config, listen, output),
        Command::Completions { shell } => commands::help::completions(shell, output),
        Command::Man { folder } => commands::help::man(&folder),
        Command::Schema => {
            output.json(&ironkeel_core::config::schema::for_editors());
            Ok(ExitCode::SUCCESS)
        }
        Command::Cluster(ClusterCommand::Doctor { from: Some(bundle) }) => {
            commands::doctor::from_bundle(&bundle, output)
        }
        Command::Cluster(ClusterCommand::Backup(cli::BackupCommand::Keygen { file })) => {
            commands::backup::keygen(output, &file)
        }
        Command::Cluster(command) => {
            let mut project = if cli.relayed {
                project::Project::from_text(&cli.config, ui::relayed_file()?, output)?
            } else {
                project::Project::load(&cli.config, output)?
            };
            run_log::hide(project.redacted_config().1);
            *log = Some(run_log::start(
                &project.cluster.name,
                &name.replace(' ', "-"),
                output.is_verbose,
            ));
            let mut words =
                Vec::from_iter(std::env::args_os().skip(1).map(|it| it.display().to_string()));
            // The arguments of the user's own command may hold a secret.
            words.truncate(words.iter().position(|it| it == "--").map_or(words.len(), |at| at + 2));
            tracing::info!("Ironkeel {}: {}", ironkeel_wire::protocol::VERSION, words.join(" "));
            project.skip(&cli.skip_check)?;
            project.log_in_as(cli.login)?;
            if !matches!(command, ClusterCommand::Validate | ClusterCommand::Bundle(_)) {
                ssh::make_room(project.cluster.nodes.len())?;
            }
            let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from)?;
            let outcome = runtime.block_on(commands::run(command, name, &project, output));
            // A prompt or a read that still blocks must not keep the process alive.
            runtime.shutdown_background();
            outcome
        }
    }
}
