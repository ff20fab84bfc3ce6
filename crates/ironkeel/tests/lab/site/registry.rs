//! A private `docker-registry`, filled by curl.

use serde_json::json;

use super::put;
use crate::checks::openssl::make_server;
use crate::harness::{Lab, PATIENCE, Pod, Run, Running, eventually, text};

pub const PASSWORD: &str = "lab-only-pull";
/// The password's bcrypt hash.
const USERS: &str = "puller:$2b$04$abcdefghijklmnopqrstuuaomZxNF20cCnH.StG0mHvyTGLmCJ1Ku\n";

/// It holds the lab's busybox as `team/app:1`. Its CA is `registry-ca.crt`.
pub fn start(lab: &Lab, address: &str) -> Running {
    make_server(lab, "registry", address);
    put(lab, "users", USERS);
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": lab.scratch("stored")}},
        "auth": {"htpasswd": {"realm": "site", "path": lab.scratch("users")}},
        "http": {"addr": format!("{address}:5000"), "tls": {"certificate": lab.scratch("registry.crt"), "key": lab.scratch("registry.key")}},
    });
    put(lab, "registry.yaml", &config.to_string());
    let server = lab.on_network("docker-registry serve").arg(lab.scratch("registry.yaml")).spawn();
    let curl = |words: &str| {
        let run = lab.on_network("curl -fsS --max-time 60 --cacert registry-ca.crt --config -");
        run.words(words).in_dir(lab.scratch("")).input(format!("user = \"puller:{PASSWORD}\"\n"))
    };
    let root = format!("https://{address}:5000/v2/");
    eventually("the registry answers", PATIENCE, || curl(&root).attempt());

    let archive = lab.line("  images: ");
    Run::new("tar").in_dir(lab.scratch("")).arg("-xf").arg(archive.trim_matches(['[', ']'])).ok();
    for hex in Run::new("ls").arg(lab.scratch("blobs/sha256")).out().lines() {
        let place =
            curl(&format!("-X POST -w %header{{location}} {root}team/app/blobs/uploads/")).out();
        curl(&format!("-T blobs/sha256/{hex} {place}&digest=sha256:{hex}")).ok();
    }
    let index = Run::new("cat").arg(lab.scratch("index.json")).ok().json();
    let entry = &index["manifests"][0];
    let (file, kind) = (text(&entry["digest"]).replace(':', "/"), text(&entry["mediaType"]));
    curl(&format!("-T blobs/{file} -H Content-Type:{kind} {root}team/app/manifests/1")).ok();
    server
}

/// An entry of `registries`, whose password is in the scratch file `pull`.
pub fn entry(lab: &Lab, address: &str) -> String {
    put(lab, "pull", PASSWORD);
    format!(
        "host: '{address}:5000', ca: ../registry-ca.crt, username: puller, password: {{file: ../pull}}"
    )
}

pub fn run_image<'a>(lab: &'a Lab, name: &str, image: &str, policy: &str) -> Pod<'a> {
    let mut pod = Pod::manifest(name, None);
    pod["spec"]["containers"][0]["image"] = image.into();
    pod["spec"]["containers"][0]["imagePullPolicy"] = policy.into();
    lab.create(&pod);
    lab.await_pod(name)
}
