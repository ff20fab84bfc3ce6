//! Hosts as people have them: with a firewall, a security module and a network manager.

mod firewalls;
mod machines;
