//! Downloads an artifact on the node itself. The digest is the operator's, so the way there need not be trusted.

use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ironkeel_core::model::artifact::{Artifact, LARGEST_PROGRAM, Packing};
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::https;
use ironkeel_wire::parcel::{Entry, Manifest};
use ironkeel_wire::protocol::{Downloaded, Location, VERSION};
use ironkeel_wire::registry::RegistryClient;
use reqwest::{Certificate, Client, Proxy, Response};
use tokio::runtime::Handle;

/// What a node with no way out costs a run, since the operator sends it in any case.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STALL: Duration = Duration::from_secs(15);
/// In bytes a second, over each [`STALL`]. At this rate a controller's programs take half an hour.
const LEAST_RATE: u64 = 250_000;

pub async fn download(artifact: Artifact, from: Location) -> Result<Downloaded> {
    let mut response = match get(&from).await {
        Ok(response) => response,
        Err(error) => {
            let Some(error) = error.downcast_ref::<reqwest::Error>() else { return Err(error) };
            let is_shut_in =
                error.is_connect() && from.proxy.is_none() && https::tls_error(error).is_none();
            return is_shut_in
                .then(|| Downloaded::NoWayOut(https::cause(error)))
                .ok_or_else(|| https::failure(error));
        }
    };
    let (runtime, (sender, chunks)) = (Handle::current(), mpsc::sync_channel(16));
    let read = move || {
        let (mut bytes, mut since, mut before) = (0, Instant::now(), 0);
        while let Some(chunk) =
            runtime.block_on(response.chunk()).map_err(|it| https::failure(&it))?
        {
            bytes += chunk.len() as u64;
            ensure!(bytes <= LARGEST_PROGRAM, "it is too large for what it should be");
            if since.elapsed() > STALL {
                let rate = (bytes - before) / since.elapsed().as_secs();
                ensure!(rate >= LEAST_RATE, "it came at only {} kB/s", rate / 1000);
                (since, before) = (Instant::now(), bytes);
            }
            if sender.send(chunk.into()).is_err() {
                break;
            }
        }
        Ok(())
    };
    let write =
        move || super::receive(&artifact, &from.digest, chunks).and_then(|()| list(&artifact));
    let (read, written) =
        tokio::join!(tokio::task::spawn_blocking(read), tokio::task::spawn_blocking(write));
    // What is whole counts, however the connection ended.
    written?.or_else(|error| read?.and(Err(error))).map(Downloaded::Whole)
}

async fn get(from: &Location) -> Result<Response> {
    let builder = Client::builder().no_proxy().connect_timeout(CONNECT_TIMEOUT).read_timeout(STALL);
    let roots = Certificate::from_pem_bundle(from.roots.as_bytes())?;
    let builder = builder.user_agent(format!("ironkeel/{VERSION}"));
    // A host with no CAs of its own can still call a mirror over plain HTTP.
    let mut builder = match from.url.starts_with("https:") {
        true => builder.tls_certs_merge(roots),
        false => builder.tls_certs_only(roots),
    };
    if let Some(url) = &from.proxy {
        let logged_in = from.proxy_login.iter();
        let proxy = logged_in
            .fold(Proxy::all(url)?, |it, (user, password)| it.basic_auth(user, password.expose()));
        builder = builder.proxy(proxy);
    }
    let caller = RegistryClient { client: builder.build()?, login: from.login.clone() };
    let response = caller.get(&from.url, "*/*").await?;
    ensure!(response.status().is_success(), "{}", response.status());
    Ok(response)
}

fn list(artifact: &Artifact) -> Result<Option<Manifest>> {
    let packing @ Packing::Archive { .. } = artifact.packing() else { return Ok(None) };
    let entry = |name: &str| {
        let path = Path::new(&artifact.dir()).join(name);
        let size = path.metadata().ok()?.len();
        Some(Hasher::of_file(&path).map(|digest| Entry { name: name.to_owned(), size, digest }))
    };
    Ok(Some(packing.names().into_iter().filter_map(entry).collect::<Result<_, _>>()?))
}
