//! The rules of `alerts`, in the real Prometheus.

use std::collections::BTreeSet;

use super::put;
use crate::harness::{BRIDGE, Lab, PATIENCE, eventually, items, require, text};

pub fn prometheus_fires_for_a_kubelet_and_a_backup(lab: &Lab) {
    let file = lab.file();
    let key = lab.ironkeel("backup keygen -o json").in_dir(lab.dir()).ok().json();
    lab.add_section(&format!(
        "firewall: {{allow: [{BRIDGE}]}}\nbackup: {{every: 1m, folder: /srv/backups, recipients: [{}]}}",
        text(&key["recipient"])
    ));
    lab.apply().ok();
    let age = "ironkeel_backup_age_seconds{place=\"/srv/backups/\"}";
    eventually("a backup is stored", PATIENCE, || {
        require(!super::history::runs(lab, "scheduled backup").is_empty(), "")
    });
    eventually("its age is served", PATIENCE, || require(lab.metric("cp1", age) < 120.0, ""));

    put(lab, "rules.yaml", &lab.ironkeel("alerts").out());
    let scraping = lab.ironkeel("alerts --scrape-config").out();
    put(
        lab,
        "prometheus.yaml",
        &format!("global: {{evaluation_interval: 5s}}\nrule_files: [rules.yaml]\n{scraping}\n"),
    );
    let server = lab
        .on_network("prometheus --config.file=prometheus.yaml --web.listen-address=127.0.0.1:9090")
        .arg(format!("--storage.tsdb.path={}", lab.scratch("prometheus").display()))
        .in_dir(lab.dir())
        .spawn();
    let ask = |path: &str| {
        let page = lab
            .on_network("curl -fsS")
            .arg(format!("http://127.0.0.1:9090/api/v1/{path}"))
            .attempt();
        page.map(|it| serde_json::from_str::<serde_json::Value>(&it).expect("JSON")["data"].take())
            .map_err(|it| it + &server.printed())
    };
    eventually("every rule has been evaluated on both nodes' metrics", PATIENCE, || {
        let (rules, up) = (ask("rules")?, ask("query?query=sum(up)")?);
        let is_sound = rules["groups"][0]["rules"]
            .as_array()
            .is_some_and(|all| all.iter().all(|it| it["health"] == "ok"));
        require(is_sound && up["result"][0]["value"][1] == "2", format!("{rules} {up}"))
    });
    let alerts = |state: &str| {
        let all = ask("alerts")?;
        let chosen = items(&all["alerts"]).iter().filter(|it| it["state"] == state);
        Ok::<_, String>(BTreeSet::from_iter(
            chosen.map(|it| text(&it["annotations"]["summary"]).to_owned()),
        ))
    };
    assert_eq!(alerts("firing"), Ok(BTreeSet::new()));

    lab.exec("w1", "systemctl stop kubelet").ok();
    lab.sh("cp1", "mount --bind -o ro /srv/backups /srv/backups").ok();
    let expected =
        ["kubelet on w1 fails its health check", "lab has missed a backup to /srv/backups/"];
    eventually("both fire, and no other", 2 * PATIENCE, || {
        let firing = alerts("firing")?;
        require(firing.iter().eq(expected), format!("{firing:?}"))
    });
    drop(server);
    lab.exec("cp1", "umount /srv/backups").ok();
    lab.set_file(&file);
    lab.apply().ok();
}
