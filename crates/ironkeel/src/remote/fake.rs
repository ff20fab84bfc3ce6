//! Agents in memory, for tests of the engine. They speak the real frames over a real [`Link`].

use std::path::Path;
use std::sync::{Arc, Mutex};

use ironkeel_wire::protocol::{FrameKind, Header, Messages, Reply, Request, frame};
use ironkeel_wire::system::held;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::fleet::Fleet;
use super::ssh::Link;
use crate::cli::Format;
use crate::output::Output;
use crate::project::Project;

/// What a fake agent does with a request.
pub enum Answer {
    Reply(Reply),
    /// It goes on sending heartbeats, and never replies.
    Hang,
    Disconnect,
}

impl Answer {
    pub fn ok(value: impl serde::Serialize) -> Self {
        Self::Reply(Ok(serde_json::json!(value)))
    }
}

/// The name of each request that has arrived, or for a step its kind.
pub type Received = Arc<Mutex<Vec<&'static str>>>;

/// A cluster whose one node is `cp1`, with `agent` at the far end.
pub fn fleet(agent: impl FnMut(&Request) -> Answer + Send + 'static) -> (Fleet, Received) {
    let file = "apiVersion: ironkeel/v1\nname: test\nkubernetes: {version: 1.34.3}\n\
        nodes: [{name: cp1, address: 203.0.113.11, roles: [controller, worker]}]\n";
    let project =
        Project::from_text(Path::new("cluster.yaml"), file.to_owned(), &Output::new(Format::Text));
    let (near, far) = tokio::io::duplex(1 << 20);
    let ((stdout, stdin), received) = (tokio::io::split(near), Received::default());
    tokio::spawn(serve(far, agent, received.clone()));
    let link = Link::new("cp1", stdin, stdout, async {});
    (Fleet::new(&project.expect("a valid file")).with_controller("cp1", link), received)
}

async fn serve(
    mut stream: DuplexStream,
    mut agent: impl FnMut(&Request) -> Answer,
    received: Received,
) -> std::io::Result<()> {
    let mut sent = Messages::new();
    loop {
        let mut header = [0; Header::SIZE];
        stream.read_exact(&mut header).await?;
        let Header { kind, id, length } = Header::decode(header)?;
        let mut payload = vec![0; length];
        stream.read_exact(&mut payload).await?;
        if kind == FrameKind::Heartbeat {
            stream.write_all(&frame(kind, id, &[])).await?;
            continue;
        }
        let request: Request = serde_json::from_slice(&Messages::new().read(&payload)?)?;
        held(&received).push(match &request {
            Request::Perform(perform) => perform.0.kind(),
            other => other.name(),
        });
        match agent(&request) {
            Answer::Reply(reply) => {
                stream
                    .write_all(&sent.frame(id, request.series(), serde_json::to_vec(&reply)?)?)
                    .await?
            }
            Answer::Hang => {}
            Answer::Disconnect => return Ok(()),
        }
    }
}
