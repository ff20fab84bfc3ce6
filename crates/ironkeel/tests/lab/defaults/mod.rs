//! What a cluster does about its hosts with no settings.

mod backups;
mod hosts;
mod sources;
