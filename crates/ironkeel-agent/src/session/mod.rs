//! One operator's connection: reads frames, answers requests side by side, and ends with the link.

mod dispatch;
mod people;
mod perform;
pub mod read_only;
mod vetting;

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use futures_util::FutureExt;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_pki::Key;
use ironkeel_wire::protocol::{
    FrameKind, HEARTBEAT, Header, LockOwner, MARKER, Messages, Reply, Request, SILENCE, Series,
    VERSION, frame, widen_pipe,
};
use ironkeel_wire::system::held;
use serde_json::Value;
use tokio::runtime::{Handle, Runtime};

use crate::actions::artifacts::sharing::Offer;
use crate::clients::etcd::snapshot;
use crate::clients::kubernetes::KnownNodes;
use crate::inspect::examine::paths::ProbeListeners;
use crate::inspect::{observe, trace, work};
use crate::os::{caller, logging, own_digest, shutdown};
use crate::state::lock;

/// The state of one operator's connection.
#[derive(Default)]
pub struct Session {
    pub cache: observe::Cache,
    lock: Mutex<Option<File>>,
    listeners: Mutex<Option<ProbeListeners>>,
    ends: tokio::sync::Mutex<work::Ends>,
    watch: Mutex<Option<trace::Watch>>,
    offer: Mutex<Option<Offer>>,
    nodes: tokio::sync::Mutex<KnownNodes>,
    /// New keys whose certificates are being signed.
    keys: Mutex<BTreeMap<Leaf, Key>>,
    secrets: Mutex<BTreeMap<String, Secret>>,
    snapshot: tokio::sync::Mutex<Option<snapshot::Reader>>,
    command: people::Running,
    /// Since when the reader has been waiting for the operator.
    waiting_since: Mutex<Option<Instant>>,
    /// Held while files are written and systemd is told of them.
    pub writing: tokio::sync::Mutex<()>,
}

impl Session {
    pub fn secrets(&self) -> BTreeMap<String, Secret> {
        held(&self.secrets).clone()
    }

    async fn take_lock(&self, holder: &str) -> Result<Option<LockOwner>> {
        if held(&self.lock).is_some() {
            return Ok(None);
        }
        Ok(lock::take(holder).await?.map(|file| *held(&self.lock) = Some(file)).err())
    }

    fn show_life(&self) {
        // Without it, the next operator only waits longer for the same answer.
        let _ = held(&self.lock).as_ref().map(|file| file.set_modified(SystemTime::now()));
    }
}

pub fn serve(runtime: Runtime, is_read_only: bool, digest: String) -> Result<()> {
    let session = Arc::new(Session::default());
    let mut input = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    // By the name that it was started under, since `/opt` may be a link.
    let own = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let folder = own.parent().filter(|folder| folder.starts_with(layout::AGENTS));
    if is_read_only {
        let build = folder.and_then(|it| it.file_name()?.to_str()).unwrap_or("unknown");
        caller::set(&read_only::greet(&mut input, build)?, true);
    } else {
        caller::set(&std::env::var(caller::VARIABLE).unwrap_or_default(), false);
        // A disk that refuses it must still be examined.
        let _ = folder.map(crate::actions::retention::make_room);
    }
    println!("{MARKER} ready {VERSION}");
    let early = session.clone();
    runtime.spawn(async move { early.cache.warm().await });
    // Threads of their own, so that a slow disk or a busy runtime is never taken for silence.
    let (reader, handle) = (session.clone(), runtime.handle().clone());
    std::thread::spawn(move || {
        let ended = read(input, &reader, &handle, &digest);
        shutdown::leave(i32::from(ended.kind() != std::io::ErrorKind::UnexpectedEof));
    });
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(HEARTBEAT);
            send(|_| Ok(frame(FrameKind::Heartbeat, 0, &[])));
        }
    });
    std::thread::spawn(move || {
        while held(&session.waiting_since).is_none_or(|since| since.elapsed() < SILENCE) {
            std::thread::sleep(HEARTBEAT / 6);
        }
        shutdown::leave(1);
    });
    runtime.block_on(std::future::pending())
}

fn send(frame: impl FnOnce(&mut Messages) -> std::io::Result<Vec<u8>>) {
    static SENT: Mutex<Messages> = Mutex::new(Messages::new());
    let mut out = std::io::stdout().lock();
    let frame = frame(&mut held(&SENT));
    if frame.and_then(|it| out.write_all(&it)).and_then(|()| out.flush()).is_err() {
        shutdown::leave(1);
    }
}

fn reply(id: u32, series: Series, result: Result<Value>) {
    let reply: Reply = result.map_err(|error| format!("{error:#}"));
    let json = serde_json::to_vec(&reply).unwrap_or_default();
    send(|sent| sent.frame(id, series, json));
}

fn bug(panic: &(dyn Any + Send)) -> anyhow::Error {
    anyhow::anyhow!("the agent has a bug: {}", logging::panic_message(panic))
}

/// Turns a panic into an error, so that the request is answered all the same.
async fn or_panic(answer: impl Future<Output = Result<Value>>) -> Result<Value> {
    AssertUnwindSafe(answer).catch_unwind().await.unwrap_or_else(|panic| Err(bug(&*panic)))
}

/// Returns why the link ended.
fn read(mut input: File, session: &Arc<Session>, runtime: &Handle, digest: &str) -> std::io::Error {
    let mut uploads: BTreeMap<u32, SyncSender<Vec<u8>>> = BTreeMap::new();
    let mut received = Messages::new();
    let soundness = std::cell::LazyCell::new(|| own_digest::confirm(digest));
    widen_pipe(&input);
    loop {
        let (header, payload) = match next_frame(&mut input, session, &mut received) {
            Ok(frame) => frame,
            Err(error) => return error,
        };
        session.show_life();
        let id = header.id;
        match header.kind {
            FrameKind::Heartbeat => {}
            FrameKind::Chunk if payload.is_empty() => drop(uploads.remove(&id)),
            // An upload that failed has said so already.
            FrameKind::Chunk => drop(uploads.get(&id).map(|upload| upload.send(payload))),
            FrameKind::Message
                if caller::is_read_only()
                    && let Err(refusal) = read_only::admit(&payload) =>
            {
                reply(id, Series::None, Err(refusal))
            }
            FrameKind::Message => match serde_json::from_slice::<Request>(&payload) {
                Ok(request)
                    if !read_only::only_looks(&request)
                        && !matches!(request, Request::Lock(_))
                        && let Err(why) = &*soundness =>
                {
                    reply(id, Series::None, Err(anyhow::anyhow!("{why:#}")))
                }
                Ok(request) if dispatch::takes_upload(&request) => {
                    let (sender, chunks) = mpsc::sync_channel(4);
                    uploads.insert(id, sender);
                    std::thread::spawn(move || {
                        let received =
                            catch_unwind(AssertUnwindSafe(|| dispatch::receive(request, chunks)));
                        reply(id, Series::None, received.unwrap_or_else(|panic| Err(bug(&*panic))));
                    });
                }
                Ok(request) => {
                    let session = session.clone();
                    runtime.spawn(async move {
                        reply(
                            id,
                            request.series(),
                            or_panic(dispatch::answer(&session, request)).await,
                        )
                    });
                }
                Err(_) => reply(
                    id,
                    Series::None,
                    Err(anyhow::anyhow!(
                        "the agent is another build of Ironkeel, and does not know this request"
                    )),
                ),
            },
        }
    }
}

fn next_frame(
    input: &mut File,
    session: &Session,
    received: &mut Messages,
) -> std::io::Result<(Header, Vec<u8>)> {
    // Any byte is a sign of life, since a whole chunk can take long on a slow link.
    let mut fill = |mut buffer: &mut [u8]| {
        while !buffer.is_empty() {
            *held(&session.waiting_since) = Some(Instant::now());
            match input.read(buffer)? {
                0 => return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof)),
                n => buffer = &mut buffer[n..],
            }
        }
        *held(&session.waiting_since) = None;
        Ok(())
    };
    let mut header = [0; Header::SIZE];
    fill(&mut header)?;
    let header = Header::decode(header)?;
    let mut payload = vec![0; header.length];
    fill(&mut payload)?;
    Ok((header, if header.kind == FrameKind::Message { received.read(&payload)? } else { payload }))
}

#[test]
fn a_request_that_panics_is_answered() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let answer = runtime.block_on(or_panic(async { panic!("at line {}", 7) }));
    assert_eq!(answer.unwrap_err().to_string(), "the agent has a bug: at line 7");
}
