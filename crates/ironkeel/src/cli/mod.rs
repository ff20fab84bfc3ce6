//! The command line.

mod backup;
mod node;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use ironkeel_core::plan::Allow;
use ironkeel_core::services::network::policy::{End, Target};

pub use backup::*;
pub use node::*;

/// From bare-metal machines to a highly available Kubernetes cluster
#[derive(Parser)]
#[command(
    name = "ironkeel",
    version,
    after_help = "Exit status: 0 done or healthy; 1 failed or unhealthy; 2 bad usage or an invalid file; 3 `plan --exit-code` found changes"
)]
pub struct Cli {
    /// The cluster's file
    #[arg(
        short,
        long,
        global = true,
        env = "IRONKEEL_CONFIG",
        default_value = "cluster.yaml",
        value_name = "FILE"
    )]
    pub config: PathBuf,
    /// The form of what goes to standard output
    #[arg(short, long, global = true, default_value = "text", value_name = "FORMAT")]
    pub output: Format,
    /// Show the run's log as it is written
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Skip the checks with these ids
    #[arg(long, global = true, value_delimiter = ',', value_name = "ID")]
    pub skip_check: Vec<String>,
    #[command(flatten)]
    pub login: Login,
    /// Run for the web page, which gives the file and the answers on standard input
    #[arg(long, hide = true)]
    pub relayed: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone, Default)]
pub struct Login {
    /// Log in to every node as this user, whatever the file says
    #[arg(long, global = true, env = "IRONKEEL_SSH_USER", value_name = "USER")]
    pub ssh_user: Option<String>,
    /// Log in to every node with this private key, whatever the file says
    #[arg(long, global = true, env = "IRONKEEL_SSH_KEY", value_name = "FILE")]
    pub ssh_key: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a first cluster.yaml, from hosts, an Ansible inventory or a CSV file
    Init(Init),
    /// Read a running kubeadm cluster into cluster.yaml, for `apply` to take it over
    Adopt(Adopt),
    /// Print the JSON Schema of cluster.yaml, for editors
    Schema,
    #[command(flatten)]
    Cluster(ClusterCommand),
    /// Serve a web page that designs the cluster, applies it, and shows its health
    Ui {
        /// Port 0 is any free one
        #[arg(long, default_value = "127.0.0.1:0", value_name = "ADDRESS:PORT")]
        listen: std::net::SocketAddr,
    },
    /// Print the script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    Man { folder: PathBuf },
    /// Run a real cluster on this machine, on a sealed network
    #[cfg(target_os = "linux")]
    Lab(ironkeel_lab::Args),
    #[cfg(target_os = "linux")]
    #[command(subcommand, hide = true)]
    Agent(ironkeel_agent::Command),
}

#[derive(Args)]
pub struct Init {
    /// Each as [USER@]HOST[:PORT]; HOST may be an SSH alias, or a range such as node[1:3]
    #[arg(value_name = "HOST", required_unless_present = "from", conflicts_with = "from")]
    pub hosts: Vec<String>,
    /// An Ansible inventory, in INI or YAML, or a CSV file with a header
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// The cluster's name
    #[arg(long)]
    pub name: Option<String>,
    /// The version of Kubernetes
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<String>,
    /// The API's VIP
    #[arg(long, value_name = "ADDRESS")]
    pub vip: Option<String>,
    /// How many of the first hosts are control plane nodes [default: 3, or 1 of fewer]
    #[arg(long, value_name = "N")]
    pub controllers: Option<usize>,
    /// An SSH config file to use instead of yours
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Print the file instead of writing it
    #[arg(long)]
    pub print: bool,
}

#[derive(Args)]
pub struct Adopt {
    /// One of its control plane nodes, as [USER@]HOST[:PORT]; HOST may be an SSH alias
    #[arg(required_unless_present = "undo", conflicts_with = "undo")]
    pub host: Option<String>,
    /// Give the cluster back to kubeadm
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub consent: Consent,
}

/// The commands that read the cluster's file.
#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Check the file, without touching any host
    Validate,
    /// Examine whether the hosts, and the network between them, are fit for the cluster
    Check,
    /// Show what `apply` would change
    Plan {
        /// Exit with 3 if there is something to change
        #[arg(long)]
        exit_code: bool,
        /// Show the content of new files too
        #[arg(long)]
        full: bool,
        /// Also write the plan to this file, for `apply --plan`
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        risks: Risks,
    },
    /// Make the cluster match the file, and wait until it is healthy
    Apply {
        /// At the end, show the chain of steps and waits that took the time
        #[arg(long)]
        timings: bool,
        /// Carry out a plan from `plan --save`, with its options, unless the file or the cluster has changed since
        #[arg(long, value_name = "FILE", conflicts_with_all = ["Scope", "Losses", "allow_containerd_skip"])]
        plan: Option<PathBuf>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        scope: Scope,
        #[command(flatten)]
        risks: Risks,
    },
    /// Show the health of every node and component
    Status,
    /// List the runs that changed the cluster or tried to, or show one with its diff and its log
    History {
        /// The id of a run, or its start
        id: Option<String>,
    },
    /// Show what runs, what is available, what has reached its end of life, and the path of upgrades
    Versions,
    /// Print Prometheus' alert rules for the cluster
    Alerts {
        /// Print the `scrape_configs` that they need instead
        #[arg(long)]
        scrape_config: bool,
    },
    /// Open a shell on a node, with the file's SSH settings
    Ssh {
        node: String,
        /// Run this instead, as the user who logs in
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// Run a command as root on several nodes at once
    Exec {
        #[command(flatten)]
        nodes: Nodes,
        /// A program and its arguments; for a pipeline, use `sh -c '…'`
        #[arg(last = true, required = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// Show the journal of a unit on a node
    Logs(Logs),
    /// Back up, stop every pod, and power off the workers and then the control plane nodes
    Shutdown {
        /// Go on if no backup can be made, as with etcd down
        #[arg(long)]
        allow_no_backup: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Bring the site back after `shutdown` or a power cut, and wait until it is healthy
    Start {
        /// How long to wait for the machines to answer
        #[arg(long, value_name = "TIME", default_value = "20m", value_parser = lifetime)]
        timeout: i64,
        #[command(flatten)]
        consent: Consent,
    },
    /// Find what is wrong, the root cause first; it works with the API and etcd down
    Doctor {
        /// Read a support bundle instead of the cluster
        #[arg(long, value_name = "BUNDLE")]
        from: Option<PathBuf>,
    },
    /// Pack the config, findings, logs and public certificates into an archive with no secrets
    SupportBundle {
        /// [default: NAME-support-TIME.tar.gz]
        file: Option<PathBuf>,
    },
    /// Prove the cluster with real pods, and remove them again
    Verify,
    /// Say whether the NetworkPolicies let one pod reach another, and which of them decide
    Explain {
        /// NAMESPACE/POD, a POD of the default namespace, or an IP address
        from: End,
        /// The same, and then perhaps a port's number or name, and /udp or /sctp
        #[arg(value_name = "TO[:PORT]")]
        to: Target,
    },
    /// Print a kubeconfig: an admin's, unless it is for `--user`
    Kubeconfig(Kubeconfig),
    /// Work on single nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// Network boot for blank machines
    #[command(subcommand)]
    Boot(BootCommand),
    /// Switch machines on or off through their BMCs
    Power {
        action: Power,
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// The cluster's certificates
    #[command(subcommand)]
    Certs(CertsCommand),
    /// Encrypted archives of etcd's data, the keys and the file
    #[command(subcommand)]
    Backup(BackupCommand),
    /// Put the cluster back from a backup, or rebuild etcd's quorum from a surviving member
    Restore(Restore),
    /// Everything for a site with no internet, in one file
    #[command(subcommand)]
    Bundle(BundleCommand),
    /// Upkeep of the cluster's database
    #[command(subcommand)]
    Etcd(EtcdCommand),
    #[command(skip)]
    UndoAdoption(Consent),
    /// Destroy the cluster, and remove all of it from its hosts
    Reset {
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum BootCommand {
    /// Build the Debian live system and disk image from Debian's packages, unless the cache has them
    Build {
        /// Build them again, with today's packages
        #[arg(long)]
        refresh: bool,
        /// Build them again, from this mirror of Debian's archive
        #[arg(long, value_name = "URL")]
        from: Option<String>,
    },
    /// Serve network boots until stopped, and list the machines that are not in the file
    Serve {
        /// Send those iPXE, to learn their vendor and serial; with `dhcp: server`, name a free range to lend them
        #[arg(long, value_name = "RANGE")]
        discover: Option<Option<ipnet::Ipv4Net>>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Power {
    On,
    /// Cut the power, with no shutdown
    Off,
    /// Cut the power, and give it back
    Cycle,
    Status,
}

#[derive(Subcommand)]
pub enum CertsCommand {
    /// List every CA and certificate: what it is for, and when it expires
    List,
    /// Give nodes new keys and certificates now, over SSH; it works when all have expired
    Renew {
        /// [default: every node]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Replace a CA or a key of the cluster, or go on with that
    Rotate(Rotate),
}

#[derive(Args)]
pub struct Rotate {
    pub what: Rotated,
    /// Stop when this phase is over, as to hand out new kubeconfigs
    #[arg(long, value_name = "PHASE")]
    pub pause_after: Option<Pause>,
    /// Leave bare pods and those with emptyDir data running, with the old CA or token
    #[arg(long)]
    pub allow_stale_pods: bool,
    #[command(flatten)]
    pub losses: Losses,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Rotated {
    ClusterCa,
    EtcdCa,
    FrontProxyCa,
    ServiceAccount,
    EncryptionKey,
    All,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Pause {
    Trust,
    Switch,
}

#[derive(Args)]
pub struct Kubeconfig {
    /// Add it to your own kubeconfig instead, and make it the current context
    #[arg(long)]
    pub merge: bool,
    /// For this person, with only the rights that are bound to that name and to the groups
    #[arg(long, value_name = "NAME", value_parser = subject_name)]
    pub user: Option<String>,
    /// That person's groups, with commas between them; may be repeated
    #[arg(long, value_name = "GROUP", value_delimiter = ',', requires = "user", value_parser = subject_name)]
    pub group: Vec<String>,
    /// How long it works, as in 8h [default: 8h with --user, 1h with --emergency, else pki.leafLifetime]
    #[arg(long, value_name = "TIME", value_parser = lifetime)]
    pub ttl: Option<i64>,
    /// In `system:masters`, which needs no role binding and cannot be revoked
    #[arg(long)]
    pub emergency: bool,
    /// With no credential: it signs in at the file's `oidc` provider, through kubelogin
    #[arg(long, conflicts_with_all = ["user", "ttl", "emergency"])]
    pub oidc: bool,
}

fn subject_name(text: &str) -> Result<String, &'static str> {
    let fits =
        (1..=256).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control);
    fits.then(|| text.to_owned())
        .ok_or("use 1 to 256 printable characters, with no space at either end")
}

fn lifetime(text: &str) -> Result<i64, String> {
    ironkeel_core::model::values::duration(text).map_err(|(_, hint)| hint.text)
}

#[derive(Subcommand)]
pub enum BundleCommand {
    /// Fetch every program, OS image, chart and listed container image, for `artifacts.mirror`
    Create {
        /// [default: NAME-bundle.tar]
        file: Option<PathBuf>,
        /// Fetch from this mirror, a URL or a directory [default: artifacts.mirror, unless that is FILE; else upstream]
        #[arg(long, value_name = "MIRROR")]
        from: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum EtcdCommand {
    /// Give unused space back, one member at a time, and clear a space alarm
    Defrag {
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args, Clone)]
pub struct Scope {
    /// Remove the nodes and add-ons that are no longer in the file
    #[arg(long)]
    pub prune: bool,
    /// Let pruning delete an add-on's namespaces, CRDs and volumes, with all that they hold
    #[arg(long)]
    pub allow_addon_data_loss: bool,
    /// Restart a hosted server that does not let you in into its rescue system, to install it
    #[arg(long)]
    pub allow_rescue: bool,
    /// Change only these nodes, and no add-on
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME")]
    pub only: Vec<String>,
}

/// What a drain may destroy.
#[derive(Args, Clone, Copy)]
pub struct Losses {
    /// Let it delete pods that no controller will make again
    #[arg(long)]
    pub allow_bare_pod_loss: bool,
    /// Let it delete pods with emptyDir volumes, and so that data
    #[arg(long)]
    pub allow_emptydir_loss: bool,
    /// Let it evict pods although the API or the control plane would not make them again
    #[arg(long)]
    pub allow_unreplaced_pods: bool,
    /// Let it erase or strand a node's local PersistentVolumes, or move pods away from them
    #[arg(long)]
    pub allow_local_volume_loss: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Risks {
    #[command(flatten)]
    pub losses: Losses,
    /// Upgrade containerd by more than one minor version
    #[arg(long)]
    pub allow_containerd_skip: bool,
}

impl From<Losses> for Allow {
    fn from(losses: Losses) -> Self {
        Self {
            bare_pods: losses.allow_bare_pod_loss,
            empty_dir_loss: losses.allow_emptydir_loss,
            local_volume_loss: losses.allow_local_volume_loss,
            unreplaced_pods: losses.allow_unreplaced_pods,
            ..Self::default()
        }
    }
}

impl From<Risks> for Allow {
    fn from(risks: Risks) -> Self {
        Self { containerd_skip: risks.allow_containerd_skip, ..risks.losses.into() }
    }
}
