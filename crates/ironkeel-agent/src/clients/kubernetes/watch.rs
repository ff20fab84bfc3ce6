//! Lists and watches the objects of one kind, and keeps a small view of each.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch::Sender;
use tokio::time::{Instant, sleep};

use super::collection::PAGE;
use super::{Api, ApiError};
use crate::os::back_off;

/// The server ends each watch after this, so a watch that lasts much longer is dead.
const WATCH_SECONDS: u32 = 60;

/// What is known of the objects of one kind.
#[derive(Clone)]
pub struct Watched<V> {
    /// The last known views, by `NAME` or `NAMESPACE/NAME`. `None` until the first list.
    pub objects: Option<BTreeMap<String, V>>,
    /// Why they may be out of date.
    pub error: Option<String>,
}

impl<V> Default for Watched<V> {
    fn default() -> Self {
        Self { objects: None, error: None }
    }
}

impl<V> Watched<V> {
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.objects.iter().flat_map(BTreeMap::values)
    }
}

impl Api {
    /// Keeps `watched` current for the objects that match the field selector `fields`, and wakes its
    /// readers only when a view changes. It never returns.
    pub async fn watch<K, V>(&self, fields: &str, view: fn(&K) -> V, watched: &Sender<Watched<V>>)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        V: Clone + PartialEq,
    {
        self.watch_labelled(fields, "", view, watched).await;
    }

    /// Like [`Self::watch`], with a label selector too.
    pub async fn watch_labelled<K, V>(
        &self,
        fields: &str,
        labels: &str,
        view: fn(&K) -> V,
        watched: &Sender<Watched<V>>,
    ) where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
        V: Clone + PartialEq,
    {
        let mut failures = 0;
        loop {
            let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
            let config = if labels.is_empty() { config } else { config.labels(labels) };
            let config = if fields.is_empty() { config } else { config.fields(fields) };
            let events = watcher(kube::Api::<K>::all(self.client.clone()), config);
            let started = Instant::now();
            // A watch that breaks or expires is routine. The next list shows if anything is wrong.
            if let Err(
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
            ) = follow(events, view, watched).await
            {
                let error = Some(ApiError::from(error).to_string());
                watched.send_if_modified(|watched| set(&mut watched.error, error));
            }
            let has_lasted = started.elapsed().as_secs() > WATCH_SECONDS.into();
            failures = if has_lasted { 0 } else { u32::saturating_add(failures, 1) };
            // A new cluster waits for its first list. Later, a struggling API server comes first.
            let longest = if watched.borrow().objects.is_none() { 1 } else { 5 };
            sleep(back_off(failures, Duration::from_secs(longest))).await;
        }
    }
}

/// Takes in events until the first error. A list counts only once it is whole.
async fn follow<K: Resource, V: Clone + PartialEq>(
    events: impl Stream<Item = watcher::Result<Event<K>>>,
    view: fn(&K) -> V,
    watched: &Sender<Watched<V>>,
) -> watcher::Result<()> {
    let (mut events, mut listed) = (pin!(events), BTreeMap::new());
    while let Some(event) = events.try_next().await? {
        watched.send_if_modified(|Watched { objects, error }| match event {
            Event::Init => {
                listed.clear();
                false
            }
            Event::InitApply(object) => {
                listed.insert(key(&object), view(&object));
                false
            }
            Event::InitDone => set(objects, Some(std::mem::take(&mut listed))) | set(error, None),
            Event::Apply(object) => {
                let new = view(&object);
                objects.get_or_insert_default().insert(key(&object), new.clone()) != Some(new)
            }
            Event::Delete(object) => {
                objects.get_or_insert_default().remove(&key(&object)).is_some()
            }
        });
    }
    Ok(())
}

fn key(object: &impl Resource) -> String {
    if object.namespace().is_some() {
        super::views::title(object.meta())
    } else {
        object.name_any()
    }
}

/// Says whether the value has changed.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

#[tokio::test]
async fn readers_wake_only_for_a_whole_list_or_a_changed_view() {
    use k8s_openapi::api::core::v1::Node;
    let node = |version: &str, range: &str| -> Node {
        let metadata = serde_json::json!({"name": "w1", "resourceVersion": version});
        serde_json::from_value(
            serde_json::json!({"metadata": metadata, "spec": {"podCIDR": range}}),
        )
        .unwrap()
    };
    let (sender, mut reader) = tokio::sync::watch::channel(Watched::default());
    let (one, other) = ("10.244.1.0/24", "10.244.2.0/24");
    for (events, wakes) in [
        (vec![Event::Init, Event::InitApply(node("1", one))], false),
        (vec![Event::Init, Event::InitApply(node("1", one)), Event::InitDone], true),
        (vec![Event::Apply(node("2", one))], false),
        (vec![Event::Apply(node("3", other))], true),
        (vec![Event::Delete(node("4", other))], true),
    ] {
        let events = futures_util::stream::iter(events.into_iter().map(Ok));
        follow(events, super::views::route_target, &sender).await.unwrap();
        assert_eq!(reader.borrow_and_update().has_changed(), wakes);
    }
}
