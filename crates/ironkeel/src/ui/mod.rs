//! `ui`: the web page, and the server behind it. It decides nothing: every change is a run of the
//! ordinary command, and the overview is made of what `status`, `doctor` and `plan` find.

mod action;
mod assets;
mod discovery;
mod draft;
mod file;
mod guard;
mod queries;
mod routes;
mod run;
mod watch;

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use hyper_util::rt::{TokioIo, TokioTimer};
use ironkeel_core::finding::{Finding, Id};
use tokio::net::{TcpListener, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, LocalSet, spawn_local};

use crate::failure::{Failure, Outcome};
use crate::output::Output;
pub use run::relayed_file;

const CONNECTIONS: usize = 64;
const HEADER_TIME: Duration = Duration::from_secs(15);

struct App {
    token: String,
    file: file::ClusterFile,
    runs: run::Runs,
    watch: watch::Watch,
    discovery: discovery::Discovery,
}

fn refusal(message: impl Into<String>) -> Failure {
    Finding::error(Id::BadRequest, message).into()
}

pub fn serve(config: &Path, listen: SocketAddr, output: &Output) -> Outcome {
    let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from)?;
    let outcome = LocalSet::new().block_on(&runtime, accept(config, listen, output));
    runtime.shutdown_background();
    outcome
}

async fn accept(config: &Path, listen: SocketAddr, output: &Output) -> Outcome {
    let deaf = |error: std::io::Error| {
        let finding = Finding::error(Id::CannotListen, format!("cannot listen on {listen}"));
        finding.cause(error.to_string()).fix("name another with `--listen`; port 0 is any free one")
    };
    let listener = TcpListener::bind(listen).await.map_err(deaf)?;
    let mut address = listener.local_addr().map_err(deaf)?;
    let app = Rc::new(App {
        token: ironkeel_pki::new_token().map_err(anyhow::Error::from)?,
        file: file::ClusterFile::at(config)?,
        runs: run::Runs::default(),
        watch: watch::Watch::default(),
        discovery: discovery::Discovery::default(),
    });
    let [mut interrupt, mut terminate] = [
        signal(SignalKind::interrupt()).map_err(anyhow::Error::from)?,
        signal(SignalKind::terminate()).map_err(anyhow::Error::from)?,
    ];
    let mut stop =
        async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
    if address.ip().is_unspecified() {
        let own = [std::net::Ipv6Addr::LOCALHOST.into(), std::net::Ipv4Addr::LOCALHOST.into()];
        address.set_ip(own[usize::from(address.is_ipv4())]);
    }
    output.data(&format!("http://{address}/?token={}", app.token));
    if !listen.ip().is_loopback() {
        let finding = Finding::warning(
            Id::NotLoopback,
            "the token and the cluster's keys cross the network unencrypted",
        );
        output.findings(&[
            finding.fix("listen on 127.0.0.1, and reach it with `ssh -L PORT:127.0.0.1:PORT`")
        ]);
    }
    output.note("Open that in a browser. Whoever has it can do all that you can to the cluster. Ctrl-C stops.");
    spawn_local(watch::keep(app.clone()));

    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn_local(converse(app.clone(), stream))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            () = stop() => break,
        }
    }
    while app.runs.is_active() {
        output.note("Waiting for the run to stop at a safe point. Ctrl-C stops it at once.");
        app.runs.interrupt();
        tokio::select! { () = app.runs.ended() => {}, () = stop() => {} }
    }
    Ok(ExitCode::SUCCESS)
}

async fn converse(app: Rc<App>, stream: TcpStream) {
    let Ok(local) = stream.local_addr() else { return };
    let answer = hyper::service::service_fn(|request| routes::answer(&app, local, request));
    let mut server = hyper::server::conn::http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME);
    // A browser that goes away is nobody's concern.
    let _ = server.serve_connection(TokioIo::new(stream), answer).await;
}
