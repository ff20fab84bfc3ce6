//! The read-only account: its way in, and what it may ask. All that is not named here is refused.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::model::artifact::{Program, Release};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::report::diagnosis::endpoints::{EndpointKind, EndpointProbe};
use ironkeel_core::report::diagnosis::work::StandIns;
use ironkeel_core::rules::read_only::may_show;
use ironkeel_core::services::NodeStatus;
use ironkeel_wire::protocol::{MARKER, Request, request};
use serde::de::IgnoredAny;

use crate::os::service_files::recall;

const ALLOWED: [&str; 30] = [
    "Observe",
    "ObserveApi",
    "DeprecatedApis",
    "ReadPolicyObjects",
    "ReadPolicies",
    "Clock",
    "LockHolder",
    "Log",
    "CurrentUsage",
    "ListRuns",
    "ReadRuns",
    "Examine",
    "ExamineDisks",
    "FindDamaged",
    "Listen",
    "TryPaths",
    "StopListening",
    "OpenStandIns",
    "CloseStandIns",
    "TryContainer",
    "TryFlows",
    "Watch",
    "StopWatching",
    "TryApi",
    "ProbeEndpoint",
    "DryRun",
    "AddonInventories",
    "AddonProblem",
    "PreviewAddon",
    "PreviewAddonRemoval",
];
const ONLY_IRONKEEL: &str = "the read-only account has no shell: it serves only `ironkeel`";
/// Far more than the script that the operator's side sends first.
const GREETING_BYTES: usize = 65_536;
const GREETING_TIME: Duration = Duration::from_secs(60);

pub fn only_looks(request: &Request) -> bool {
    ALLOWED.contains(&request.name())
}

/// The account's login shell.
pub fn relay() -> Result<()> {
    ensure!(std::env::var("SSH_ORIGINAL_COMMAND").is_ok_and(|it| it == "sh"), ONLY_IRONKEEL);
    let mut socket = UnixStream::connect(layout::read_only::SOCKET)
        .context("the read-only account is switched off here: run `ironkeel apply` with `readOnly` in the file")?;
    let mut input = socket.try_clone()?;
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut input);
        input.shutdown(Shutdown::Write)
    });
    // Standard output would hold a frame back until a line break comes.
    let (mut output, mut buffer) = (io::stdout(), vec![0; ironkeel_wire::system::CHUNK]);
    while let length @ 1.. = socket.read(&mut buffer)? {
        output.write_all(&buffer[..length]).and_then(|()| output.flush())?;
    }
    Ok(())
}

/// Says which build this is, passes over the script that a shell would have run, and gives the operator's name.
pub fn greet(input: &mut impl Read, build: &str) -> Result<String> {
    println!("{MARKER} read-only {} {build}", std::env::consts::ARCH);
    let (_greeted, waiting) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        if waiting.recv_timeout(GREETING_TIME) == Err(std::sync::mpsc::RecvTimeoutError::Timeout) {
            std::process::exit(1);
        }
    });
    let (mut line, mut byte) = (Vec::new(), [0]);
    // A byte at a time, since the frames follow.
    for _ in 0..GREETING_BYTES {
        input.read_exact(&mut byte)?;
        if byte != *b"\n" {
            line.extend(byte);
        } else if let Some(operator) =
            std::mem::take(&mut line).strip_prefix(format!("{MARKER} begin ").as_bytes())
        {
            return Ok(String::from_utf8_lossy(operator).into_owned());
        }
    }
    anyhow::bail!(ONLY_IRONKEEL)
}

/// Judges a request as it came, and then its arguments.
pub fn admit(payload: &[u8]) -> Result<()> {
    for name in serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(payload)?.keys() {
        ensure!(ALLOWED.contains(&name.as_str()), "the read-only account may not ask for {name}");
    }
    let request: Request = serde_json::from_slice(payload)?;
    ensure!(
        is_harmless(&request),
        "the read-only account may not ask for {} with these arguments",
        request.name()
    );
    Ok(())
}

fn is_harmless(request: &Request) -> bool {
    match request {
        Request::ObserveApi(asked) => asked.paths.iter().all(|path| may_show(path)),
        Request::TryContainer(request::TryContainer(path)) => {
            let version = path.rsplit('/').nth(1).and_then(|it| it.parse().ok());
            version.is_some_and(|version| {
                Release { program: Program::Runc, version }.executable() == *path
            })
        }
        Request::Examine(request::Examine(brief)) => {
            let is_name = |it: &String| it.starts_with(char::is_alphabetic) && !it.contains('/');
            brief.modules.iter().all(is_name)
        }
        // A listener could keep a unit from its port.
        Request::Listen(request::Listen(brief)) => brief
            .stand_in
            .iter()
            .all(|it| *it == port::SIGNER && !Path::new(layout::KEYRING).exists()),
        // Anywhere else, its routes could draw off the traffic for another address.
        Request::OpenStandIns(request::OpenStandIns(brief)) => {
            brief.stand_ins.as_ref().is_none_or(|wanted| {
                let own = recall::<NodeStatus>(layout::NODE_STATUS)
                    .ok()
                    .flatten()
                    .and_then(|it| it.pod_range);
                own.is_some_and(|range| *wanted == StandIns::Leased(range))
            })
        }
        Request::ProbeEndpoint(request::ProbeEndpoint(call, _)) => !sends_a_login(call),
        _ => true,
    }
}

/// The caller names the server, and so could have the node's login sent anywhere.
fn sends_a_login(call: &EndpointProbe) -> bool {
    let own = match call.kind {
        EndpointKind::Etcd => Some(layout::EXTERNAL_ETCD_LOGIN),
        EndpointKind::Registry(_) => Some(layout::REGISTRY_LOGINS),
        _ => None,
    };
    own.into_iter()
        .chain(call.proxy.as_ref().map(|_| layout::PROXY_LOGIN))
        .any(|it| Path::new(it).exists())
}

#[test]
fn each_allowed_name_is_a_request_and_no_other_program_is_run() {
    assert!(ALLOWED.iter().all(|name| Request::NAMES.contains(name)));
    let admits = |request: Request| admit(&serde_json::to_vec(&request).unwrap()).is_ok();
    assert!(admits(request::TryContainer("/opt/ironkeel/runc/1.5.1/runc".into()).into()));
    for program in ["/bin/sh", "/tmp/1.5.1/runc", "/opt/ironkeel/runc/../../../tmp/1.5.1/runc"] {
        assert!(!admits(request::TryContainer(program.into()).into()), "{program}");
    }
    assert!(!admits(request::ReadKeyring.into()) && admits(request::Observe.into()));
}
