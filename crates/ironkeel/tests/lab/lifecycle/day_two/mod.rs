//! Daily work: the history, the tools for nodes, patches, pipelines, alerts, and the site off and on.

mod alerts;
mod history;
mod patches;
mod pipeline;
mod site;
mod tools;
mod versions;

use crate::checks::changes::write_data;
use crate::harness::{Lab, Run, checks};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

#[test]
fn on_a_controller_and_a_worker() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    tools::put_a_crictl_into_the_mirror(&lab);
    pipeline::add_the_read_only_account(&lab);
    lab.install();
    write_data(&lab);
    checks!(
        lab,
        tools::commands_and_logs_need_no_api,
        history::a_run_has_its_operator_its_commit_and_its_diff,
        versions::are_listed_with_a_path,
        pipeline::the_read_only_account_plans_as_root_does,
        pipeline::the_read_only_account_is_refused_all_else,
        pipeline::a_saved_plan_holds_only_while_nothing_changes,
        patches::a_drain_lasts_until_it_is_undone,
        #[slow]
        patches::a_failure_names_its_node_and_the_rest_resumes,
        #[slow]
        patches::a_health_gate_holds_the_next_node,
        #[slow]
        patches::with_no_command_the_distribution_upgrades,
        #[slow]
        patches::a_command_may_reboot_its_node,
        #[slow]
        pipeline::the_account_goes_with_its_keys,
        #[slow]
        alerts::prometheus_fires_for_a_kubelet_and_a_backup,
        #[slow]
        site::goes_off_and_comes_back_by_hand_with_expired_certificates,
    );
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn on_three_controllers_and_two_workers() {
    let lab = Lab::cluster("--controllers 3 --workers 2 --kubernetes 1.33.4");
    write_data(&lab);
    lab.start_web();
    checks!(
        lab,
        history::a_failed_apply_outlives_its_controller,
        patches::all_reboot_under_traffic_and_a_kill_repeats_none,
        site::goes_off_and_comes_back_through_its_bmcs,
        versions::a_patch_release_steps_down,
        versions::a_minor_upgrade_is_undone,
    );
}

/// A script on the operator's machine, beside the cluster's file.
fn shell(lab: &Lab, script: &str) -> Run {
    Run::new("sh").arg("-ec").arg(script).in_dir(lab.dir())
}

fn put(lab: &Lab, name: &str, text: &str) {
    let path = lab.dir().join(name);
    std::fs::create_dir_all(path.parent().expect("a directory")).expect("room");
    std::fs::write(path, text).expect("room");
}
