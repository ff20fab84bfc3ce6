//! MinIO on the lab's bridge, with one bucket, and curl as its client.

use super::{BRIDGE, Lab, PATIENCE, Run, Running, eventually};

pub const ACCESS: &str = "backup-user";
pub const SECRET: &str = "lab-only/secret+key";

/// Starts the server and makes the bucket `backups`, with `curl_options` on that request.
pub fn start(lab: &Lab, curl_options: &str) -> Running {
    let mut server = lab
        .on_network(&format!("minio server --address {BRIDGE}:9000"))
        .arg(lab.scratch("minio"))
        .env("MINIO_ROOT_USER", ACCESS)
        .env("MINIO_ROOT_PASSWORD", SECRET)
        .env("MINIO_UPDATE", "off")
        .env("MINIO_BROWSER", "off")
        .spawn();
    eventually("the bucket is made", PATIENCE, || {
        assert!(server.is_running(), "minio has ended:\n{}", server.printed());
        request(lab, "").words("-X PUT").words(curl_options).attempt()
    });
    server
}

/// A signed request for `path` below the bucket.
pub fn request(lab: &Lab, path: &str) -> Run {
    lab.on_network("curl -fsS --max-time 60 --config - --aws-sigv4 aws:amz:us-east-1:s3")
        .words("-H x-amz-content-sha256:UNSIGNED-PAYLOAD")
        .arg(format!("http://{BRIDGE}:9000/backups{path}"))
        .input(format!("user = \"{ACCESS}:{SECRET}\"\n"))
}
