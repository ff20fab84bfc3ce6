//! Requests and replies over an open connection, many at once.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use ironkeel_wire::protocol::{
    Call, FrameKind, HEARTBEAT, Header, Messages, Reply, Request, SILENCE, Series, frame, request,
};
use ironkeel_wire::system::{CHUNK, held};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// Why nothing more can be read.
enum Ended {
    Closed,
    Silent,
    Garbled(String),
}

impl std::fmt::Display for Ended {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed => write!(f, "it was closed"),
            Self::Silent => write!(f, "silent for {} s", SILENCE.as_secs()),
            Self::Garbled(how) => f.write_str(how),
        }
    }
}

/// Those who wait for a reply, or why none will ever come.
type Pending = Mutex<Result<BTreeMap<u32, oneshot::Sender<Reply>>, String>>;

/// Dropping it closes the connection, which ends the agent and frees its lock.
pub struct Link {
    node: String,
    pub is_read_only: bool,
    /// Whether its agent has taken the cluster's lock.
    pub has_lock: AtomicBool,
    frames: mpsc::Sender<Vec<u8>>,
    pending: Arc<Pending>,
    next_id: AtomicU32,
    /// Ends when ssh has.
    reader: JoinHandle<()>,
}

impl Link {
    /// `exit` resolves when the process behind the pipes has ended, and kills it when it is dropped.
    pub fn new(
        node: &str,
        stdin: impl AsyncWrite + Unpin + Send + 'static,
        stdout: impl AsyncRead + Unpin + Send + 'static,
        exit: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (frames, queue) = mpsc::channel(2);
        let pending = Arc::new(Mutex::new(Ok(BTreeMap::new())));
        tokio::spawn(write(stdin, queue, pending.clone()));
        let (waiting, name) = (pending.clone(), node.to_owned());
        let reader = tokio::spawn(async move {
            let Err(why) = read(stdout, &waiting).await;
            tracing::debug!("{name}: the connection has ended: {why}");
            *held(&waiting) = Err(why.to_string());
            if matches!(why, Ended::Closed) {
                // ssh ends once the node has reaped the agent. Otherwise dropping it kills it.
                let _ = timeout(SILENCE, exit).await;
            }
        });
        Self {
            node: node.to_owned(),
            is_read_only: false,
            has_lock: AtomicBool::new(false),
            frames,
            pending,
            next_id: AtomicU32::new(1),
            reader,
        }
    }

    /// Like dropping it, but returns only when the agent's process is gone.
    pub async fn close(self) {
        drop(self.frames);
        let _ = timeout(SILENCE, self.reader).await;
    }

    pub fn is_open(&self) -> bool {
        held(&self.pending).is_ok()
    }

    pub async fn call<C: Call>(&self, call: C) -> Result<C::Reply> {
        let request: Request = call.into();
        let exchange = async { self.receive(self.send(&request).await?.1).await };
        let started = Instant::now();
        let result = self.within(request.deadline(), exchange).await.flatten();
        self.log(&request, started, &result);
        result
    }

    fn log<T>(&self, request: &Request, started: Instant, result: &Result<T>) {
        let (node, millis) = (&self.node, started.elapsed().as_millis());
        let name = match request {
            Request::Perform(request::Perform(action)) => format!("`{action}`"),
            other => other.name().to_owned(),
        };
        match result {
            Ok(_) => tracing::debug!("{node}: request {name} took {millis} ms"),
            Err(error) => {
                tracing::warn!("{node}: request {name} failed after {millis} ms: {error:#}")
            }
        }
    }

    /// Past the deadline the connection is closed, so that the agent ends, frees its lock, and
    /// cannot go on later with a step that was given up.
    async fn within<T>(&self, deadline: Duration, work: impl Future<Output = T>) -> Result<T> {
        timeout(deadline, work).await.map_err(|_| {
            let why = format!("its agent gave no answer in {} s", deadline.as_secs());
            *held(&self.pending) = Err(why.clone());
            self.reader.abort();
            anyhow!("gave up on {}: {why}", self.node)
        })
    }

    /// Sends `request`, and then the file. `sent` is told how many bytes have gone.
    pub async fn upload(
        &self,
        call: impl Call<Reply = ()>,
        path: &Path,
        mut sent: impl FnMut(u64),
    ) -> Result<()> {
        let mut file = tokio::fs::File::open(path)
            .await
            .with_context(|| format!("cannot read {}", path.display()))?;
        let (upload, mut buffer, mut total) = (self.begin(call).await?, vec![0; CHUNK], 0);
        loop {
            let n = file
                .read(&mut buffer)
                .await
                .with_context(|| format!("cannot read {}", path.display()))?;
            if n == 0 || !upload.add(&buffer[..n]).await {
                return upload.finish().await;
            }
            total += n as u64;
            sent(total);
        }
    }

    /// Sends a request that chunks follow.
    pub async fn begin(&self, call: impl Call<Reply = ()>) -> Result<Upload<'_>> {
        let request: Request = call.into();
        let deadline = request.deadline();
        let (id, reply) = self.within(deadline, self.send(&request)).await??;
        Ok(Upload { link: self, request, started: Instant::now(), id, deadline, reply })
    }

    async fn send(&self, request: &Request) -> Result<(u32, oneshot::Receiver<Reply>)> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (sender, reply) = oneshot::channel();
        // On a closed link the sender is dropped here, and `receive` says why.
        if let Ok(pending) = held(&self.pending).as_mut() {
            pending.insert(id, sender);
        }
        let message = Messages::new().frame(id, Series::None, serde_json::to_vec(request)?)?;
        let _ = self.frames.send(message).await;
        Ok((id, reply))
    }

    async fn receive<T: DeserializeOwned>(&self, reply: oneshot::Receiver<Reply>) -> Result<T> {
        let lost = |_| {
            anyhow!(
                "lost the connection to {}: {}",
                self.node,
                held(&self.pending).as_ref().err().cloned().unwrap_or_default()
            )
        };
        Ok(serde_json::from_value(reply.await.map_err(lost)?.map_err(anyhow::Error::msg)?)?)
    }
}

pub struct Upload<'a> {
    link: &'a Link,
    request: Request,
    started: Instant,
    id: u32,
    deadline: Duration,
    reply: oneshot::Receiver<Reply>,
}

impl Upload<'_> {
    /// False once it has failed: a reply that comes early is one that says why.
    pub async fn add(&self, chunk: &[u8]) -> bool {
        let sent = self.link.frames.send(frame(FrameKind::Chunk, self.id, chunk));
        self.reply.is_empty() && matches!(self.link.within(self.deadline, sent).await, Ok(Ok(())))
    }

    pub async fn finish(self) -> Result<()> {
        let ending = async {
            // If this fails the link is closed, which the reply will say.
            let _ = self.link.frames.send(frame(FrameKind::Chunk, self.id, &[])).await;
            self.link.receive(self.reply).await
        };
        let result = self.link.within(self.deadline, ending).await.flatten();
        self.link.log(&self.request, self.started, &result);
        result
    }
}

/// Nothing is sent once no reply can come, since the agent might still act on it.
async fn write(
    mut stdin: impl AsyncWrite + Unpin,
    mut queue: mpsc::Receiver<Vec<u8>>,
    pending: Arc<Pending>,
) {
    while let Some(bytes) = timeout(HEARTBEAT, queue.recv())
        .await
        .unwrap_or_else(|_| Some(frame(FrameKind::Heartbeat, 0, &[])))
    {
        if held(&pending).is_err() || stdin.write_all(&bytes).await.is_err() {
            return;
        }
    }
}

async fn read(
    mut stdout: impl AsyncRead + Unpin,
    pending: &Pending,
) -> Result<std::convert::Infallible, Ended> {
    let mut fill = async |mut buffer: &mut [u8]| {
        while !buffer.is_empty() {
            match timeout(SILENCE, stdout.read(buffer)).await {
                Ok(Ok(n @ 1..)) => buffer = &mut buffer[n..],
                Ok(_) => return Err(Ended::Closed),
                Err(_) => return Err(Ended::Silent),
            }
        }
        Ok(())
    };
    let mut messages = Messages::new();
    loop {
        let mut header = [0; Header::SIZE];
        fill(&mut header).await?;
        let header = Header::decode(header).map_err(|error| Ended::Garbled(error.to_string()))?;
        let mut payload = vec![0; header.length];
        fill(&mut payload).await?;
        if header.kind == FrameKind::Message {
            let reply =
                messages.read(&payload).ok().and_then(|it| serde_json::from_slice(&it).ok());
            let reply =
                reply.ok_or_else(|| Ended::Garbled("a reply could not be read".to_owned()))?;
            let waiter = held(pending).as_mut().ok().and_then(|pending| pending.remove(&header.id));
            // The caller may have given up.
            let _ = waiter.map(|waiter| waiter.send(reply));
        }
    }
}
