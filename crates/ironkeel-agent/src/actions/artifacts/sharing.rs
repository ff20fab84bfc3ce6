//! Hands artifacts from node to node, for as long as one operator is connected.
//!
//! The server's CA and a token travel over SSH, so each end knows the other. The digests come from
//! the operator too, so no node has to trust what another sends. A node that has no agent yet asks
//! for one in plain text, and checks it against the operator's digest before it runs it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::artifact::Artifact;
use ironkeel_wire::parcel::{self, Manifest};
use ironkeel_wire::protocol::{ArtifactServer, SILENCE};
use ironkeel_wire::system::CHUNK;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::os::disk;

/// More than the operator ever sends to one node.
const THREADS: usize = 4;
/// Leaves room for one lost SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_LINE: u64 = 65_536;
const TLS_HANDSHAKE: u8 = 0x16;

/// One line of JSON. So is the [`Answer`], and the files' bytes follow that.
#[derive(Serialize, Deserialize)]
struct Ask {
    token: Secret,
    folder: String,
    names: Vec<String>,
}

/// The size of each file, or why they are not sent.
type Answer = Result<Vec<u64>, String>;

/// The port is open until this is dropped.
pub struct Offer {
    pub server: ArtifactServer,
    listener: TcpListener,
}

impl Drop for Offer {
    fn drop(&mut self) {
        // It ends the threads that wait for a caller.
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

/// Serves the node's complete artifacts.
pub fn offer(address: SocketAddr) -> Result<Offer> {
    serve(address, |folder| Ok(super::installed()?.contains(folder)))
}

pub fn fetch(artifact: &Artifact, manifest: &Manifest, from: &ArtifactServer) -> Result<()> {
    super::install(artifact, |partial| copy(from, artifact.dir(), manifest, partial))
}

fn serve(address: SocketAddr, is_shared: fn(&str) -> Result<bool>) -> Result<Offer> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let (ca, own) = ironkeel_pki::one_off_server(address.ip(), ironkeel_wire::system::now())?;
    let pem = own.expose().as_bytes();
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(pem)?],
            PrivateKeyDer::from_pem_slice(pem)?,
        )?;
    let (config, token) = (Arc::new(config), Secret::new(ironkeel_pki::new_token()?));
    for _ in 0..THREADS {
        let (listener, config, token) = (listener.try_clone()?, config.clone(), token.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                // The node that fetches reports what went wrong.
                let _ = answer(socket, config.clone(), &token, is_shared);
            }
        });
    }
    Ok(Offer { server: ArtifactServer { address: listener.local_addr()?, ca, token }, listener })
}

fn answer(
    socket: TcpStream,
    config: Arc<ServerConfig>,
    token: &Secret,
    is_shared: fn(&str) -> Result<bool>,
) -> Result<()> {
    let mut wire = Wire::new(socket)?;
    if wire.0.fill_buf()?.first() != Some(&TLS_HANDSHAKE) {
        ensure!(line(&mut wire.0)? == "agent\n");
        return Ok(io::copy(&mut File::open("/proc/self/exe")?, wire.0.get_mut()).map(drop)?);
    }
    let mut stream = StreamOwned::new(ServerConnection::new(config)?, wire);
    let ask: Ask = serde_json::from_str(&line(&mut stream)?)?;
    let chosen = || -> Result<Vec<(File, u64)>> {
        let [given, own] = [&ask.token, token].map(|it| it.expose().as_bytes());
        ensure!(verify_slices_are_equal(given, own).is_ok(), "wrong token");
        ensure!(is_shared(&ask.folder)?, "it does not have {}", ask.folder);
        let held = disk::children(&ask.folder)?;
        let find = |name: &String| {
            let path = held.iter().find(|path| path.file_name() == Some(name.as_ref()));
            let file = File::open(path.with_context(|| format!("it has no file {name:?}"))?)?;
            Ok(file.metadata().map(|it| (file, it.len()))?)
        };
        ask.names.iter().map(find).collect()
    };
    let chosen = chosen();
    let mut out = BufWriter::with_capacity(CHUNK, stream);
    let sizes = chosen.as_ref().map(|all| all.iter().map(|(_, size)| *size).collect());
    let answer: Answer = sizes.map_err(ToString::to_string);
    writeln!(out, "{}", serde_json::to_string(&answer)?)?;
    for (mut file, _) in chosen.unwrap_or_default() {
        io::copy(&mut file, &mut out)?;
    }
    Ok(out.flush()?)
}

fn copy(from: &ArtifactServer, folder: String, manifest: &Manifest, into: &Path) -> Result<()> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(from.ca.as_bytes())?)?;
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let socket = TcpStream::connect_timeout(&from.address, CONNECT_TIMEOUT)
        .with_context(|| format!("cannot connect to {}", from.address))?;
    let connection = ClientConnection::new(config.into(), from.address.ip().into())?;
    let mut stream = StreamOwned::new(connection, Wire::new(socket)?);
    let names = manifest.iter().map(|it| it.name.clone()).collect();
    let ask = Ask { token: from.token.clone(), folder, names };
    writeln!(stream, "{}", serde_json::to_string(&ask)?)?;
    stream.flush()?;
    let answer: Answer = serde_json::from_str(&line(&mut stream)?)?;
    let (sizes, mut manifest) =
        (answer.map_err(|why| anyhow!("it refuses: {why}"))?, manifest.clone());
    manifest.iter_mut().zip(sizes).for_each(|(entry, size)| entry.size = entry.size.min(size));
    parcel::take(stream, &manifest, |name, content| super::save(content, &into.join(name)))
}

fn line(stream: impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    stream.take(LONGEST_LINE).read_line(&mut line).map(|_| line)
}

/// A socket with deadlines, which reads ahead since TLS asks for 4 kB at a time.
struct Wire(BufReader<TcpStream>);

impl Wire {
    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(SILENCE))?;
        socket.set_write_timeout(Some(SILENCE))?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(CHUNK, socket)))
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn only_the_right_files_pass_and_only_between_the_right_ends() {
    let (root, into) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let content = "x".repeat(3 * CHUNK + 1);
    for folder in ["shared", "private"] {
        std::fs::create_dir(root.path().join(folder)).unwrap();
        std::fs::write(root.path().join(folder).join("file"), &content).unwrap();
    }
    let listen = || serve(([127, 0, 0, 1], 0).into(), |it| Ok(it.ends_with("shared"))).unwrap();
    let (open, sound) = ([listen(), listen()], ironkeel_core::base::digest::of(&content));
    let [offer, other] = open.each_ref().map(|it| it.server.clone());
    let get = |from: &ArtifactServer, folder: &str, name: &str, digest: &str| {
        let manifest =
            vec![parcel::Entry { name: name.into(), size: 1 << 30, digest: digest.into() }];
        copy(from, root.path().join(folder).display().to_string(), &manifest, into.path())
    };
    get(&offer, "shared", "file", &sound).unwrap();
    assert!(std::fs::read_to_string(into.path().join("file")).unwrap() == content);
    for (outcome, reason) in [
        (get(&offer, "shared", "file", "0"), "wrong checksum"),
        (get(&offer, "private", "file", &sound), "does not have"),
        (get(&offer, "shared", "../private/file", &sound), "has no file"),
        (
            get(&ArtifactServer { token: other.token, ..offer.clone() }, "shared", "file", &sound),
            "token",
        ),
        (get(&ArtifactServer { ca: other.ca, ..offer }, "shared", "file", &sound), "certificate"),
    ] {
        let error = format!("{:#}", outcome.unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
    drop(open);
    assert!(TcpStream::connect(other.address).is_err());
}
