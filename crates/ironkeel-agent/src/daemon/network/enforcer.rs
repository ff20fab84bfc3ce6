//! Keeps this node's NetworkPolicy rules in step with the API.
//!
//! While the cluster has no policy, no pod is watched and there is no table.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::select_all;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::addresses::with_leases;
use ironkeel_core::services::network::policy::{
    Labels, Objects, Pod, Policy, TABLE, WITNESS_CHAIN, compile,
};
use ironkeel_core::services::network::routes::Node;
use tokio::sync::Mutex;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

use crate::clients::kubernetes::{Api, Watched, policies};
use crate::os::disk;
use crate::os::net::packet_filter::{nft, query};
use crate::os::net::{leases, pod_rules};
use crate::os::service_files::{self, Flush};

/// For how long the policies are not enforced after somebody flushed the ruleset.
const REASSERT: Duration = Duration::from_secs(2);
/// After a pass it rests for as long as that took, up to this, so that changes come in batches.
const LONGEST_REST: Duration = Duration::from_millis(300);

/// What the last pass came to.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Enforcement {
    /// Not everything is listed yet. Rules of an earlier run stay as they are.
    #[default]
    Starting,
    InForce,
    Failing(String),
}

pub struct Enforcer<'a> {
    node: &'a str,
    nodes: &'a Sender<Watched<Node>>,
    policies: Sender<Watched<Policy>>,
    pods: Sender<Watched<Option<Pod>>>,
    namespaces: Sender<Watched<Labels>>,
    /// The script that the kernel has, if that is known.
    loaded: Mutex<Option<String>>,
    pub state: Sender<Enforcement>,
}

/// What the kernel should have.
enum Wanted {
    Unknown,
    NoTable,
    Script(String),
}

impl<'a> Enforcer<'a> {
    pub fn new(node: &'a str, nodes: &'a Sender<Watched<Node>>) -> Self {
        Self {
            node,
            nodes,
            policies: Sender::default(),
            pods: Sender::default(),
            namespaces: Sender::default(),
            loaded: Mutex::default(),
            state: Sender::default(),
        }
    }

    pub async fn run(&self, api: &Api) {
        let policies = api.watch("", policies::policy, &self.policies);
        tokio::join!(policies, self.watch_selected(api), self.converge());
    }

    async fn watch_selected(&self, api: &Api) {
        let mut policies = self.policies.subscribe();
        let mut until = async |has_any: bool| {
            drop(policies.wait_for(|it| it.values().next().is_some() == has_any).await);
        };
        loop {
            until(true).await;
            tokio::select! {
                () = api.watch(policies::UNFINISHED, policies::pod, &self.pods) => {}
                () = api.watch("", policies::labels, &self.namespaces) => {}
                () = until(false) => {}
            }
            self.pods.send_replace(Watched::default());
            self.namespaces.send_replace(Watched::default());
        }
    }

    async fn converge(&self) {
        let (mut nodes, mut policies) = (self.nodes.subscribe(), self.policies.subscribe());
        let (mut pods, mut namespaces) = (self.pods.subscribe(), self.namespaces.subscribe());
        let mut checks = tokio::time::interval(REASSERT);
        checks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut has_failed = false;
        loop {
            let changes = [
                nodes.changed().boxed_local(),
                policies.changed().boxed_local(),
                pods.changed().boxed_local(),
                namespaces.changed().boxed_local(),
            ];
            let is_due = tokio::select! {
                _ = select_all(changes) => true,
                _ = checks.tick() => self.notice_a_flush().await || has_failed,
            };
            if is_due {
                let started = Instant::now();
                let state = match (self.enforce().await, self.watch_error()) {
                    (Err(error), _) => Enforcement::Failing(format!("{error:#}")),
                    (_, Some(error)) => Enforcement::Failing(error),
                    (Ok(true), None) => Enforcement::InForce,
                    (Ok(false), None) => Enforcement::Starting,
                };
                has_failed = matches!(state, Enforcement::Failing(_));
                self.state.send_if_modified(|it| std::mem::replace(it, state) != *it);
                sleep(started.elapsed().min(LONGEST_REST)).await;
            }
        }
    }

    fn watch_error(&self) -> Option<String> {
        let errors = [
            ("NetworkPolicies", self.policies.borrow().error.clone()),
            ("Pods", self.pods.borrow().error.clone()),
            ("Namespaces", self.namespaces.borrow().error.clone()),
        ];
        errors
            .into_iter()
            .find_map(|(kind, error)| Some(format!("cannot follow {kind}: {}", error?)))
    }

    /// Says whether rules that were loaded may be gone.
    async fn notice_a_flush(&self) -> bool {
        let mut loaded = self.loaded.lock().await;
        if loaded.is_some() {
            let chain = query("nft", &["list", "chain", "inet", TABLE, WITNESS_CHAIN]).await;
            return loaded
                .take_if(|_| !chain.is_ok_and(|it| it.is_some_and(|it| it.contains("goto"))))
                .is_some();
        }
        false
    }

    /// Loads the rules for what is known now. It is false if that is too little.
    pub async fn enforce(&self) -> Result<bool> {
        let mut loaded = self.loaded.lock().await;
        let (script, is_current) = match self.wanted()? {
            Wanted::Script(script) => (script, true),
            // The last rules are the best there are, also after a restart and a flush.
            Wanted::Unknown => match disk::read(layout::POLICY_RULES)? {
                Some(script) => (script, false),
                None => return Ok(false),
            },
            Wanted::NoTable => {
                if disk::read(layout::POLICY_RULES)?.is_some() {
                    *loaded = None;
                    pod_rules::remove_table("inet", TABLE).await?;
                    disk::remove(layout::POLICY_RULES)?;
                    tracing::info!("pod network: no NetworkPolicy is left");
                }
                return Ok(true);
            }
        };
        if loaded.as_ref() != Some(&script) {
            let is_first = loaded.take().is_none();
            service_files::replace(layout::POLICY_RULES.as_ref(), script.as_bytes(), Flush::No)?;
            nft(&script).await.context("cannot enforce NetworkPolicies")?;
            if is_first {
                tracing::info!("pod network: wrote the table {TABLE}");
            }
            *loaded = Some(script);
        }
        Ok(is_current)
    }

    fn wanted(&self) -> Result<Wanted> {
        let (policies, pods) = (self.policies.borrow(), self.pods.borrow());
        if policies.objects.as_ref().is_some_and(BTreeMap::is_empty) {
            return Ok(Wanted::NoTable);
        }
        let (namespaces, nodes) = (self.namespaces.borrow(), self.nodes.borrow());
        let (Some(_), Some(_), Some(namespaces), Some(nodes)) =
            (&policies.objects, &pods.objects, &namespaces.objects, &nodes.objects)
        else {
            return Ok(Wanted::Unknown);
        };
        // Pods outlive their Node, and without its ranges none would be isolated.
        if nodes.get(self.node).is_none_or(|node| node.ranges.is_empty()) {
            return Ok(Wanted::Unknown);
        }
        let leases = leases::read()?;
        let (own, mut all): (Vec<&Pod>, Vec<&Pod>) =
            pods.values().flatten().partition(|pod| pod.node == self.node);
        let own = Vec::from_iter(own.into_iter().map(|pod| with_leases(pod, &leases)));
        all.extend(&own);
        let objects =
            Objects { policies: policies.values().collect(), pods: all, namespaces, nodes };
        Ok(Wanted::Script(compile(&objects, self.node).nft()))
    }

    pub fn has_policies(&self) -> bool {
        self.policies.borrow().values().next().is_some()
    }

    /// Fails unless the watches have caught up with a reading of the API: the `policies` of one
    /// namespace, and a pod in it.
    pub fn has_seen(&self, namespace: &str, policies: &[Policy], pod: Option<&Pod>) -> Result<()> {
        let (watched, pods) = (self.policies.borrow(), self.pods.borrow());
        let near = Vec::from_iter(watched.values().filter(|it| it.namespace == namespace));
        let is_same = near.len() == policies.len() && policies.iter().all(|it| near.contains(&it));
        let is_known = |pod: &Pod| {
            let known = pods.objects.as_ref().and_then(|all| all.get(&pod.title())?.as_ref());
            known.is_some_and(|it| (&it.uid, &it.labels) == (&pod.uid, &pod.labels))
        };
        if watched.objects.is_none() || !is_same {
            bail!("this node has not seen the NetworkPolicies of {namespace} yet");
        }
        if self.has_policies() && !pod.is_none_or(is_known) {
            bail!("this node has not seen the pod yet");
        }
        Ok(())
    }
}
