//! Lists and watches the cluster's Nodes, keeping only what routing needs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ironkeel_core::services::NetworkSettings;
use ironkeel_core::services::network::routes::Node;
use ironkeel_wire::https;
use reqwest::{Client, Response};
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::daemon::back_off;

/// Whole Nodes are large, so a big cluster is listed in pages.
const PAGE: &str = "100";
const LIST_TIMEOUT: Duration = Duration::from_secs(15);
/// The server ends each watch after this, so a watch that lasts much longer is dead.
const WATCH: Duration = Duration::from_secs(60);
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// Well above the size of any object that etcd stores.
const LONGEST_EVENT: usize = 8 << 20;

pub type Nodes = BTreeMap<String, Node>;

#[derive(Clone, Default)]
pub struct View {
    /// The last known Nodes. `None` until the first list.
    pub nodes: Option<Nodes>,
    pub error: Option<String>,
}

/// Keeps `view` current, and wakes its reader only for changes that matter. Never returns.
pub async fn follow(ca_file: &str, settings: &NetworkSettings, view: watch::Sender<View>) {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let result = session(ca_file, settings, &view).await;
        if let Err(error) = result {
            let error = Some(format!("cannot follow Nodes at {}: {error:#}", settings.api));
            view.send_if_modified(|view| set(&mut view.error, error));
        }
        failures = if started.elapsed() > WATCH { 0 } else { u32::saturating_add(failures, 1) };
        // A new cluster waits for its first list. Later, a struggling API server comes first.
        let longest = Duration::from_secs(if view.borrow().nodes.is_none() { 1 } else { 5 });
        sleep(back_off(failures, longest)).await;
    }
}

/// One list and the watches that continue it. A watch that breaks or expires is routine, and is
/// no error: the next list shows whether anything is wrong.
async fn session(ca_file: &str, to: &NetworkSettings, view: &watch::Sender<View>) -> Result<()> {
    let url = format!("https://{}/api/v1/nodes", to.api);
    let mut version = None;
    loop {
        // Read each time, so that a renewed certificate or CA needs no restart.
        let client = https::client(ca_file, Some(&https::identity(&to.cert_file, &to.key_file)?))?;
        let from = match version {
            Some(version) => version,
            None => {
                let (nodes, version) = list(&client, &url).await?;
                view.send_if_modified(|view| set(&mut view.nodes, Some(nodes)));
                version
            }
        };
        let (started, seconds) = (Instant::now(), WATCH.as_secs().to_string());
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", &from),
            ("timeoutSeconds", &seconds),
        ];
        let response = get(&client, &url, &query, WATCH + LIST_TIMEOUT).await?;
        view.send_if_modified(|view| set(&mut view.error, None));
        match read_events(response, from, view).await? {
            Some(reached) => version = Some(reached),
            None => return Ok(()),
        }
        sleep_until(started + SHORTEST_WATCH).await;
    }
}

async fn list(client: &Client, url: &str) -> Result<(Nodes, String)> {
    let (mut nodes, mut next) = (Nodes::new(), String::new());
    loop {
        let query = [("limit", PAGE), ("continue", &next)];
        let response = get(client, url, &query, LIST_TIMEOUT).await?;
        let bytes = response.bytes().await.map_err(|e| anyhow!(https::cause(&e)))?;
        let page: List = serde_json::from_slice(&bytes).context("unreadable list")?;
        nodes.extend(page.items.into_iter().map(Object::into_node));
        next = page.metadata.r#continue;
        if next.is_empty() {
            return Ok((nodes, page.metadata.resource_version));
        }
    }
}

async fn get(
    client: &Client,
    url: &str,
    query: &[(&str, &str)],
    limit: Duration,
) -> Result<Response> {
    let request = client.get(url).query(query).timeout(limit);
    let response = request.send().await.map_err(|error| anyhow!(https::cause(&error)))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    match response.json::<Refusal>().await {
        Ok(Refusal { message }) => bail!("{status}: {message}"),
        Err(_) => bail!("{status}"),
    }
}

/// Returns the version to go on from, or nothing if a new list is needed.
async fn read_events(
    mut response: Response,
    mut version: String,
    view: &watch::Sender<View>,
) -> Result<Option<String>> {
    let mut line = Vec::new();
    loop {
        let Ok(chunk) = response.chunk().await else { return Ok(None) };
        let Some(chunk) = chunk else { return Ok(Some(version)) };
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            ensure!(line.len() <= LONGEST_EVENT, "an event is too long");
            if line.ends_with(b"\n") {
                let Some(reached) = apply(&line, view)? else { return Ok(None) };
                version = reached;
                line.clear();
            }
        }
    }
}

/// Returns the version of the event, or nothing if it ends the watch, as "410 Gone" does.
fn apply(line: &[u8], view: &watch::Sender<View>) -> Result<Option<String>> {
    let event: Event = serde_json::from_slice(line).context("unreadable event")?;
    let (object, keep) = match event {
        Event { kind: Kind::Error, .. } => return Ok(None),
        Event { kind: Kind::Bookmark, object } => {
            return Ok(Some(object.metadata.resource_version));
        }
        Event { kind, object } => (object, kind != Kind::Deleted),
    };
    let version = object.metadata.resource_version.clone();
    let (name, node) = object.into_node();
    view.send_if_modified(|view| {
        let nodes = view.nodes.get_or_insert_default();
        if keep {
            nodes.insert(name, node.clone()) != Some(node)
        } else {
            nodes.remove(&name).is_some()
        }
    });
    Ok(Some(version))
}

fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
}

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Vec<Object>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: Kind,
    object: Object,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object {
    metadata: Metadata,
    spec: Spec,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    r#continue: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    range: Option<String>,
    #[serde(rename = "podCIDRs")]
    ranges: Vec<String>,
}

/// In the object of an error event, `status` is a word.
#[derive(Deserialize)]
#[serde(untagged)]
enum Status {
    Node { addresses: Vec<Address> },
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

impl Object {
    /// Values that do not parse are dropped, so that one odd Node cannot hide the others.
    fn into_node(self) -> (String, Node) {
        let mut node = Node::default();
        let ranges = self.spec.range.iter().chain(&self.spec.ranges);
        node.ranges = ranges.filter_map(|range| range.parse().ok()).collect();
        node.ranges.dedup();
        if let Some(Status::Node { addresses }) = self.status {
            let internal = addresses.iter().filter(|found| found.r#type == "InternalIP");
            node.addresses = internal.filter_map(|found| found.address.parse().ok()).collect();
        }
        (self.metadata.name, node)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_events_that_change_routing_wake_the_reader() {
        let (sender, mut view) = watch::channel(View::default());
        let mut wakes = |kind: &str, version: &str| {
            let object = json!({
                "metadata": {"name": "w1", "resourceVersion": version},
                "spec": {"podCIDR": "10.244.1.0/24", "podCIDRs": ["10.244.1.0/24"]},
                "status": {"addresses": [
                    {"type": "ExternalIP", "address": "198.51.100.1"},
                    {"type": "InternalIP", "address": "203.0.113.21"},
                ]},
            });
            let line = json!({"type": kind, "object": object}).to_string();
            assert_eq!(apply(line.as_bytes(), &sender).unwrap().as_deref(), Some(version));
            view.borrow_and_update().has_changed()
        };
        assert!(wakes("ADDED", "1"));
        let node = sender.borrow().nodes.as_ref().unwrap()["w1"].clone();
        assert_eq!(node.ranges, ["10.244.1.0/24".parse().unwrap()]);
        assert_eq!(node.addresses, [std::net::IpAddr::from([203, 0, 113, 21])]);
        assert!(!wakes("MODIFIED", "2") && !wakes("BOOKMARK", "3"));
        assert!(wakes("DELETED", "4"));
    }

    #[test]
    fn an_expired_watch_asks_for_a_list() {
        let gone = br#"{"type":"ERROR","object":{"metadata":{},"status":"Failure","code":410}}"#;
        assert_eq!(apply(gone, &watch::Sender::default()).unwrap(), None);
    }
}
