//! The CNI plugin that gives a pod its addresses. It asks the node service, which answers only once
//! the pod's NetworkPolicies are in force. Giving addresses back needs no service.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ipnet::IpNet;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::cni;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::os::net::leases;

/// How long the node service may take, to be there and again to answer.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The specification's code for "try again later".
const TRY_AGAIN: u8 = 11;

/// One line of JSON to the node service.
#[derive(Serialize, Deserialize)]
pub struct AddressRequest {
    pub sandbox: String,
    pub interface: String,
    pub namespace: String,
    pub uid: String,
}

/// One line of JSON back: the addresses, each with its range's prefix.
pub type AddressReply = Result<Vec<IpNet>, String>;

pub fn run() -> ExitCode {
    // The caller writes the network's config, of which nothing is needed.
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    match answer() {
        Ok(result) => {
            result.inspect(|result| println!("{result}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            let message = format!("{error:#}");
            println!("{}", json!({"cniVersion": cni::VERSION, "code": TRY_AGAIN, "msg": message}));
            ExitCode::FAILURE
        }
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name} is not set"))
}

fn answer() -> Result<Option<Value>> {
    let sandbox = || variable("CNI_CONTAINERID");
    match variable("CNI_COMMAND")?.as_str() {
        "ADD" => add(sandbox()?).map(|addresses| Some(cni::ipam_result(&addresses))),
        "DEL" => leases::release(&sandbox()?).map(|()| None),
        "CHECK" => {
            let sandbox = sandbox()?;
            ensure!(leases::read()?.values().any(|it| it.sandbox == sandbox), "it has no address");
            Ok(None)
        }
        "VERSION" => {
            Ok(Some(json!({"cniVersion": cni::VERSION, "supportedVersions": [cni::VERSION]})))
        }
        other => bail!("CNI_COMMAND {other} is unknown"),
    }
}

fn add(sandbox: String) -> Result<Vec<IpNet>> {
    let arguments = variable("CNI_ARGS")?;
    let argument = |name: &str| {
        let value = arguments.split(';').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        value.map(str::to_owned).with_context(|| format!("the runtime gave no {name}"))
    };
    let namespace = argument("K8S_POD_NAMESPACE")?;
    let request = AddressRequest {
        sandbox,
        interface: variable("CNI_IFNAME")?,
        uid: format!("{namespace}/{}", argument("K8S_POD_UID")?),
        namespace,
    };
    // The service may be restarting.
    let started = Instant::now();
    let reply = loop {
        match ask(&request) {
            Err(_) if started.elapsed() < PATIENCE => std::thread::sleep(PATIENCE / 150),
            reply => break reply.context("ironkeel-node does not answer")?,
        }
    };
    reply.map_err(|error| anyhow!(error))
}

fn ask(request: &AddressRequest) -> Result<AddressReply> {
    let (mut service, mut line) = (UnixStream::connect(layout::IPAM_SOCKET)?, String::new());
    service.set_read_timeout(Some(PATIENCE * 2))?;
    writeln!(service, "{}", json!(request))?;
    BufReader::new(service).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}
