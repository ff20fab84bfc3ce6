//! What a cluster does about its hosts with no settings.

mod hosts;
mod sources;
