//! Downloads an artifact on the node itself. The digest is the operator's, so the way there need not be trusted.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ironkeel_core::model::artifact::{Artifact, LARGEST_PROGRAM, Packing};
use ironkeel_wire::hash::Hasher;
use ironkeel_wire::https;
use ironkeel_wire::parcel::{Entry, Manifest};
use ironkeel_wire::protocol::{Location, VERSION};
use ironkeel_wire::registry::RegistryClient;
use reqwest::{Certificate, Client, Proxy, Response};
use tokio::runtime::Handle;

/// What a node with no way out costs a run, since the operator sends it in any case.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const STALL: Duration = Duration::from_secs(15);

/// Gives the files of an archive.
pub async fn download(artifact: Artifact, from: Location) -> Result<Option<Manifest>> {
    let mut response = get(&from).await?;
    let (runtime, (sender, chunks)) = (Handle::current(), mpsc::sync_channel(16));
    let read = move || {
        let mut bytes = 0;
        while let Some(chunk) =
            runtime.block_on(response.chunk()).map_err(|it| https::failure(&it))?
        {
            bytes += chunk.len() as u64;
            ensure!(bytes <= LARGEST_PROGRAM, "it is too large for what it should be");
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
    written?.or_else(|error| read?.and(Err(error)))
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
    let response = caller.get(&from.url, "*/*").await.map_err(|error| {
        anyhow!("{}", error.downcast_ref().map_or(error.to_string(), https::cause))
    })?;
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
