//! Carries one client's connection to a backend and back.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::DRAIN;
use super::pool::{Lease, Pool};

/// Leaves room for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);
const BUFFER: usize = 16 * 1024;
/// Requests cannot be seen through TLS, so a connection counts as idle after a silence. The
/// silence must be longer if the client spoke last, since an answer may be on its way.
const IDLE_AFTER_SERVER: Duration = Duration::from_millis(200);
const IDLE_AFTER_CLIENT: Duration = Duration::from_millis(1500);

/// A handshake is not held, since only a connection that has finished it gets the GOAWAY.
const HANDSHAKE: Duration = Duration::from_millis(500);

/// Keeps an HTTP/2 client's bytes from a backend that is stopping. Other clients get no GOAWAY.
struct Hold {
    until: watch::Receiver<Option<Instant>>,
    /// When the client's first bytes came, and whether they offered HTTP/2.
    hello: Option<(Instant, bool)>,
}

impl Hold {
    async fn admit(&mut self, bytes: &[u8]) {
        let (opened, http2) =
            *self.hello.get_or_insert_with(|| (Instant::now(), offers_http2(bytes)));
        let until = *self.until.borrow();
        if let Some(until) =
            until.filter(|until| http2 && *until > Instant::now() && opened.elapsed() > HANDSHAKE)
        {
            sleep_until(until).await;
        }
    }
}

fn offers_http2(mut hello: &[u8]) -> bool {
    let mut acceptor = rustls::server::Acceptor::default();
    while acceptor.read_tls(&mut hello).is_ok_and(|read| read > 0) {}
    acceptor.accept().ok().flatten().is_some_and(|accepted| {
        accepted.client_hello().alpn().is_some_and(|mut offers| offers.any(|name| name == b"h2"))
    })
}

/// Serves `client` until either end closes, its backend falls silent, or it is idle in a drain.
pub async fn serve(mut client: TcpStream, pool: Arc<Pool>, mut draining: watch::Receiver<bool>) {
    let Some((mut server, mut lease)) = connect(&pool).await else { return };
    if client.set_nodelay(true).and(server.set_nodelay(true)).is_err() {
        return;
    }
    let idle_at = watch::Sender::new(Instant::now() + IDLE_AFTER_CLIENT);
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let hold = Hold { until: lease.held_until.clone(), hello: None };
    // The errors here are the two ends' own business, and closing is how they hear of them.
    tokio::select! {
        // A client that has closed only its own half still gets its answer.
        Err(_) = pump(from_client, to_server, &idle_at, IDLE_AFTER_CLIENT, Some(hold)) => {}
        _ = pump(from_server, to_client, &idle_at, IDLE_AFTER_SERVER, None) => {}
        _ = lease.cut.changed() => {}
        () = drained(&mut draining, idle_at.subscribe()) => {}
    }
}

async fn connect(pool: &Pool) -> Option<(TcpStream, Lease)> {
    let mut tried = Vec::new();
    loop {
        let lease = pool.lease(&tried)?;
        match timeout(CONNECT_TIMEOUT, TcpStream::connect(lease.address)).await {
            Ok(Ok(server)) => return Some((server, lease)),
            _ => tried.push(lease.address),
        }
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    idle_at: &watch::Sender<Instant>,
    silence: Duration,
    mut hold: Option<Hold>,
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER);
    while from.read_buf(&mut buffer).await? > 0 {
        idle_at.send_replace(Instant::now() + DRAIN);
        if let Some(hold) = &mut hold {
            hold.admit(&buffer).await;
        }
        to.write_all(&buffer).await?;
        idle_at.send_replace(Instant::now() + silence);
        buffer.clear();
    }
    to.shutdown().await
}

async fn drained(draining: &mut watch::Receiver<bool>, mut idle_at: watch::Receiver<Instant>) {
    if draining.wait_for(|draining| *draining).await.is_err() {
        return;
    }
    loop {
        let deadline = *idle_at.borrow_and_update();
        tokio::select! {
            biased;
            Ok(()) = idle_at.changed() => {}
            () = sleep_until(deadline) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use ironkeel_core::services::{BalancerSettings, FORMAT};
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    fn hello(protocols: &[&str]) -> Vec<u8> {
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let mut config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth();
        config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        let mut client =
            rustls::ClientConnection::new(config.into(), "api.test".try_into().unwrap()).unwrap();
        let mut bytes = Vec::new();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn only_a_whole_hello_with_h2_offers_http2() {
        assert!(offers_http2(&hello(&["h2", "http/1.1"])));
        assert!(!offers_http2(&hello(&["h2"])[..40]));
        assert!(!offers_http2(&hello(&["http/1.1"])));
        assert!(!offers_http2(&hello(&[])));
        assert!(!offers_http2(b"GET / HTTP/1.1"));
    }

    #[tokio::test]
    async fn a_refusing_backend_goes_unnoticed_and_a_removed_one_keeps_its_connection() {
        let folder = tempfile::tempdir().unwrap();
        // Bound and not listening: it refuses, and nothing else can take its port.
        let refusing = TcpSocket::new_v4().unwrap();
        refusing.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let backend = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
        // With no CA nothing is ever healthy, so every backend is tried anyway.
        let settings = BalancerSettings {
            format: FORMAT,
            backends: vec![refusing.local_addr().unwrap(), backend.local_addr().unwrap()],
            ca_file: folder.path().join("absent").display().to_string(),
            status_file: folder.path().join("status.json").display().to_string(),
        };
        let (pool, draining) = (Pool::start(settings.clone()), watch::Sender::new(false));

        let mut pairs = Vec::new();
        for _ in 0..2 {
            let client = TcpStream::connect(front.local_addr().unwrap()).await.unwrap();
            let accepted = front.accept().await.unwrap().0;
            tokio::spawn(serve(accepted, Arc::clone(&pool), draining.subscribe()));
            pairs.push((client, backend.accept().await.unwrap().0));
        }
        pool.configure(BalancerSettings { backends: vec![], ..settings });
        for (mut client, mut server) in pairs {
            client.write_u8(1).await.unwrap();
            client.shutdown().await.unwrap();
            assert_eq!(server.read_to_end(&mut Vec::new()).await.unwrap(), 1);
            server.write_u8(2).await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), 2);
        }
        draining.closed().await;
    }
}
