//! `verify`: real pods prove scheduling, the pod network, Services, DNS, NetworkPolicy, logs and exec.

mod features;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::{join_all, try_join_all};

use ironkeel_core::base::text::count;
use ironkeel_core::finding::Finding;
use ironkeel_core::model::{Backend, Cluster};
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_wire::protocol::{PROBE_PORT, request};
use serde::Serialize;
use serde_json::json;

use crate::engine::{connect, health};
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh::Link;

/// A larger cluster is sampled.
const MOST_NODES: usize = 20;
const START: Duration = Duration::from_secs(90);
/// New endpoints take a moment to reach kube-proxy and CoreDNS.
const SETTLE: Duration = Duration::from_secs(20);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    passed: bool,
    detail: String,
}

struct Trial<'a> {
    fleet: &'a Fleet,
    api: &'a Link,
    /// The node of each pod. A lone node is here twice, since a pod always reaches itself.
    nodes: Vec<&'a str>,
    all_have_nft: bool,
    has_pool: bool,
    namespace: String,
    cluster: &'a Cluster,
    socket: Option<String>,
    output: &'a Output,
    checks: Vec<Check>,
}

pub async fn run(project: &Project, output: &Output) -> Outcome {
    let cluster = &project.cluster;
    let fleet = Fleet::connect(project).await;
    fleet.require_root("verify")?;
    let world = fleet.observe_hosts().await;
    let survey = Survey::new(Intent::of(cluster), &world);
    let mut findings: Vec<Finding> =
        world.hosts.values().filter_map(|host| host.clone().err()).collect();
    let host = connect::api_host(&survey)?;
    let all: Vec<&str> = survey
        .seen()
        .filter(|(node, _)| node.has_kubelet())
        .map(|(node, _)| node.name.as_str())
        .collect();
    let nodes = match all[..] {
        [lone] => vec![lone; 2],
        _ => all.iter().copied().step_by(all.len().div_ceil(MOST_NODES).max(1)).collect(),
    };
    let namespace =
        format!("ironkeel-verify-{:x}-{:x}", ironkeel_wire::system::now(), std::process::id());
    let mut trial = Trial {
        fleet: &fleet,
        api: fleet.link(host)?,
        nodes,
        all_have_nft: survey.seen().all(|(node, found)| !node.has_kubelet() || found.facts.has_nft),
        has_pool: !cluster.pool.is_empty(),
        namespace,
        cluster,
        socket: cluster.hosts.runtime_socket.clone(),
        output,
        checks: Vec::new(),
    };

    let interrupted = tokio::select! {
        () = trial.prove() => false,
        _ = tokio::signal::ctrl_c() => true,
    };
    let cleaned = trial.clean_up().await;
    trial.record("clean-up", cleaned);
    let passed =
        !interrupted && findings.is_empty() && trial.checks.iter().all(|check| check.passed);
    if !interrupted && trial.checks.iter().any(|check| !check.passed) {
        let mut errors = health::errors(&mut fleet.clone()).await;
        findings.retain(|earlier| !errors.iter().any(|it| it.node == earlier.node));
        errors.append(&mut findings);
        findings = errors;
    }
    output.findings(&findings);
    output.result(&json!({"passed": passed, "checks": trial.checks, "findings": findings}), || {
        format!("{} {}.", cluster.name, if passed { "works" } else { "did NOT pass" })
    });
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Tries until `attempt` succeeds, and after `limit` returns its last error.
async fn until<T>(limit: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(_) if started.elapsed() < limit => {
                tokio::time::sleep(Duration::from_millis(250) + started.elapsed() / 10).await
            }
            result => return result,
        }
    }
}

impl Trial<'_> {
    fn record(&mut self, name: &'static str, result: Result<String>) -> bool {
        let passed = result.is_ok();
        let detail = result.unwrap_or_else(|error| format!("{error:#}"));
        self.output
            .note(&format!("{}  {name:<10}  {detail}", if passed { "ok    " } else { "FAILED" }));
        self.checks.push(Check { name, passed, detail });
        passed
    }

    async fn prove(&mut self) {
        let started = self.start_pods().await;
        let addresses = started.as_ref().ok().cloned().unwrap_or_default();
        if !self.record(
            "pods",
            started.map(|pods| {
                format!(
                    "{} were scheduled and run on {}",
                    pods.len(),
                    count(self.hosts().len(), "node")
                )
            }),
        ) {
            return;
        }
        let logs = self.on_each(async |index| {
            let log = self.kubectl(&["logs", &pod(index)]).await?;
            ensure!(
                log.trim() == format!("serving {}", self.nodes[index]),
                "the log says `{}`",
                log.trim()
            );
            Ok(())
        });
        let logs = logs.await.map(|()| "read from each pod through its kubelet".to_owned());
        self.record("logs", logs);
        let exec = self
            .on_each(async |index| {
                self.probe(index, &["probe-signal"], Duration::ZERO).await.map(drop)
            })
            .await;
        if !self.record(
            "exec",
            exec.map(|()| "ran a command in each pod, which signalled its child".to_owned()),
        ) {
            return;
        }
        let next = |index: usize| (index + 1) % addresses.len();
        let across = self
            .on_each(async |index| {
                for address in &addresses[next(index)] {
                    self.fetch(index, address, Some(next(index)), Duration::ZERO).await?;
                }
                Ok(())
            })
            .await;
        let families =
            if self.cluster.network.second.is_some() { ", by IPv4 and by IPv6" } else { "" };
        let whose = if self.hosts().len() > 1 {
            "from the pod on the next node"
        } else {
            "from the other; there is no second node"
        };
        let is_connected = self.record(
            "pod-to-pod",
            across.map(|()| format!("each pod fetched a page {whose}{families}")),
        );
        let service = self.by_service().await;
        self.record("service", service);
        let name = format!("probe.{}.svc.{}", self.namespace, self.cluster.network.dns_domain);
        let dns = self.on_each(async |index| self.fetch(index, &name, None, SETTLE).await).await;
        self.record(
            "dns",
            dns.map(|()| "each pod fetched a page by the Service's name".to_owned()),
        );
        if self.has_pool {
            match self.by_load_balancer().await.transpose() {
                Some(balanced) => drop(self.record("balancer", balanced)),
                None => self.output.note("untried balancer    the pool has no free address"),
            }
        }
        // Silence proves nothing where pods do not reach each other anyway.
        if self.cluster.network.backend != Backend::None && is_connected {
            let policy = self.by_policy(&addresses).await;
            self.record("policy", policy);
        }
    }

    fn hosts(&self) -> Vec<&str> {
        let mut hosts = self.nodes.clone();
        hosts.dedup();
        hosts
    }

    async fn on_each(&self, check: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
        let results = join_all((0..self.nodes.len()).map(|index| check(index))).await;
        let failed: Vec<_> = self
            .nodes
            .iter()
            .zip(results)
            .filter_map(|(node, result)| Some(format!("on {node}: {:#}", result.err()?)))
            .collect();
        ensure!(failed.is_empty(), "{}", failed.join("\n                    "));
        Ok(())
    }

    async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let args = ["--namespace", &self.namespace]
            .into_iter()
            .chain(args.iter().copied())
            .map(str::to_owned);
        self.api.call(request::Kubectl(args.collect())).await
    }

    /// What one of the agent's commands prints in pod `from`.
    async fn probe(&self, from: usize, command: &[&str], limit: Duration) -> Result<String> {
        let pod = pod(from);
        let args = [&["exec", &pod, "--", "/ironkeel", "agent"], command].concat();
        until(limit, async || self.kubectl(&args).await).await.map_err(|error| {
            // The pod's own message says more than kubectl's account of its exit.
            let text = format!("{error:#}");
            anyhow::anyhow!(
                "{}",
                text.split_once("error: ")
                    .map_or(text.as_str(), |(_, said)| said.lines().next().unwrap_or(said))
            )
        })
    }

    /// Has pod `from` fetch a page from `host`, which pod `expected` must be the one to serve.
    async fn fetch(
        &self,
        from: usize,
        host: &str,
        expected: Option<usize>,
        limit: Duration,
    ) -> Result<()> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let target = format!("{host}:{PROBE_PORT}");
        let page = self.probe(from, &["probe-get", &target], limit).await?;
        ensure!(
            expected.map_or(self.nodes.contains(&page.trim()), |index| self.nodes[index]
                == page.trim()),
            "{target} answered as `{}`",
            page.trim()
        );
        Ok(())
    }

    /// Returns the addresses of each, one of each family.
    async fn start_pods(&self) -> Result<Vec<Vec<String>>> {
        let load = async |node: &&str| {
            self.fleet
                .link(node)?
                .call(request::LoadProbeImage(self.socket.clone()))
                .await
                .with_context(|| format!("on {node}"))
        };
        try_join_all(self.hosts().iter().map(load)).await?;
        let namespace = &self.namespace;
        let is_load_balancer = self.has_pool;
        self.api
            .call(request::CreateProbeService { namespace: namespace.clone(), is_load_balancer })
            .await?;
        for (index, node) in self.nodes.iter().enumerate() {
            // Refused until the controller manager has made the namespace's service account.
            let create = || request::CreateProbePod {
                namespace: namespace.clone(),
                name: pod(index),
                node: (*node).to_owned(),
            };
            until(SETTLE * 2, async || self.api.call(create()).await).await?;
        }
        until(START, async || {
            let probes = self.api.call(request::ReadProbes(namespace.clone())).await?;
            let addresses = |(index, node): (usize, &&str)| {
                let found = probes.pods.get(&pod(index));
                let found = found.with_context(|| format!("the pod for {node} is gone"))?;
                if let Some(error) = &found.error {
                    bail!("the pod for {node} does not run: {error}");
                }
                self.one_of_each(found.addresses.clone())
                    .with_context(|| format!("the pod for {node}"))
            };
            self.nodes.iter().enumerate().map(addresses).collect()
        })
        .await
    }

    fn one_of_each(&self, addresses: Vec<String>) -> Result<Vec<String>> {
        ensure!(
            addresses.len() >= self.cluster.network.stacks().count(),
            "it lacks an address: it has {addresses:?}"
        );
        Ok(addresses)
    }

    async fn by_service(&self) -> Result<String> {
        let probes = self.api.call(request::ReadProbes(self.namespace.clone())).await?;
        let addresses = self.one_of_each(probes.service_addresses).context("the Service")?;
        for address in &addresses {
            self.on_each(async |index| self.fetch(index, address, None, SETTLE).await).await?;
        }
        Ok(format!("each pod fetched a page through {}", addresses.join(" and ")))
    }

    async fn clean_up(&self) -> Result<String> {
        until(START, async || {
            ensure!(
                self.api.call(request::DeleteProbes(self.namespace.clone())).await?,
                "the namespace {} is still terminating",
                self.namespace
            );
            Ok(())
        })
        .await?;
        let remove = async |node: &str| {
            let removed =
                self.fleet.link(node)?.call(request::RemoveProbeImage(self.socket.clone()));
            removed.await.with_context(|| format!("on {node}"))
        };
        join_all(self.hosts().into_iter().map(remove)).await.into_iter().collect::<Result<()>>()?;
        Ok("the namespace and the image are gone".to_owned())
    }
}

fn pod(index: usize) -> String {
    format!("probe-{index}")
}
