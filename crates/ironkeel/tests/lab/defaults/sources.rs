//! Downloads that do not exist, or that nothing vouches for, are found before any change.

use std::fs;

use crate::checks::mirror::{self, Mishap, Server};
use crate::harness::{Lab, checks, is_thorough};

#[test]
fn a_plan_needs_every_download() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    checks!(
        lab,
        a_version_that_does_not_exist,
        a_mirror_that_does_not_exist,
        a_download_is_tried_again
    );
}

#[test]
fn plain_http_cannot_swap_a_file_and_its_checksum() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    // To the pins, the lab's builds with their own checksums are just such a swap.
    let (folder, server) = (mirror::folder(&lab), Server::start(mirror::folder(&lab)));
    lab.set_line(mirror::KEY, &server.url);
    lab.ironkeel("plan").exits(1).says("etcd-v").says("trusted over plain HTTP");

    let list = mirror::vouch_for(&lab, &folder);
    let all = fs::read_to_string(&list).unwrap();
    let others = all.split_inclusive('\n').filter(|line| !line.ends_with("/kube-proxy\n"));
    fs::write(&list, String::from_iter(others)).unwrap();
    lab.apply().exits(1).says("wrong checksum").says("Ironkeel's list of upstream's builds");
    assert_eq!(lab.exec("cp1", "find /opt/ironkeel -type f -name kube-proxy").out(), "");
}

/// With the file as `edit` leaves it, both commands refuse, and nothing is installed.
fn assert_refused(lab: &Lab, edit: impl FnOnce(), sign: &str) {
    let good = lab.file();
    edit();
    lab.ironkeel("plan").exits(1).says("cannot get ").says(sign);
    lab.apply().exits(1).says(sign).says("Nothing was changed.");
    lab.exec("cp1", "ls /var/lib").ok().never_says("ironkeel");
    lab.set_file(&good);
}

fn a_version_that_does_not_exist(lab: &Lab) {
    assert_refused(lab, || lab.set_line("  version: ", "1.34.99"), "kubelet 1.34.99");
}

fn a_mirror_that_does_not_exist(lab: &Lab) {
    assert_refused(lab, || lab.set_line(mirror::KEY, "no-such-folder"), "no-such-folder");
    let server = Server::start(lab.scratch("home"));
    mirror::vouch_for(lab, &mirror::folder(lab));
    assert_refused(lab, || lab.set_line(mirror::KEY, &server.url), "404 Not Found");
    lab.ironkeel("plan").ok();
}

fn a_download_is_tried_again(lab: &Lab) {
    let server = Server::start(mirror::folder(lab));
    lab.set_line(mirror::KEY, &server.url);
    let mut mishaps = vec![
        ("/kubelet", Mishap::Status(429)),
        ("/kubelet", Mishap::HalfOfIt),
        ("/kube-proxy", Mishap::HangUp),
        ("/kube-proxy", Mishap::Status(503)),
    ];
    mishaps.extend(is_thorough().then_some(("/kubectl", Mishap::Stall)));
    *server.mishaps.lock().expect("a sound lock") = mishaps;
    lab.ironkeel("bundle create").arg(lab.scratch("bundle.tar")).ok();
    assert!(server.mishaps.lock().expect("a sound lock").is_empty());
}
