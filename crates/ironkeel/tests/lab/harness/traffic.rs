//! Steady traffic from inside one host's network, to count what a change costs its clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use h2::client::SendRequest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::{Lab, PATIENCE, Pod, VIP, eventually, text};

const TICK: Duration = Duration::from_millis(100);
/// Writes that overlap on one object conflict, and the API server may starve one of them. That
/// would measure the client, so they go round this many.
const OBJECTS: u32 = 50;
/// Half an hour, should nobody stop it.
const MOST_TICKS: u32 = 18_000;

/// One request. Times are Unix seconds, as in the hosts' journals.
#[derive(Debug)]
pub struct Sample {
    pub began: f64,
    pub ended: f64,
    pub error: Option<String>,
}

pub struct Traffic<'a> {
    lab: &'a Lab,
    began: f64,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<[Vec<Sample>; 3]>,
}

pub struct Tally {
    pub requests: usize,
    /// Through the balancer, apart from those in flight during a transfer.
    pub failed: Vec<Sample>,
    pub failed_in_transfer: usize,
    pub transfers: usize,
    /// The longest that a request through the balancer took.
    pub slowest: f64,
    /// The floating address's longest time without "ready".
    pub silence: f64,
    pub service_requests: usize,
    pub service_failed: Vec<Sample>,
}

impl Tally {
    #[track_caller]
    pub fn assert_none_failed(&self) {
        eprintln!("{self}");
        assert!(
            self.failed.is_empty() && self.service_failed.is_empty() && self.requests > 0,
            "{self}"
        );
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(
            f,
            "API: {} of {} failed, and {} more in {} transfers; the slowest took {:.2} s",
            self.failed.len(),
            self.requests,
            self.failed_in_transfer,
            self.transfers,
            self.slowest
        )?;
        write!(
            f,
            "Service: {} of {} failed; longest silence of the VIP: {:.2} s",
            self.service_failed.len(),
            self.service_requests,
            self.silence
        )?;
        self.failed
            .iter()
            .take(5)
            .chain(self.service_failed.iter().step_by(1 + self.service_failed.len() / 10))
            .try_for_each(|sample| write!(f, "\n{sample:?}"))
    }
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().expect("a clock").as_secs_f64()
}

impl Lab {
    /// Two replicas on different nodes, with a budget and a Service, all named `web`.
    pub fn start_web(&self) {
        self.start_web_on(2);
    }

    /// One replica has a budget that lets it go.
    pub fn start_web_on(&self, replicas: usize) {
        let mut pod = Pod::manifest("web", None);
        let spread = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"});
        pod["spec"]["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [spread]}});
        // As any server should, it outlives the news of its end.
        pod["spec"]["containers"][0]["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 2}}});
        pod["spec"]["containers"][0]["readinessProbe"]["timeoutSeconds"] = json!(5);
        pod["spec"]["terminationGracePeriodSeconds"] = json!(3);
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod["spec"]});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        self.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}));
        let budget = format!("--min-available={}", replicas - 1);
        self.kubectl("create poddisruptionbudget web --selector=app=web").arg(budget).ok();
        self.kubectl("expose deployment web --port=80 --target-port=8080").ok();
        let object = |index| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("traffic-{index}")}});
        self.create(&json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..OBJECTS).map(object))}));
        self.on_network("kubectl rollout status deployment web --timeout=120s").ok();
    }

    /// Needs [`Self::start_web`].
    pub fn traffic_from(&self, host: &str) -> Traffic<'_> {
        self.traffic_through(host, ([127, 0, 0, 1], 6444).into())
    }

    /// With another balancer than the host's own. Behind any other, a stopping API server turns a few
    /// requests away with `Retry-After`. Those are sent again, as client-go does.
    pub fn traffic_through(&self, host: &str, balancer: SocketAddr) -> Traffic<'_> {
        let service = format!("{}:80", text(&self.get("service web")["spec"]["clusterIP"]));
        let service = service.parse().expect("an address");
        let network = self.network_of(host);
        // A host's kube-proxy learns of the replicas a moment after they are ready.
        eventually("the Service answers before the count begins", PATIENCE, || {
            let first = network.block_on(sample(page(service)));
            first.error.map_or(Ok(()), Err)
        });
        let stop = Arc::new(AtomicBool::new(false));
        let thread = network.spawn(run(self.admin_tls(), balancer, service, stop.clone()));
        Traffic { lab: self, began: now(), stop, thread }
    }

    /// As the kubeconfig that was last fetched says.
    fn admin_tls(&self) -> TlsConnector {
        let config = self.kubectl("config view --raw --minify -o json").ok().json();
        let (server, user) = (&config["clusters"][0]["cluster"], &config["users"][0]["user"]);
        let pem = |data| BASE64_STANDARD.decode(text(data)).expect("base64");
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(&pem(&server["certificate-authority-data"])).flatten(),
        );
        let cert = CertificateDer::from_pem_slice(&pem(&user["client-certificate-data"]))
            .expect("a certificate");
        let key = PrivateKeyDer::from_pem_slice(&pem(&user["client-key-data"])).expect("a key");
        let config = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .expect("TLS")
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![cert], key);
        let mut config = config.expect("a matching pair");
        config.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(config).into()
    }
}

impl Traffic<'_> {
    pub fn stop(self) -> Tally {
        self.stop.store(true, Ordering::Relaxed);
        let transfers = transfers(self.lab, self.began);
        let [api, vip, service] = self.thread.join().expect("the clients");
        let (requests, service_requests) = (api.len(), service.len());
        let slowest = api.iter().map(|sample| sample.ended - sample.began).fold(0.0, f64::max);
        let failures =
            |samples: Vec<Sample>| samples.into_iter().filter(|sample| sample.error.is_some());
        let in_transfer = |sample: &Sample| {
            transfers.iter().any(|(from, to)| sample.began <= *to && sample.ended >= *from)
        };
        let (excused, failed): (Vec<_>, Vec<_>) = failures(api).partition(in_transfer);
        let last = vip.iter().map(|sample| sample.began).fold(self.began, f64::max);
        let mut answers: Vec<f64> = vip
            .iter()
            .filter(|sample| sample.error.is_none())
            .map(|sample| sample.ended)
            .chain([self.began, last])
            .collect();
        answers.sort_by(f64::total_cmp);
        Tally {
            requests,
            failed,
            failed_in_transfer: excused.len(),
            transfers: transfers.len(),
            slowest,
            silence: answers.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max),
            service_requests,
            service_failed: failures(service).collect(),
        }
    }
}

/// When each transfer of leadership began and ended, by etcd's own log.
fn transfers(lab: &Lab, since: f64) -> Vec<(f64, f64)> {
    let mut spans = Vec::new();
    for host in lab.names("cp") {
        let log = lab
            .exec(host, "journalctl --unit=etcd --output=short-unix")
            .arg(format!("--since=@{since:.0}"))
            .out();
        let times = |sign: &'static str| {
            log.lines()
                .filter(move |line| line.contains(sign))
                .filter_map(|line| line.split(' ').next()?.parse::<f64>().ok())
        };
        spans.extend(
            times("leadership transfer starting").zip(times("leadership transfer finished")),
        );
    }
    spans
}

async fn run(
    tls: TlsConnector,
    balancer: SocketAddr,
    service: SocketAddr,
    stop: Arc<AtomicBool>,
) -> [Vec<Sample>; 3] {
    let kept = Arc::new(Mutex::new(None));
    let mut sets = [JoinSet::new(), JoinSet::new(), JoinSet::new()];
    let mut ticks = tokio::time::interval(TICK);
    for tick in (0..MOST_TICKS).take_while(|_| !stop.load(Ordering::Relaxed)) {
        ticks.tick().await;
        sets[0].spawn(sample(through_balancer(tls.clone(), balancer, kept.clone(), tick)));
        let tls = tls.clone();
        sets[1].spawn(sample(async move {
            exchange(connect(&tls, format!("{VIP}:6443").parse()?).await?, "GET", "/readyz", None)
                .await
        }));
        sets[2].spawn(sample(page(service)));
    }
    let [api, vip, service] = sets;
    [api.join_all().await, vip.join_all().await, service.join_all().await]
}

async fn sample(request: impl Future<Output = Result<()>>) -> Sample {
    let began = now();
    let result = timeout(Duration::from_secs(10), request)
        .await
        .unwrap_or_else(|elapsed| Err(elapsed.into()));
    Sample { began, ended: now(), error: result.err().map(|error| format!("{error:#}")) }
}

#[derive(Debug)]
struct RetryAfter;

impl std::fmt::Display for RetryAfter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("503 with Retry-After")
    }
}

type Connection = SendRequest<bytes::Bytes>;

async fn connect(tls: &TlsConnector, address: SocketAddr) -> Result<Connection> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) =
        h2::client::handshake(tls.connect(address.ip().into(), socket).await?).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Reads and writes in turn on one kept connection. Nothing that the server accepted is sent again.
async fn through_balancer(
    tls: TlsConnector,
    balancer: SocketAddr,
    kept: Arc<Mutex<Option<Connection>>>,
    tick: u32,
) -> Result<()> {
    let (method, body) = if tick.is_multiple_of(2) {
        ("GET", None)
    } else {
        ("PATCH", Some(json!({"data": {"tick": tick.to_string()}}).to_string()))
    };
    let path = format!("/api/v1/namespaces/default/configmaps/traffic-{}", tick / 2 % OBJECTS);
    loop {
        let connection = {
            let mut kept = kept.lock().await;
            let open = match kept.take() {
                Some(connection) => connection.ready().await.ok(),
                None => None,
            };
            let connection = match open {
                Some(connection) => connection,
                None => connect(&tls, balancer).await?,
            };
            kept.insert(connection).clone()
        };
        // GOAWAY says which streams the server never took. Honouring it means moving those.
        let turned_away = |error: &anyhow::Error| {
            error.downcast_ref::<h2::Error>().is_some_and(|error| {
                error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)
            })
        };
        match exchange(connection, method, &path, body.clone()).await {
            Err(error) if turned_away(&error) => {}
            Err(error) if error.is::<RetryAfter>() && !balancer.ip().is_loopback() => {
                tokio::time::sleep(Duration::from_secs(1)).await
            }
            result => return result,
        }
    }
}

async fn exchange(
    connection: Connection,
    method: &str,
    path: &str,
    body: Option<String>,
) -> Result<()> {
    let request = http::Request::builder()
        .method(method)
        .uri(format!("https://localhost{path}"))
        .header("content-type", "application/merge-patch+json");
    let (response, mut stream) =
        connection.ready().await?.send_request(request.body(())?, body.is_none())?;
    if let Some(body) = body {
        stream.send_data(body.into(), true)?;
    }
    let (head, mut body) = response.await?.into_parts();
    let mut answer = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        answer.extend(chunk);
    }
    ensure!(head.status != 503 || !head.headers.contains_key("retry-after"), RetryAfter);
    ensure!(
        head.status.is_success(),
        "{method} {}: {}",
        head.status,
        String::from_utf8_lossy(&answer)
    );
    Ok(())
}

async fn page(service: SocketAddr) -> Result<()> {
    let (mut socket, mut page) = (TcpStream::connect(service).await?, String::new());
    socket.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    socket.read_to_string(&mut page).await?;
    ensure!(page.ends_with("web\n"), "the Service said {page:?}");
    Ok(())
}
