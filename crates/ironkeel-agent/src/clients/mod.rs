//! Clients of the Kubernetes API, of etcd and of containerd.

pub mod api_probe;
pub mod containerd;
pub mod etcd;
pub mod kubernetes;
