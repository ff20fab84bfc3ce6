//! Services of type LoadBalancer. Controllers give them addresses, and nodes announce those.

pub mod allocator;
pub mod announcer;
mod candidacies;
