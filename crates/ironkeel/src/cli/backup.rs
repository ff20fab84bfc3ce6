//! The arguments of `backup` and `restore`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::Consent;

#[derive(Subcommand)]
pub enum BackupCommand {
    /// Make a key for backups, and print its public key; it needs no cluster
    Keygen {
        #[arg(default_value = "backup.key")]
        file: PathBuf,
    },
    /// Write an archive, encrypted to --recipient, else IRONKEEL_BACKUP_PASSPHRASE, else backup.recipients
    Create {
        file: PathBuf,
        /// A public key of age; may be repeated
        #[arg(short, long, value_name = "KEY")]
        recipient: Vec<String>,
    },
    /// Restore an archive into a scratch etcd on one node, try its keys, and say what it holds
    Verify {
        /// An archive on this machine, or a name or location from `backup list`
        file: PathBuf,
        #[command(flatten)]
        identities: Identities,
        /// The control plane node or etcd member to do it on [default: one that does not lead etcd]
        #[arg(long, value_name = "NAME")]
        on: Option<String>,
    },
    /// List the control plane nodes' local backups, and the scheduled ones
    List,
    /// Copy a stored backup to this machine; a local one is encrypted as by `create`
    Fetch {
        /// A name or location from `backup list` [default: the newest]
        name: Option<String>,
        /// The file to write [default: the backup's name]
        #[arg(long, value_name = "FILE")]
        to: Option<PathBuf>,
        /// A public key of age, for a local backup; may be repeated
        #[arg(short, long, value_name = "KEY")]
        recipient: Vec<String>,
    },
}

#[derive(Args)]
pub struct Identities {
    /// A file with a private key of age; a passphrase goes in IRONKEEL_BACKUP_PASSPHRASE
    #[arg(short, long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Restore {
    /// An archive or a bare etcd snapshot on this machine, or a name or location from `backup list`
    #[arg(required_unless_present = "from_node")]
    pub file: Option<PathBuf>,
    /// Take this member's data instead, when most members are lost for good
    #[arg(long, value_name = "NAME", conflicts_with_all = ["file", "identity"])]
    pub from_node: Option<String>,
    #[command(flatten)]
    pub identities: Identities,
    #[command(flatten)]
    pub consent: Consent,
}
