//! The hidden `agent` command: the ways in which Ironkeel runs on a node or in a pod.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::layout;
use nix::sys::stat::{Mode, umask};
use tracing::Level;

use crate::os::{logging, own_digest};
use crate::{balancer, daemon, probe_pod, session};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Answer requests on standard input
    Serve {
        /// Refuse every change, and all that would show a secret
        #[arg(long)]
        read_only: bool,
        /// The digest that this executable must have, to change anything
        #[arg(required_unless_present = "read_only")]
        digest: Option<String>,
    },
    /// Run the command of `node patch`
    Patch,
    /// Print the digest of this executable
    Digest,
    /// Run the local balancer
    Balancer,
    /// Run the node service
    Node,
    /// Load the firewall
    Firewall,
    /// In a pod: serve this name over HTTP
    ProbeServe { name: String },
    /// In a pod: print the page at HOST:PORT
    ProbeGet { target: String },
    /// In a pod: fail unless ADDRESS:PORT is silent
    ProbeSilence { target: SocketAddr },
    /// In a pod: start a child, and end it by a signal
    ProbeSignal,
    /// In a pod: be that child
    ProbeWait,
}

pub fn run(command: Command) -> Result<()> {
    // Folders must be open to the components' users, whatever the login's own mask is.
    umask(Mode::from_bits_truncate(0o022));
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
    logging::start(if matches!(command, Command::Serve { .. }) {
        Level::DEBUG
    } else {
        Level::INFO
    });
    match command {
        Command::Serve { read_only, digest } => {
            session::serve(runtime()?, read_only, digest.unwrap_or_default())
        }
        Command::Patch => runtime()?.block_on(crate::actions::updaters::patch::run()),
        Command::Digest => {
            println!("{}", own_digest::get()?);
            Ok(())
        }
        Command::Balancer => {
            runtime()?.block_on(balancer::run(Path::new(layout::BALANCER_SETTINGS)))
        }
        Command::Node => runtime()?.block_on(daemon::run(Path::new(layout::NODE_SETTINGS))),
        Command::Firewall => runtime()?.block_on(crate::actions::firewall::load()),
        Command::ProbeServe { name } => probe_pod::serve(&name),
        Command::ProbeSilence { target } => probe_pod::expect_silence(target),
        Command::ProbeSignal => probe_pod::signal_a_child(),
        Command::ProbeWait => Ok(std::io::stdin().read_line(&mut String::new()).map(drop)?),
        Command::ProbeGet { target } => probe_pod::get(&target),
    }
}
