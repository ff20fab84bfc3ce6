//! A bundle is made beside a registry, a chart repository and a mirror, and used without them.

use super::{addons, put, registry, remove_section};
use crate::checks::mirror::{self, Server};
use crate::harness::{BRIDGE, Lab, Run, checks};

const IMAGE: &str = "198.51.100.1:5000/team/app:1";

#[test]
#[ignore = "slow: scripts/test --all"]
fn an_install_from_a_bundle_alone() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    checks!(lab, only_a_complete_one_is_written, a_damaged_one_is_refused, it_needs_nothing_else);
}

fn only_a_complete_one_is_written(lab: &Lab) {
    let _registry = registry::start(lab, BRIDGE);
    addons::write_chart(lab);
    put(lab, "repo/index.yaml", "entries: {web: [{version: 1.0.0, urls: [web.tgz]}]}");
    Run::new("tar").in_dir(lab.scratch("")).words("-czf repo/web.tgz web").ok();
    let repo = Server::start(lab.scratch("repo")).url;
    lab.add_section(&format!(
        "addons: [{{name: web, chart: web, repo: '{repo}', version: 1.0.0}}]"
    ));
    // The repository is on this machine's loopback, so its chart enters the cache from here.
    lab.ironkeel("plan").ok().says("web");
    let entry = registry::entry(lab, BRIDGE);
    lab.add_section(&format!(
        "registries: [{{{entry}}}]\nbundle: {{images: ['{IMAGE}', '{IMAGE}-missing']}}"
    ));

    let create = || lab.served("bundle create").arg(lab.scratch("site.tar"));
    create().exits(1).says("team/app:1-missing").says("No bundle was written.");
    assert!(!lab.scratch("site.tar").exists());
    lab.edit(&format!(", '{IMAGE}-missing'"), "");
    create().ok().never_says(registry::PASSWORD);

    remove_section(lab, "registries");
    for gone in ["repo", "web", "home/.cache"] {
        std::fs::remove_dir_all(lab.scratch(gone)).expect(gone);
    }
}

fn a_damaged_one_is_refused(lab: &Lab) {
    Run::new("sh")
        .in_dir(lab.scratch(""))
        .arg("-ec")
        .arg("head -c 90000000 site.tar >cut.tar")
        .ok();
    lab.set_line(mirror::KEY, "../cut.tar");
    lab.apply().exits(1).says("cut short");
    lab.exec("cp1", "test -e /etc/kubernetes/pki").fails();
}

fn it_needs_nothing_else(lab: &Lab) {
    lab.set_line(mirror::KEY, "../site.tar");
    // On the lab's network, nothing outside can be reached.
    lab.served("apply --yes").ok();
    lab.fetch_kubeconfig();
    assert_eq!(addons::word(lab), "default");
    registry::run_image(lab, "bundled", IMAGE, "Never");
    lab.ironkeel("verify").ok();
}
