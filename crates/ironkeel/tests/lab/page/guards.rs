//! The server as curl meets it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::harness::{IRONKEEL, Ran, Run, Served, text};

fn curl(url: &str) -> Run {
    Run::new("curl").bare_env().words("--silent --show-error --max-time 20").arg(url)
}

fn post(page: &Served, call: &str, body: &Value) -> Ran {
    curl(&page.api(call)).words("--data-binary @-").input(body.to_string()).ok()
}

#[test]
fn only_its_own_page_with_the_token_is_answered() {
    let dir = tempfile::tempdir().unwrap();
    let ui = || Run::new(IRONKEEL).bare_env().in_dir(&dir).arg("ui");
    let page = Served::by(ui());
    let (base, token) = page.url.split_once("/?token=").unwrap();
    let refused = |request: Run| {
        request.arg("--include").ok().says("403 Forbidden").never_says(token);
    };
    curl(&page.url)
        .arg("--include")
        .ok()
        .says("200 OK")
        .says("default-src 'none'")
        .never_says("unsafe-");
    for path in
        ["", "?token=", "main.js", "api/file", "/api/file", &format!("{}/api/file", &token[1..])]
    {
        refused(curl(&format!("{base}/{path}")));
    }
    refused(curl(&format!("{base}/api/run")).words("--data {}"));
    for header in ["Host: other.test", "Origin: http://other.test", "Origin: null"] {
        refused(curl(&page.url).arg("--header").arg(header));
        refused(curl(&page.api("stop")).words("--data {} --header").arg(header));
    }
    curl(&page.api("file")).arg("--header").arg(format!("Origin: {base}")).ok().says("apiVersion");
    post(&page, "run", &json!({"title": "", "action": "reset"})).says("unknown variant `reset`");
    ui().arg("--listen").arg(&base["http://".len()..]).exits(1).says("cannot listen on");
    ui().words("-c missing/cluster.yaml").exits(1).says("its directory does not exist");
}

#[test]
fn a_saved_file_keeps_its_link_its_mode_and_its_line_ends() {
    let dir = tempfile::tempdir().unwrap();
    let real = dir.path().join("real.yaml");
    fs::write(&real, super::wizard::FILE.replace('\n', "\r\n")).unwrap();
    fs::set_permissions(&real, PermissionsExt::from_mode(0o600)).unwrap();
    symlink("real.yaml", dir.path().join("cluster.yaml")).unwrap();
    let page = Served::by(Run::new(IRONKEEL).bare_env().in_dir(&dir).arg("ui"));
    let save = |old: &str, new: &str| {
        let mut version = curl(&page.api("file")).ok().json();
        version["text"] = json!(text(&version["text"]).replace(old, new));
        post(&page, "file", &version)
    };
    save("name: prod", "name: Not A Name").says("line 3");
    save("name: prod", "name: lab").says("base");
    let wanted = super::wizard::FILE.replace("name: prod", "name: lab").replace('\n', "\r\n");
    assert_eq!(fs::read_to_string(&real).unwrap(), wanted);
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (version, latin) =
        (curl(&page.api("file")).ok().json(), [wanted.as_bytes(), b"# caf\xe9\r\n"].concat());
    fs::write(&real, &latin).unwrap();
    post(&page, "file", &version).says("is not text in UTF-8");
    assert_eq!(fs::read(&real).unwrap(), latin);
}
