//! The resource metrics API: what the kubelets' counters say of processor and memory use.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const GROUP: &str = "metrics.k8s.io";
pub const GROUP_VERSION: &str = "metrics.k8s.io/v1beta1";
pub const API_SERVICE: &str = "v1beta1.metrics.k8s.io";
/// The Service in `kube-system` that the APIService names.
pub const SERVICE: &str = "ironkeel-metrics";
pub const SERVICE_PATH: &str = "/api/v1/namespaces/kube-system/services/ironkeel-metrics";
pub const SCRAPE_SECONDS: u64 = 15;
/// Between these ages in milliseconds, a container's one sample is held against its start.
const YOUNG: std::ops::Range<i64> = 10_000..30_000;

/// One reading of a node or a container. Times are Unix milliseconds, by its node's clock.
#[derive(Clone, Copy, Debug, Default)]
struct Sample {
    at: i64,
    started: i64,
    cpu_seconds: Option<f64>,
    memory: Option<f64>,
    /// Cores, and the milliseconds that they are the mean of.
    rate: Option<(f64, i64)>,
}

impl Sample {
    fn after(self, before: Option<&Self>) -> Self {
        let rate = || {
            let cpu = self.cpu_seconds?;
            let (since, used) = match before.filter(|it| self.started <= it.at) {
                // The kubelet has not measured it again yet.
                Some(before) if before.at == self.at => return before.rate,
                Some(before) => (before.at, cpu - before.cpu_seconds?),
                None if YOUNG.contains(&(self.at - self.started)) => (self.started, cpu),
                None => return None,
            };
            let window = self.at - since;
            (window > 0 && used >= 0.0).then(|| (used * 1000.0 / window as f64, window))
        };
        Self { rate: rate(), ..self }
    }

    fn usage(&self) -> Option<Value> {
        let (nanocores, kibibytes) =
            ((self.rate?.0 * 1e9).round() as u64, (self.memory? / 1024.0) as u64);
        Some(json!({"cpu": format!("{nanocores}n"), "memory": format!("{kibibytes}Ki")}))
    }

    fn describe(&self, kind: &str, metadata: Value) -> Option<Value> {
        let window = format!("{}ms", self.rate?.1);
        Some(
            json!({"kind": kind, "apiVersion": GROUP_VERSION, "metadata": metadata, "timestamp": timestamp(self.at)?, "window": window}),
        )
    }
}

fn timestamp(millis: i64) -> Option<String> {
    let time = time::OffsetDateTime::from_unix_timestamp(millis / 1000).ok()?;
    Some(format!("{}T{:02}:{:02}:{:02}Z", time.date(), time.hour(), time.minute(), time.second()))
}

/// One round of scrapes. What has no rate yet, or did not answer, is left out and never shown as zero.
#[derive(Debug, Default)]
pub struct Usage {
    nodes: BTreeMap<String, Sample>,
    /// The containers of each `NAMESPACE/NAME`.
    pods: BTreeMap<String, Vec<(String, Sample)>>,
}

/// A line of Prometheus' text format as its name, labels, value and time. Kubernetes' names need no escapes.
fn series(line: &str) -> Option<(&str, &str, f64, Option<i64>)> {
    let mut words = line.split(' ');
    let head = words.next()?;
    let (name, labels) = head.split_once('{').unwrap_or((head, ""));
    let value =
        words.next()?.parse().ok().filter(|it: &f64| it.is_finite() && (0.0..1e18).contains(it))?;
    Some((name, labels, value, words.next().and_then(|it| it.parse().ok()).filter(|it| *it >= 0)))
}

impl Usage {
    /// Takes in a kubelet's `/metrics/resource`.
    pub fn add(&mut self, before: &Self, node: &str, page: &str) {
        let (mut own, mut pods) = (Sample::default(), BTreeMap::<_, BTreeMap<_, Sample>>::new());
        for (name, labels, value, at) in page.lines().filter_map(series) {
            let label = |key: &str| {
                labels
                    .split(',')
                    .find_map(|it| it.strip_prefix(key)?.strip_prefix("=\"")?.split('"').next())
            };
            let (sample, measure) = match (
                name.split_once('_'),
                label("namespace").zip(label("pod")),
                label("container"),
            ) {
                (Some(("node", measure)), ..) => (&mut own, measure),
                (Some(("container", measure)), Some(pod), Some(container)) => {
                    (pods.entry(pod).or_default().entry(container).or_default(), measure)
                }
                _ => continue,
            };
            match (measure, at) {
                ("cpu_usage_seconds_total", Some(at)) => {
                    (sample.cpu_seconds, sample.at) = (Some(value), at)
                }
                // A container that has ended has none.
                ("memory_working_set_bytes", _) => {
                    sample.memory = Some(value).filter(|it| *it > 0.0)
                }
                ("start_time_seconds", _) => sample.started = (value * 1000.0) as i64,
                _ => {}
            }
        }
        self.nodes.insert(node.to_owned(), own.after(before.nodes.get(node)));
        for ((namespace, name), containers) in pods {
            let title = format!("{namespace}/{name}");
            let earlier =
                |name: &str| Some(&before.pods.get(&title)?.iter().find(|(it, _)| it == name)?.1);
            let running = containers.into_iter().filter(|(_, it)| it.memory.is_some());
            let containers = running.map(|(name, it)| (name.to_owned(), it.after(earlier(name))));
            let containers = containers.collect();
            self.pods.insert(title, containers);
        }
    }

    /// The NodeMetrics of the Node with this metadata.
    pub fn of_node(&self, metadata: Value) -> Option<Value> {
        let sample = self.nodes.get(metadata["name"].as_str()?)?;
        let mut metrics = sample.describe("NodeMetrics", metadata)?;
        metrics["usage"] = sample.usage()?;
        Some(metrics)
    }

    /// The PodMetrics of the pod with this metadata, if all its containers are known.
    pub fn of_pod(&self, metadata: Value) -> Option<Value> {
        let title = format!("{}/{}", metadata["namespace"].as_str()?, metadata["name"].as_str()?);
        let containers = self.pods.get(&title)?;
        let (_, oldest) = containers.iter().min_by_key(|(_, it)| it.at)?;
        let mut metrics = oldest.describe("PodMetrics", metadata)?;
        let each =
            containers.iter().map(|(name, it)| Some(json!({"name": name, "usage": it.usage()?})));
        metrics["containers"] = each.collect::<Option<Value>>()?;
        Some(metrics)
    }
}

#[test]
fn a_rate_needs_two_samples_of_one_run_of_a_container() {
    let page = |cpu: f64, at: i64, started: i64| {
        let labels = r#"{container="c",namespace="n",pod="p"}"#;
        format!(
            "# HELP x y\nnode_cpu_usage_seconds_total {cpu} {at}000\nnode_memory_working_set_bytes 1.048576e+06 {at}000\n\
             container_cpu_usage_seconds_total{labels} {cpu} {at}000\ncontainer_memory_working_set_bytes{labels} 2048 {at}000\n\
             container_start_time_seconds{labels} {started}\n"
        )
    };
    let mut usage = Usage::default();
    let mut cpu_after = |page: String| {
        let before = std::mem::take(&mut usage);
        usage.add(&before, "w1", &page);
        usage
            .of_pod(json!({"namespace": "n", "name": "p"}))
            .map(|it| it["containers"][0]["usage"]["cpu"].clone())
    };
    assert_eq!(cpu_after(page(50.0, 100, 0)), None);
    assert_eq!(cpu_after(page(55.0, 120, 0)), Some(json!("250000000n")));
    assert_eq!(cpu_after(page(55.0, 120, 0)), Some(json!("250000000n")));
    assert_eq!(cpu_after(page(56.0, 135, 133)), None);
    assert_eq!(cpu_after(page(60.0, 150, 140)), Some(json!("6000000000n")));
    let node = usage.of_node(json!({"name": "w1"})).unwrap();
    assert_eq!(
        json!([node["usage"]["memory"], node["window"], node["timestamp"]]),
        json!(["1024Ki", "15000ms", "1970-01-01T00:02:30Z"])
    );
    assert_eq!(usage.of_node(json!({"name": "w2"})), None);
}
