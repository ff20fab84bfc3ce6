//! Clusters of the real kubeadm, taken over and given back.

mod afterwards;
mod refusals;
mod shapes;
mod witness;

use std::time::Duration;

use ironkeel_lab::kubeadm::Kubeadm;

use super::kills::{Dice, kill_in_step};
use crate::checks::changes::write_data;
use crate::harness::{
    Browser, Lab, PATIENCE, Ran, Served, VIP, checks, eventually, is_thorough, require,
};
use witness::{Before, files};

const LIMIT: Duration = Duration::from_secs(900);
const OLD: &str = "1.33.4";
const NEW: &str = "1.34.3";

/// A cluster of kubeadm's with a Secret and the application `web`. `change` comes before `kubeadm init`.
fn made_by_kubeadm(options: &str, change: impl FnOnce(&Lab, &mut Kubeadm)) -> Lab {
    let lab = Lab::hosts(&format!("--kubeadm {options}"));
    let mut kubeadm = Kubeadm::prepare(&lab.dir(), &[OLD]).expect("kubeadm's packages");
    change(&lab, &mut kubeadm);
    kubeadm.install().and_then(|()| kubeadm.await_pods()).expect("a cluster of kubeadm's");
    write_data(&lab);
    lab.start_web_on(lab.names("w").len().max(1));
    lab
}

/// Writes the file, and changes nothing on any host.
fn read(lab: &Lab) -> Ran {
    let before = files(lab);
    let adopted = lab.ironkeel("adopt cp1").ok();
    adopted.never_says("warning");
    witness::assert_same(&before, &files(lab));
    adopted
}

/// Does `work` under traffic. Only API requests whose error has the `excuse` may fail, unless there
/// is one controller: then the API is away while it restarts.
fn unnoticed(lab: &Lab, excuse: Option<&str>, work: impl FnOnce()) {
    let host = lab.names("w").pop().unwrap_or("cp1");
    let is_alone = lab.names("cp").len() == 1;
    let endpoint = if is_alone { lab.address("cp1") } else { VIP };
    let traffic =
        lab.traffic_through(host, format!("{endpoint}:6443").parse().expect("an address"));
    work();
    let tally = traffic.stop();
    eprintln!("{}", Vec::from_iter(tally.to_string().lines().take(2)).join("\n"));
    let has_excuse = |error: &String| excuse.is_some_and(|it| error.contains(it));
    let is_excused = is_alone || tally.failed.iter().flat_map(|it| &it.error).all(has_excuse);
    assert!(is_excused && tally.service_failed.is_empty() && tally.requests > 0, "{tally}");
}

fn take_over(lab: &Lab) {
    let before = Before::note(lab);
    lab.ironkeel("plan").ok().says("until the first upgrade or rotation").never_says("CERTIFICATE");
    unnoticed(lab, None, || eprintln!("adopted in {:.1?}", lab.apply().within(LIMIT).ok().took));
    before.assert_adopted(lab);
}

fn undo(lab: &Lab) {
    // Where kubeadm's API servers call every member, one that stops drops some of their calls.
    let excuse = lab.file().contains("roles: [etcd]").then_some("rpc error");
    unnoticed(lab, excuse, || {
        let undone = lab.ironkeel("adopt --undo --yes").within(LIMIT).run();
        // Only the kubelet knows why a static pod does not start.
        let log = || lab.exec("cp1", "journalctl --unit=kubelet --since=-3min").out();
        assert!(undone.code == Some(0), "{undone}\n{}", log());
    });
    witness::assert_kubeadms(lab);
}

#[test]
fn one_node() {
    let lab = made_by_kubeadm("--controllers 1 --workers 0 --spare 1", |_, _| ());
    checks!(
        lab,
        refusals::other_commands_name_the_installer,
        refusals::what_cannot_be_carried,
        the_page_reads_it_too,
        there_and_back,
        #[slow]
        take_over,
        #[slow]
        afterwards::the_life_cycle_works,
    );
}

fn the_page_reads_it_too(lab: &Lab) {
    let path = lab.dir().join("from-the-page.yaml");
    let (page, browser) = (Served::by(lab.ironkeel("ui -c").arg(&path)), Browser::start());
    browser.open(&page.url);
    browser.enter("SSH config file", "ssh_config");
    browser.await_text("#yaml", "ssh_config");
    browser.press("Adopt a kubeadm cluster");
    browser.enter("One of its control plane nodes", "spare1");
    browser.press("Read the cluster");
    browser.await_text("dialog .finding", "kubeadm runs nothing on spare1");
    assert!(!path.exists());
    browser.enter("One of its control plane nodes", "root@cp1");
    browser.press("Read the cluster");
    browser.await_text("dialog", "the CNI plugin");
    browser.audit("adopted");
    browser.press("Close");
    browser.await_text("#yaml", &format!("version: \"{OLD}\""));
    assert_eq!(std::fs::read_to_string(&path).ok(), Some(browser.text("#yaml")));
    lab.ironkeel("validate -c").arg(&path).ok();
}

fn there_and_back(lab: &Lab) {
    read(lab)
        .says("the CNI plugin")
        .says("Secrets, now in plain text")
        .says("the kubeconfigs in /etc/kubernetes, which is mounted by the Job default/audit");
    refusals::a_change_since_the_hosts_were_read(lab);
    let before = files(lab);
    refusals::a_file_that_says_otherwise(lab);
    take_over(lab);
    if !is_thorough() {
        return;
    }
    refusals::an_undo_with_nothing_to_go_back_to(lab);
    undo(lab);
    let is_account =
        |line: &String| ["passwd", "shadow", "/group"].iter().any(|it| line.contains(it));
    let [before, after] =
        [before, files(lab)].map(|all| all.into_iter().filter(|it| !is_account(it)).collect());
    witness::assert_same(&before, &after);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn three_controllers_and_two_workers() {
    let lab = made_by_kubeadm("--controllers 3 --workers 2 --spare 1", |_, _| ());
    read(&lab).says("the balancer or VIP at 198.51.100.10:6443");
    take_over(&lab);
    checks!(
        lab,
        an_upgrade_of_the_kubelets_package_changes_nothing,
        afterwards::the_life_cycle_works
    );
}

/// It puts its unit, its drop-in and its program back, and restarts the unit.
fn an_upgrade_of_the_kubelets_package_changes_nothing(lab: &Lab) {
    let script = "cd /usr/lib/systemd/system; touch kubelet.service kubelet.service.d/10-kubeadm.conf; \
        ln -sf /bin/false /usr/bin/kubelet; systemctl daemon-reload; systemctl restart kubelet";
    lab.sh("w1", script).ok();
    lab.await_health();
    lab.sh("w1", "readlink /proc/$(systemctl show -P MainPID kubelet)/exe")
        .ok()
        .says("/opt/ironkeel/");
    lab.ironkeel("plan --exit-code").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn killed_at_ten_points_and_undone() {
    let (lab, mut dice) = (&made_by_kubeadm("--controllers 3 --workers 1", |_, _| ()), Dice(4));
    read(lab);
    let before = Before::note(lab);
    let mut kill = |command: &str, sign: &str, steps: usize, milliseconds: usize| {
        let (point, delay) = (1 + dice.below(steps), dice.below(milliseconds));
        let step =
            kill_in_step(lab.ironkeel(command).words("--yes --output=json"), sign, point, delay);
        eprintln!("`{command}` killed {delay} ms into {step}");
    };
    for (sign, steps, milliseconds) in [
        ("adopt-host", 3, 100),
        ("", 12, 600),
        ("restart etcd", 1, 3000),
        ("restart kube-apiserver", 1, 1000),
        ("restart etcd", 1, 6000),
        ("restart kube-controller-manager", 2, 600),
        ("restart kubelet", 2, 400),
        ("restart kube-proxy", 2, 1500),
        ("advance-adoption", 1, 300),
        ("restart kube-apiserver", 1, 5000),
    ] {
        kill("apply", sign, steps, milliseconds);
    }
    lab.ironkeel("status").fails().says("the adoption is not finished");
    lab.apply().within(LIMIT).ok();
    before.assert_adopted(lab);
    for (sign, milliseconds) in
        [("restart", 5000), ("give kubelet", 400), ("give etcd", 6000), ("release-host", 400)]
    {
        kill("adopt --undo", sign, 2, milliseconds);
    }
    lab.ironkeel("adopt --undo --yes").within(LIMIT).ok();
    witness::assert_kubeadms(lab);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn with_changed_flags_an_audit_policy_and_aescbc() {
    let lab = made_by_kubeadm("--controllers 3 --workers 1 --spare 1", shapes::change_flags);
    shapes::change_the_running_cluster(&lab);
    read(&lab)
        .says("Secrets, now under aescbc")
        .says("the static pod /etc/kubernetes/manifests/vip.yaml");
    checks!(
        lab,
        an_etcd_that_cannot_start_leaves_the_api_running,
        a_unit_that_fails_gives_way_to_the_static_pod,
        take_over,
        shapes::the_changes_hold,
        afterwards::the_life_cycle_works,
        shapes::the_changes_hold,
    );
}

fn an_etcd_that_cannot_start_leaves_the_api_running(lab: &Lab) {
    let drop_in = "/etc/systemd/system/etcd.service.d/broken.conf";
    for host in lab.names("cp") {
        lab.write(host, drop_in, "[Service]\nExecStartPre=/bin/false\n");
    }
    let applied = lab.apply().within(LIMIT).run();
    lab.sh_on(&lab.names("cp"), &format!("rm {drop_in}; systemctl daemon-reload"));
    applied.says("cannot restart etcd on cp").says("rolled back").says("Stopped at a safe point");
    assert_static_pods_serve(lab);
}

fn assert_static_pods_serve(lab: &Lab) {
    for host in lab.names("cp") {
        lab.exec(host, "test -e /etc/kubernetes/manifests/kube-apiserver.yaml").ok();
        let server = format!("--server=https://{}:6443", lab.address(host));
        eventually("the static pod serves", PATIENCE, || {
            lab.kubectl("get secret keepsake").arg(&server).attempt()
        });
        let unit = lab.exec(host, "systemctl is-active kube-apiserver").run();
        require(unit.code != Some(0), &unit).expect("no unit beside the static pod");
    }
}

fn a_unit_that_fails_gives_way_to_the_static_pod(lab: &Lab) {
    let file = lab.file();
    lab.edit("NodeRestriction,LimitPodHardAntiAffinityTopology", "NoSuchPlugin");
    let applied = lab.apply().within(LIMIT).run();
    lab.set_file(&file);
    applied.says("kube-apiserver on cp").says("will not start").says("rolled back");
    assert_static_pods_serve(lab);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn with_etcd_as_units_and_on_a_host_of_its_own() {
    let lab =
        made_by_kubeadm("--controllers 2 --workers 1 --spare 2", shapes::etcd_as_kubespray_has_it);
    read(&lab).says("`--election-timeout` of etcd");
    assert!(
        lab.file().contains("name: spare2") && lab.file().contains("roles: [etcd]"),
        "{}",
        lab.file()
    );
    checks!(lab, take_over, undo, take_over, afterwards::the_life_cycle_works);
}

/// The API is of no use from `neglect` on, and the application must answer throughout.
fn mend(lab: &Lab, neglect: impl FnOnce(&Lab)) {
    let before = Before::note(lab);
    unnoticed(lab, Some(""), || {
        neglect(lab);
        lab.ironkeel("adopt cp1").ok().says("expired at");
        lab.ironkeel("plan").ok().says("There is no `adopt --undo`");
        let applied = lab.apply().within(LIMIT).ok();
        eprintln!("{}\nmended in {:.1?}", applied.stderr, applied.took);
        // What the controllers make of the Nodes' long silence shows only now.
        std::thread::sleep(Duration::from_secs(20));
    });
    before.assert_adopted(lab);
    lab.ironkeel("adopt --undo --yes").fails().says("expired at");
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn with_leaves_that_expired_while_it_ran() {
    let lab = &made_by_kubeadm("--controllers 3 --workers 1", |_, _| ());
    mend(lab, shapes::expire);
}

/// No kubelet starts, so neither etcd nor the API runs.
#[test]
#[ignore = "slow: scripts/test --all"]
fn with_leaves_that_expired_before_its_controllers_rebooted() {
    let lab = &made_by_kubeadm("--controllers 3 --workers 1 --spare 1", |_, _| ());
    mend(lab, |lab| {
        shapes::expire(lab);
        for state in ["off", "on"] {
            for host in lab.names("cp") {
                lab.control(&format!("power {host} {state}")).ok();
            }
        }
    });
    afterwards::the_life_cycle_works(lab);
}
