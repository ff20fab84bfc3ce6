//! Inline and secret values, and manifests by URL.

use crate::checks::openssl;
use crate::harness::{BRIDGE, Lab, PATIENCE, Run, eventually};
use crate::site::addons::{word, write_chart};
use crate::site::{put, remove_section};

pub fn values_come_inline_and_from_secrets(lab: &Lab) {
    write_chart(lab);
    let set =
        |rest: &str| lab.set_line("addons: ", &format!("[{{name: web, chart: ../web, {rest}}}]"));
    lab.add_section("addons: []");
    put(lab, "values.yaml", "word: file");
    set("values: [../values.yaml, {word: inline}]");
    lab.apply().ok();
    assert_eq!(word(lab), "inline");

    set("secretValues: {word: {env: WORD}}");
    lab.apply().exits(1).says("the variable WORD is not set");
    lab.apply().env("WORD", "lab-only-first").ok().never_says("lab-only");
    assert_eq!(word(lab), "lab-only-first");
    put(lab, "word", "lab-only-second\r\n");
    // Neither the new one nor the old one, which no file names any more.
    for (rest, expected) in [
        ("secretValues: {word: {file: ../word}}", "lab-only-second"),
        ("values: {word: open}", "open"),
    ] {
        set(rest);
        lab.ironkeel("plan").ok().says("Deployment/web").never_says("lab-only");
        lab.apply().arg("--verbose").ok().never_says("lab-only");
        assert_eq!(word(lab), expected);
    }
    Run::new("grep").words("-r lab-only").arg(lab.scratch("home/.local")).exits(1);
    remove_section(lab, "addons");
    lab.apply().arg("--prune").ok();
}

pub fn a_manifest_by_url_must_have_its_digest(lab: &Lab) {
    put(lab, "www/note.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: note}\n");
    openssl::make_server(lab, "files", BRIDGE);
    let server = lab.on_network(&format!(
        "openssl s_server -WWW -quiet -accept {BRIDGE}:8443 -cert ../files.crt -key ../files.key"
    ));
    let (_server, url) =
        (server.in_dir(lab.scratch("www")).spawn(), format!("https://{BRIDGE}:8443/note.yaml"));
    eventually("the server answers", PATIENCE, || lab.on_network("curl -fsk").arg(&url).attempt());
    let (digest, wrong) =
        (Run::new("sha256sum").arg(lab.scratch("www/note.yaml")).out(), "a".repeat(64));
    lab.add_section(&format!("addons: [{{name: note, url: '{url}', sha256: {wrong}}}]"));
    let apply = || lab.served("apply --yes").env("SSL_CERT_FILE", lab.scratch("files-ca.crt"));
    apply().exits(1).says("wrong checksum");
    lab.kubectl("get configmap note").fails();
    lab.edit(&wrong, &digest[..64]);
    apply().ok();
    lab.kubectl("get configmap note").ok();
    remove_section(lab, "addons");
    lab.apply().arg("--prune").ok();
}
