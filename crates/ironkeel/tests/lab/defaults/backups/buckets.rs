//! Uploads to S3: MinIO with Object Lock, and a stand-in that loses a byte.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::Value;

use super::{at_desk, await_backup, recipient, shell};
use crate::checks::changes::assert_whole;
use crate::harness::minio::{self, ACCESS, SECRET};
use crate::harness::{BRIDGE, Lab, PATIENCE, Run, eventually, items, require, text};

fn with_login(run: Run) -> Run {
    run.env("ACCESS", ACCESS).env("SECRET", SECRET)
}

fn schedule(lab: &Lab, port: u16) {
    if !lab.file().contains("\nbackup: ") {
        lab.add_section("backup: {}");
    }
    let s3 = format!(
        "{{endpoint: 'http://{BRIDGE}:{port}', bucket: backups, accessKey: {{env: ACCESS}}, secretKey: {{env: SECRET}}}}"
    );
    lab.set_line("backup: ", &format!("{{recipients: [{}], keep: 1, s3: {s3}}}", recipient(lab)));
    with_login(lab.apply()).ok();
}

/// Answers one request, and says its method and the name in its path.
fn answer(mut stream: TcpStream, objects: &mut Vec<(String, u64)>) -> (String, String) {
    let mut reader = BufReader::new(&stream);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let words = Vec::from_iter(head[0].split([' ', '?']));
    let (method, name) = (words[0].to_owned(), words[1].replace("/backups/", ""));
    // Amazon's S3 demands it under Object Lock. MinIO may not, and checks its value if it is there.
    let has_md5 = head.iter().any(|line| line.starts_with("content-md5: "));
    assert!(method != "PUT" || has_md5, "an upload without Content-MD5");
    if let Some(length) = head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
        let mut body = reader.take(length.parse().expect("a number"));
        let bytes = std::io::copy(&mut body, &mut std::io::sink()).expect("a body");
        objects.extend((method == "PUT").then(|| (name.clone(), bytes - 1)));
    }
    let entry = |(name, bytes): &(String, u64)| {
        format!(
            "<Contents><Key>{name}</Key><Size>{bytes}</Size><ETag>x</ETag><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
        )
    };
    let entries: String = objects.iter().map(entry).collect();
    let body = format!(
        "<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\"><MaxKeys>1000</MaxKeys>{entries}</ListBucketResult>"
    );
    write!(
        stream,
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .expect("a reader");
    (method, name)
}

pub fn a_short_upload_pushes_no_backup_out(lab: &Lab) {
    let id =
        lab.sh("cp1", "grep -m1 -o '[0-9a-f]\\{16\\}' /var/lib/ironkeel/membership.json").out();
    let old = format!("lab_{id}_2020-01-01T00-00-00Z_cp1.tar.age");
    let mut objects = vec![(old.clone(), 1000)];
    let listener = lab.network().run(|| TcpListener::bind((BRIDGE, 9001))).expect("a port");
    listener.set_nonblocking(true).expect("a socket");
    schedule(lab, 9001);
    let deleted = eventually("a backup is deleted", PATIENCE, || {
        let (stream, _) = listener.accept().map_err(|error| error.to_string())?;
        let (method, name) = answer(stream, &mut objects);
        require(method == "DELETE", method).map(|()| name)
    });
    assert_ne!(deleted, old, "the good backup was deleted");
    eventually("`status` warns", PATIENCE, || {
        let status = lab.ironkeel("status").run();
        require(status.mentions("the new backup has") && status.mentions("are stored"), status)
    });
}

pub fn a_locked_bucket_takes_backups_that_outlive_the_controllers(lab: &Lab) {
    let _minio = minio::start(lab, "-H x-amz-bucket-object-lock-enabled:true");
    let rule = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention><Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";
    let md5 = shell(lab, "openssl md5 -binary | base64").input(rule).out();
    minio::request(lab, "?object-lock=")
        .words(&format!("-X PUT -H Content-MD5:{md5} -d {rule}"))
        .ok();

    schedule(lab, 9000);
    eventually("an upload is accepted", PATIENCE, || {
        let status = lab.ironkeel("status -o json").ok();
        status.never_says("400 Bad Request");
        require(status.json()["backup"]["lastGood"].as_i64() > Some(1_600_000_000), status)
    });
    let stored = await_backup(lab, "scheduled", &Value::Null);
    let name = text(&stored["name"]);
    at_desk(lab, "backup fetch").arg(name).ok();
    shell(lab, "age -d -i stock.key \"$0\" | tar -t; rm \"$0\"").arg(name).ok().says("etcd.db");

    lab.control("wipe cp1").ok();
    let refused = lab.ironkeel("restore --from-node cp1").exits(1);
    refused.says("ironkeel backup list").never_says("name a member");
    let served = |words: &str| with_login(lab.served(words)).in_dir(lab.scratch(""));
    assert_eq!(
        items(&served("backup list -o json").ok().json()["backups"]),
        std::slice::from_ref(&stored)
    );
    served("restore --yes -i stock.key").arg(name).ok();
    assert_whole(lab, &["cp1"]);
}
