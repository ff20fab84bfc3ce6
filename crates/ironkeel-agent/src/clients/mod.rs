//! Clients of the Kubernetes API and of etcd.

pub mod api_probe;
pub mod containerd;
pub mod etcd;
pub mod kubernetes;
