//! `kill -9` of `apply` at seeded points. The next `apply` must finish the job.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::checks::changes::{assert_whole, write_data};
use crate::checks::{mirror, service_addresses};
use crate::harness::{Lab, Run, checks, is_thorough, items};

const THREE: [&str; 3] = ["cp1", "cp2", "cp3"];
const LIMIT: Duration = Duration::from_secs(600);

/// A linear congruential generator, so that a seed always names the same points.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// Kills `apply` shortly after it begins one of its planned steps, then lets another run to the end.
fn kill_and_resume(lab: &Lab, dice: &mut Dice, what: &str) {
    let options = "--prune --allow-containerd-skip --output=json";
    let planned = lab.ironkeel("plan").words(options).ok().json();
    let steps = items(&planned["steps"]).iter().filter(|step| step["kind"] != "deliver").count();
    let (point, delay) = (1 + dice.below(steps - 1), dice.below(300));
    let step = kill_in_step(lab.apply().words(options), "", point, delay);
    eprintln!("{what}: killed {delay} ms into step {point} of {steps}: {step}");
    lab.apply().words(options).within(LIMIT).ok();
}

/// Kills a command `delay` milliseconds after it begins the step of that number, among those that
/// have `sign` in their event. Gives that event.
pub fn kill_in_step(command: Run, sign: &str, point: usize, delay: usize) -> String {
    let mut apply = command.within(LIMIT).spawn();
    let step = loop {
        let printed = apply.printed();
        let mut begun = printed
            .lines()
            .filter(|line| line.contains("\"step-started\"") && !line.contains("\"deliver\""))
            .filter(|line| line.contains(sign));
        if let Some(step) = begun.nth(point - 1) {
            break step.to_owned();
        }
        assert!(
            apply.is_running() && !apply.is_overdue(),
            "it never began step {point}\n{printed}"
        );
        std::thread::sleep(Duration::from_millis(20));
    };
    std::thread::sleep(Duration::from_millis(delay as u64));
    kill(Pid::from_raw(apply.id().cast_signed()), Signal::SIGKILL).expect("a running apply");
    assert!(apply.finish().code.is_none(), "it ended before it was killed");
    step
}

fn shrink_file(lab: &Lab, kept: &str) {
    THREE.iter().filter(|host| **host != kept).for_each(|host| lab.remove_node(host));
}

fn grow(lab: &Lab, dice: &mut Dice) {
    THREE.iter().for_each(|host| lab.set_node(host, "roles: [controller, worker]"));
    kill_and_resume(lab, dice, "growth");
    assert_whole(lab, &THREE);
}

fn install(lab: &Lab, dice: &mut Dice, members: &[&str]) {
    kill_and_resume(lab, dice, "install");
    lab.fetch_kubeconfig();
    write_data(lab);
    assert_whole(lab, members);
}

fn upgrade(lab: &Lab, dice: &mut Dice, start: &str, value: &str) {
    lab.set_line(start, value);
    kill_and_resume(lab, dice, &format!("upgrade to {start}{value}"));
    assert_whole(lab, &THREE);
}

fn upgrade_etcd(lab: &Lab, dice: &mut Dice) {
    upgrade(lab, dice, "etcd: ", &format!("{{version: {}}}", mirror::newest(lab, "etcd-io/etcd")));
}

#[test]
fn during_install_growth_and_upgrade() {
    let (lab, dice) = (&Lab::hosts("--controllers 3 --workers 0"), &mut Dice(1));
    shrink_file(lab, "cp1");
    install(lab, dice, &["cp1"]);
    checks!(
        lab,
        service_addresses::one_that_leaked_is_taken_back,
        service_addresses::another_services_is_named_and_left,
    );
    grow(lab, dice);
    if is_thorough() {
        upgrade_etcd(lab, dice);
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn during_eight_installs() {
    let (lab, dice) = (&Lab::hosts("--controllers 3 --workers 0"), &mut Dice(2));
    for _ in 0..8 {
        install(lab, dice, &THREE);
        lab.ironkeel("reset --yes").ok();
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn during_four_upgrades_and_five_changes_of_size() {
    let (lab, dice) =
        (&Lab::cluster("--controllers 3 --workers 0 --kubernetes 1.32.3"), &mut Dice(3));
    write_data(lab);
    upgrade_etcd(lab, dice);
    upgrade(lab, dice, "  version: ", "1.33.4");
    upgrade(
        lab,
        dice,
        "containerd: ",
        &format!("{{version: {}}}", mirror::newest(lab, "containerd/containerd")),
    );
    upgrade(lab, dice, "  version: ", "1.34.3");
    for (index, kept) in THREE.into_iter().enumerate() {
        if index > 0 {
            grow(lab, dice);
        }
        shrink_file(lab, kept);
        kill_and_resume(lab, dice, "shrinking");
        assert_whole(lab, &[kept]);
    }
}
