//! The few calls of containerd's gRPC API that are made often. A run of `ctr` costs many times as much.
//!
//! Each message has only the fields in use, with their numbers from containerd's `api/services`.

mod containers;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use ironkeel_core::model::layout;
use ironkeel_wire::https::TimedOut;
use prost::Message;
use tokio::net::UnixStream;

/// The namespace of the kubelet's images and containers.
pub const NAMESPACE: &str = "k8s.io";
/// Before each message: whether it is compressed, and its length.
const PREFIX_BYTES: usize = 5;

/// One of containerd's names for an image.
#[derive(Clone, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: BTreeMap<String, String>,
    #[prost(message, required, tag = "3")]
    pub target: Descriptor,
}

#[derive(Clone, PartialEq, Message)]
pub struct Descriptor {
    #[prost(string, tag = "2")]
    pub digest: String,
}

#[derive(Message)]
pub struct Plugin {
    /// Why it could not be loaded.
    #[prost(message, optional, tag = "7")]
    pub init_err: Option<Status>,
}

#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "2")]
    pub message: String,
}

/// The filters of a listing, the paths of a field mask, or the name of the one thing that a call is about.
#[derive(Message)]
struct Texts {
    #[prost(string, repeated, tag = "1")]
    texts: Vec<String>,
}

impl Texts {
    fn of(text: &str) -> Self {
        Self { texts: vec![text.to_owned()] }
    }
}

#[derive(Message)]
#[prost(skip_debug)]
struct List<T: Message + Default> {
    #[prost(message, repeated, tag = "1")]
    items: Vec<T>,
}

#[derive(Message)]
struct UpdateImage {
    #[prost(message, required, tag = "1")]
    image: Image,
    #[prost(message, required, tag = "2")]
    mask: Texts,
}

#[derive(Debug)]
pub struct NotFound;

impl std::fmt::Display for NotFound {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not found")
    }
}

/// What is gone already need not be removed.
fn unless_gone(removed: Result<()>) -> Result<()> {
    removed.or_else(|error| if error.is::<NotFound>() { Ok(()) } else { Err(error) })
}

pub struct Containerd {
    sender: SendRequest<Full<Bytes>>,
    /// For each call.
    timeout: Duration,
}

impl Containerd {
    pub async fn connect(seconds: u64) -> Result<Self> {
        let socket = layout::CONTAINERD_SOCKET;
        let stream = UnixStream::connect(socket).await;
        let stream = stream.with_context(|| format!("cannot connect to {socket}"))?;
        let (sender, connection) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, timeout: Duration::from_secs(seconds) })
    }

    async fn call<R: Message + Default>(&self, method: &str, request: impl Message) -> Result<R> {
        let length = u32::try_from(request.encoded_len())?.to_be_bytes();
        let body = [&[0], &length[..], &request.encode_to_vec()].concat();
        let request = http::Request::post(format!("http://localhost/containerd.services.{method}"))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("containerd-namespace", NAMESPACE)
            .body(Full::from(body))?;
        let exchange = async {
            let (head, body) = self.sender.clone().send_request(request).await?.into_parts();
            let body = body.collect().await?;
            // A refusal may be headers alone.
            check(body.trailers().unwrap_or(&head.headers))?;
            let bytes = body.to_bytes();
            anyhow::Ok(R::decode(bytes.get(PREFIX_BYTES..).context("the answer is cut short")?)?)
        };
        let (name, seconds) = (method.rsplit('.').next().unwrap_or(method), self.timeout.as_secs());
        match tokio::time::timeout(self.timeout, exchange).await {
            Ok(answer) => answer.with_context(|| format!("containerd's {name} failed")),
            Err(_) => Err(TimedOut(format!("containerd did not answer in {seconds} s")).into()),
        }
    }

    async fn list<T: Message + Default>(&self, method: &str, filters: Texts) -> Result<Vec<T>> {
        Ok(self.call::<List<T>>(method, filters).await?.items)
    }

    pub async fn images(&self) -> Result<Vec<Image>> {
        self.list("images.v1.Images/List", Texts::default()).await
    }

    /// Sets these labels and leaves the others. One with an empty value is taken away.
    pub async fn label(&self, image: &str, labels: &[(&str, &str)]) -> Result<()> {
        let mask = Texts { texts: labels.iter().map(|(key, _)| format!("labels.{key}")).collect() };
        let labels = labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
        let image = Image { name: image.to_owned(), labels, ..Image::default() };
        self.call("images.v1.Images/Update", UpdateImage { image, mask }).await
    }

    pub async fn remove_image(&self, name: &str) -> Result<()> {
        unless_gone(self.call("images.v1.Images/Delete", Texts::of(name)).await)
    }

    pub async fn plugins(&self, filter: &str) -> Result<Vec<Plugin>> {
        self.list("introspection.v1.Introspection/Plugins", Texts::of(filter)).await
    }
}

/// Reads the status of a call from its last headers.
fn check(headers: &http::HeaderMap) -> Result<()> {
    let header = |name: &str| headers.get(name).map(http::HeaderValue::as_bytes);
    let status = header("grpc-status").context("the answer has no status")?;
    let message = percent_encoding::percent_decode(header("grpc-message").unwrap_or_default());
    let failure = anyhow::anyhow!("{}", message.decode_utf8_lossy());
    ensure!(status != b"5", failure.context(NotFound));
    ensure!(status == b"0", failure);
    Ok(())
}

#[test]
fn only_a_status_of_zero_is_a_success_and_only_what_is_not_found_is_gone() {
    let answer = |status: &'static str| {
        let pairs = [("grpc-status", status), ("grpc-message", "disk 100%25 full")];
        check(&pairs.iter().map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap())).collect())
    };
    assert!(answer("0").is_ok() && answer("5").is_err());
    assert!(unless_gone(answer("5").context("a call failed")).is_ok());
    assert_eq!(unless_gone(answer("2")).unwrap_err().to_string(), "disk 100% full");
    assert!(check(&http::HeaderMap::new()).is_err());
}
