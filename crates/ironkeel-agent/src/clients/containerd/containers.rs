//! Starts and removes containers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use prost::Message;
use serde_json::Value;

use super::{Containerd, NotFound, Texts, unless_gone};

/// containerd's default, into which `ctr` unpacks what it imports.
const SNAPSHOTTER: &str = "overlayfs";

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "3")]
    image: String,
    #[prost(message, required, tag = "4")]
    runtime: Runtime,
    #[prost(message, required, tag = "5")]
    spec: Any,
    #[prost(string, tag = "6")]
    snapshotter: String,
    #[prost(string, tag = "7")]
    snapshot_key: String,
}

#[derive(Message)]
struct Runtime {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "2")]
    options: Any,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RuncOptions {
    #[prost(string, tag = "6")]
    binary_name: String,
    #[prost(bool, tag = "9")]
    systemd_cgroup: bool,
}

/// A request or a reply that only wraps another message.
#[derive(Message)]
#[prost(skip_debug)]
struct One<T: Message + Default> {
    #[prost(message, required, tag = "1")]
    item: T,
}

#[derive(Message)]
struct Blob {
    #[prost(btree_map = "string, string", tag = "5")]
    labels: BTreeMap<String, String>,
}

#[derive(Message)]
struct Snapshot {
    #[prost(string, tag = "1")]
    snapshotter: String,
    #[prost(string, tag = "2")]
    key: String,
    #[prost(string, tag = "3")]
    parent: String,
}

/// They are passed on as they come.
#[derive(Message)]
struct Mounts {
    #[prost(bytes, repeated, tag = "1")]
    mounts: Vec<Vec<u8>>,
}

#[derive(Message)]
struct CreateTask {
    #[prost(string, tag = "1")]
    container: String,
    #[prost(bytes, repeated, tag = "3")]
    mounts: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Kill {
    #[prost(string, tag = "1")]
    container: String,
    #[prost(uint32, tag = "3")]
    signal: u32,
}

impl Containerd {
    /// Whether or not [`Self::start_container`] works, it is for [`Self::remove_container`] to remove.
    pub async fn create_container(
        &self,
        id: &str,
        image: &str,
        runc: &str,
        spec: &Value,
    ) -> Result<()> {
        let any = |type_url: &str, value| Any { type_url: type_url.to_owned(), value };
        let options = RuncOptions { binary_name: runc.to_owned(), systemd_cgroup: true };
        let options = any("containerd.runc.v1.Options", options.encode_to_vec());
        let item = Container {
            id: id.to_owned(),
            image: image.to_owned(),
            runtime: Runtime { name: "io.containerd.runc.v2".to_owned(), options },
            spec: any(
                "types.containerd.io/opencontainers/runtime-spec/1/Spec",
                spec.to_string().into(),
            ),
            snapshotter: SNAPSHOTTER.to_owned(),
            snapshot_key: id.to_owned(),
        };
        self.call("containers.v1.Containers/Create", One { item }).await
    }

    /// The digest of the image's manifest.
    pub async fn manifest(&self, image: &str) -> Result<String> {
        let image: One<super::Image> = self.call("images.v1.Images/Get", Texts::of(image)).await?;
        Ok(image.item.target.digest)
    }

    /// Gives it the files of an image. It fails with [`NotFound`] unless that is unpacked.
    pub async fn prepare_files(&self, id: &str, manifest: &str) -> Result<Vec<Vec<u8>>> {
        let follow = async |digest: &str, to: &str| {
            let mut blob: One<Blob> =
                self.call("content.v1.Content/Info", Texts::of(digest)).await?;
            blob.item.labels.remove(&format!("containerd.io/gc.ref.{to}")).context(NotFound)
        };
        let config = follow(manifest, "content.config").await?;
        let parent = follow(&config, &format!("snapshot.{SNAPSHOTTER}")).await?;
        let snapshot = Snapshot { snapshotter: SNAPSHOTTER.to_owned(), key: id.to_owned(), parent };
        Ok(self.call::<Mounts>("snapshots.v1.Snapshots/Prepare", snapshot).await?.mounts)
    }

    pub async fn start_container(&self, id: &str, mounts: Vec<Vec<u8>>) -> Result<()> {
        let task = CreateTask { container: id.to_owned(), mounts };
        self.call::<()>("tasks.v1.Tasks/Create", task).await?;
        self.call("tasks.v1.Tasks/Start", Texts::of(id)).await
    }

    pub async fn containers(&self, filter: &str) -> Result<Vec<Container>> {
        self.list("containers.v1.Containers/List", Texts::of(filter)).await
    }

    /// Signals its first process. It fails with [`NotFound`] if there is none.
    pub async fn signal(&self, id: &str, signal: Signal) -> Result<()> {
        self.call("tasks.v1.Tasks/Kill", Kill { container: id.to_owned(), signal: signal as u32 })
            .await
    }

    /// Kills its first process, and removes it with its files.
    pub async fn remove_container(&self, container: Container) -> Result<()> {
        let Container { id, snapshotter, snapshot_key: key, .. } = container;
        // It has no task if it never started, and no process if that has ended.
        if self.signal(&id, Signal::SIGKILL).await.is_ok() {
            unless_gone(self.call("tasks.v1.Tasks/Wait", Texts::of(&id)).await)?;
        }
        unless_gone(self.call("tasks.v1.Tasks/Delete", Texts::of(&id)).await)?;
        let snapshot = Snapshot { snapshotter, key, parent: String::new() };
        unless_gone(self.call("snapshots.v1.Snapshots/Remove", snapshot).await)?;
        unless_gone(self.call("containers.v1.Containers/Delete", Texts::of(&id)).await)
    }
}
