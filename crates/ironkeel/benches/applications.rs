//! Measures what the metrics API and local volumes cost. It needs root.
//!
//! `cargo bench --bench applications -- [--runs N] [NAME…]`

mod common;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use common::harness::{Lab, PATIENCE, Pod, Run, eventually, require};
use common::{Benchmark, Options, Report, create_all};

const BENCHMARKS: &[(&str, Benchmark)] = &[("memory", memory), ("crowd", crowd)];
const SHAPE: &str = "--controllers 1 --workers 1";
const NODES: usize = 500;
const PODS_PER_NODE: usize = 30;
const PORT: u16 = 20_250;

fn main() {
    common::run(BENCHMARKS);
}

/// A line of the node service's `/proc/PID/status`, in MB.
fn megabytes(lab: &Lab, host: &str, field: &str) -> f64 {
    let script = format!(
        "grep {field}: /proc/$(systemctl show -P MainPID ironkeel-node)/status | tr -cd 0-9"
    );
    lab.sh(host, &script).out().parse::<f64>().expect("kilobytes") * 1024.0 / 1e6
}

/// The node service with both off, and then with both on and in use.
fn memory(options: &Options, report: &mut Report) {
    let sizes = |lab: &Lab| {
        std::thread::sleep(Duration::from_secs(35));
        ["cp1", "w1"].map(|host| megabytes(lab, host, "VmRSS"))
    };
    for _ in 0..options.runs {
        let lab = options.hosts(SHAPE);
        lab.add_section("metrics: {enabled: false}");
        lab.install();
        let before = sizes(&lab);
        lab.set_line("metrics: ", "{enabled: true}\nstorage: {local: {enabled: true}}");
        lab.apply().ok();
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        lab.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}));
        let mut pod = Pod::manifest("user", None);
        pod["spec"]["volumes"] =
            json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
        lab.create(&pod);
        eventually("it has metrics", PATIENCE, || lab.kubectl("top pod user").attempt());
        let after = sizes(&lab);
        report.add("added on a controller (MB)", after[0] - before[0]);
        report.add("added on a worker (MB)", after[1] - before[1]);
    }
}

fn address(node: usize) -> String {
    format!("127.1.{}.{}", node / 250, node % 250 + 1)
}

/// What a kubelet with thirty pods sends, less its comments.
fn page(node: usize) -> String {
    let now = UNIX_EPOCH.elapsed().expect("a clock").as_secs_f64();
    let (millis, used) = ((now * 1000.0) as u64, now / 100.0);
    let pod = |pod: usize| {
        let labels = format!("namespace=\"default\",pod=\"pod-{node}-{pod}\"}}");
        let both =
            [format!("container_NAME{{container=\"main\",{labels}"), format!("pod_NAME{{{labels}")];
        let lines = both.iter().flat_map(|it| {
            [
                ("cpu_usage_seconds_total", used),
                ("memory_working_set_bytes", 5e7),
                ("swap_usage_bytes", 0.0),
                ("start_time_seconds", 1e9),
            ]
            .map(|(name, value)| format!("{} {value} {millis}\n", it.replace("NAME", name)))
        });
        lines.collect::<String>()
    };
    format!(
        "node_cpu_usage_seconds_total {used} {millis}\nnode_memory_working_set_bytes 2e9 {millis}\n"
    ) + &String::from_iter((0..PODS_PER_NODE).map(pod))
}

/// Plays every kubelet on the controller's loopback, with a certificate of the cluster's CA.
/// Returns when each connection began and ended.
fn start_kubelets(lab: &Lab) -> Arc<Mutex<Vec<[Instant; 2]>>> {
    let [ca, key] =
        ["crt", "key"].map(|it| lab.fetch("cp1", &format!("/etc/kubernetes/pki/ca.{it}")));
    let names = Vec::from_iter((0..NODES).map(|it| format!("IP:{}", address(it)))).join(",");
    let request = "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kubelets -keyout - -out -";
    let pem = Run::new("openssl")
        .words(&format!("{request} -CA {ca} -CAkey {key} -addext subjectAltName={names}"))
        .out();
    let config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let (cert, key) = (
        CertificateDer::from_pem_slice(pem.as_bytes()),
        PrivateKeyDer::from_pem_slice(pem.as_bytes()),
    );
    let config = config.with_safe_default_protocol_versions().expect("TLS").with_no_client_auth();
    let tls = TlsAcceptor::from(Arc::new(
        config.with_single_cert(vec![cert.expect("PEM")], key.expect("PEM")).expect("a pair"),
    ));
    let times = Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    lab.network_of("cp1").spawn(async move {
        let listener = TcpListener::bind(("0.0.0.0", PORT)).await.expect("a free port");
        while let Ok((stream, _)) = listener.accept().await {
            let (tls, noted, began) = (tls.clone(), noted.clone(), Instant::now());
            tokio::spawn(async move {
                let own = stream.local_addr()?.ip().to_string();
                let body = page((0..NODES).find(|it| address(*it) == own).expect("a node"));
                let mut stream = tls.accept(stream).await?;
                let _ = stream.read(&mut [0; 1024]).await?;
                stream
                    .write_all(
                        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                            .as_bytes(),
                    )
                    .await?;
                stream.flush().await?;
                // Until the controller has read it all.
                let _ = stream.read(&mut [0]).await;
                noted.lock().expect("no panic").push([began, Instant::now()]);
                std::io::Result::Ok(())
            });
        }
    });
    times
}

/// Real Node and Pod objects, with nothing that would schedule or evict them.
fn crowd(options: &Options, report: &mut Report) {
    let lab = options.hosts("--controllers 1 --workers 0");
    lab.install();
    lab.exec("cp1", "systemctl stop kube-controller-manager kube-scheduler kube-proxy").ok();
    let times = start_kubelets(&lab);
    let pod = |index: usize| {
        let (node, pod) = (index / PODS_PER_NODE, index % PODS_PER_NODE);
        let spec = json!({"nodeName": format!("node-{node}"), "containers": [{"name": "main", "image": "none.test/none:1"}]});
        json!({"metadata": {"name": format!("pod-{node}-{pod}"), "labels": {"app": format!("app-{node}")}}, "spec": spec})
    };
    create_all(&lab, "namespaces/default/pods", (0..NODES * PODS_PER_NODE).map(pod));
    let node = |node: usize| {
        let status = json!({"addresses": [{"type": "InternalIP", "address": address(node)}], "daemonEndpoints": {"kubeletEndpoint": {"Port": PORT}}});
        json!({"metadata": {"name": format!("node-{node}")}, "status": status})
    };
    create_all(&lab, "nodes", (0..NODES).map(node));
    let list = |query: &str| {
        lab.on_network("kubectl get --raw")
            .arg(format!("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods{query}"))
    };
    eventually("every pod has metrics", PATIENCE, || {
        std::thread::sleep(Duration::from_secs(15));
        let count = list("").attempt()?.matches("\"PodMetrics\"").count();
        require(count == NODES * PODS_PER_NODE, count)
    });
    for _ in 0..options.runs {
        report.add("a list of all pods' metrics (s)", list("").ok().took.as_secs_f64());
        report.add(
            "a list of 30 pods' metrics, by label (s)",
            list("?labelSelector=app%3Dapp-7").ok().took.as_secs_f64(),
        );
    }
    // The first whole round begins after a pause.
    times.lock().expect("no panic").clear();
    std::thread::sleep(Duration::from_secs(15 * (options.runs as u64 + 1)));
    let times = times.lock().expect("no panic").clone();
    for round in
        times.chunk_by(|a, b| b[1] - a[1] < Duration::from_secs(3)).filter(|it| it.len() == NODES)
    {
        let began = round.iter().map(|it| it[0]).min().expect("a start");
        report.add("one scrape of all nodes (s)", (round[NODES - 1][1] - began).as_secs_f64());
    }
    report.add("peak of the whole node service (MB)", megabytes(&lab, "cp1", "VmHWM"));
}
