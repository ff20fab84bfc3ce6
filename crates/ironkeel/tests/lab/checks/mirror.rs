//! The lab's artifacts, as a folder to alter or from an HTTP server.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use crate::harness::{BRIDGE, Lab, Run};

pub const KEY: &str = "  mirror: ";

/// Only while the file still names a folder.
pub fn folder(lab: &Lab) -> PathBuf {
    lab.line(KEY).trim_matches('"').into()
}

/// A tree of links to the mirror's files, in which the test may replace some.
pub fn copy(lab: &Lab) -> PathBuf {
    let copy = lab.scratch("mirror");
    Run::new("cp").arg("-rs").arg(folder(lab)).arg(&copy).ok();
    copy
}

/// Lists the checksums that `folder` holds in `artifacts.checksums`, as a mirror over plain HTTP
/// needs. Returns the list's path.
pub fn vouch_for(lab: &Lab, folder: &Path) -> PathBuf {
    let found = Run::new("find").in_dir(folder).words(". ! -type d -printf %P\\n").out();
    let mut list = String::new();
    for name in found.lines().filter(|name| name.to_lowercase().contains("sha256")) {
        let text = fs::read_to_string(folder.join(name)).expect("a list of checksums");
        let line = text.lines().find(|line| line.len() >= 64).expect("a checksum");
        let (digest, file) = line.split_at(64);
        let path = match file.trim() {
            "" => Path::new(name).with_extension(""),
            file => Path::new(name).with_file_name(file),
        };
        list += &format!("{digest}  {}\n", path.display());
    }
    let path = lab.scratch("checksums");
    fs::write(&path, list).expect("room for the list");
    lab.edit("\nartifacts:\n", &format!("\nartifacts:\n  checksums: {}\n", path.display()));
    path
}

/// The newest version of a GitHub project that the mirror has.
pub fn newest(lab: &Lab, project: &str) -> String {
    let releases = folder(lab).join(format!("github.com/{project}/releases/download"));
    let listed = Run::new("ls").arg("-v").arg(releases).out();
    assert!(listed.lines().count() > 1, "the mirror lacks sid's {project}: see docs/lab.md");
    listed.rsplit('v').next().expect("a version").to_owned()
}

/// Sets etcd, containerd, runc and the CNI plugins to the mirror's newest versions.
pub fn use_newest_versions(lab: &Lab) {
    for (key, project) in [
        ("etcd", "etcd-io/etcd"),
        ("containerd", "containerd/containerd"),
        ("runc", "opencontainers/runc"),
        ("cni", "containernetworking/plugins"),
    ] {
        let newest = newest(lab, project);
        eprintln!("{key} {newest}");
        lab.set_line(&format!("{key}: "), &format!("{{version: {newest}}}"));
    }
}

/// It serves until the test process ends.
#[derive(Clone)]
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    /// Answers wait while somebody holds this for writing.
    pub gate: Arc<RwLock<()>>,
    /// Each befalls one request for a path with that ending.
    pub mishaps: Arc<Mutex<Vec<(&'static str, Mishap)>>>,
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    None,
    /// Zeros of the right length.
    Altered,
    Status(u16),
    HangUp,
    HalfOfIt,
    /// Silence, until the client leaves.
    Stall,
    /// Ten bytes a second, until the client leaves.
    Trickle,
}

impl Server {
    pub fn start(root: PathBuf) -> Self {
        Self::serve(root, TcpListener::bind("127.0.0.1:0").expect("a port on loopback"))
    }

    /// On the lab's network, where the hosts reach it.
    pub fn beside_hosts(lab: &Lab, root: PathBuf) -> Self {
        Self::at(lab, BRIDGE, root)
    }

    /// At one of the addresses of the lab's network.
    pub fn at(lab: &Lab, address: &str, root: PathBuf) -> Self {
        let listener = lab.network().run(|| TcpListener::bind((address, 0)));
        Self::serve(root, listener.expect("a port on the lab's network"))
    }

    fn serve(root: PathBuf, listener: TcpListener) -> Self {
        let url = format!("http://{}", listener.local_addr().expect("its address"));
        let server =
            Self { url, requests: Arc::default(), gate: Arc::default(), mishaps: Arc::default() };
        let shared = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (server, root) = (shared.clone(), root.clone());
                std::thread::spawn(move || server.answer(stream, &root));
            }
        });
        server
    }

    /// The paths asked for since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().expect("a sound lock"))
    }

    pub fn was_asked(&self) -> bool {
        !self.requests.lock().expect("a sound lock").is_empty()
    }

    fn answer(&self, mut stream: TcpStream, root: &Path) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        let path = head.split(' ').nth(1).unwrap_or_default();
        self.requests.lock().expect("a sound lock").push(path.to_owned());
        drop(self.gate.read());
        let file = root.join(path.trim_start_matches('/'));
        let Ok(size) = fs::metadata(&file).map(|meta| meta.len()) else {
            return write!(stream, "HTTP/1.0 404 Not Found\r\n\r\n");
        };
        let mut mishaps = self.mishaps.lock().expect("a sound lock");
        let mishap = mishaps.extract_if(.., |(ending, _)| path.ends_with(*ending)).next();
        drop(mishaps);
        let sent = match mishap.map(|(_, mishap)| mishap) {
            Some(Mishap::Status(code)) => {
                return write!(stream, "HTTP/1.0 {code} No\r\nRetry-After: 1\r\n\r\n");
            }
            Some(Mishap::HangUp) => return Ok(()),
            Some(Mishap::Stall) => return stream.read(&mut [0]).map(drop),
            Some(Mishap::Trickle) => {
                write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: {size}\r\n\r\n")?;
                return (0..3000).try_for_each(|_| {
                    std::thread::sleep(std::time::Duration::from_millis(100));
                    stream.write_all(&[0])
                });
            }
            Some(Mishap::HalfOfIt) => size / 2,
            Some(Mishap::Altered) => {
                write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: {size}\r\n\r\n")?;
                return io::copy(&mut io::repeat(0).take(size), &mut stream).map(drop);
            }
            Some(Mishap::None) | None => size,
        };
        write!(stream, "HTTP/1.0 200 OK\r\nContent-Length: {size}\r\n\r\n")?;
        io::copy(&mut File::open(file)?.take(sent), &mut stream).map(drop)
    }
}
