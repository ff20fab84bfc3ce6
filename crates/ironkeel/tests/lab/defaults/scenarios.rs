//! The scenarios that run the checks on state files, reports, consent and workloads.

use super::{consent, reports, state, workloads};
use crate::checks::changes::write_data;
use crate::harness::{Lab, checks};

#[test]
fn nothing_is_lost_and_nothing_is_untrue() {
    let lab = Lab::hosts("--controllers 3 --workers 1");
    checks!(lab, consent::the_plan_shows_new_host_keys);
    lab.install();
    write_data(&lab);
    checks!(
        lab,
        consent::groups_may_have_commas_between_them,
        reports::status_gives_the_version_that_runs,
        reports::a_node_that_does_not_answer_is_unknown,
        reports::the_page_tells_the_same,
        reports::swapped_addresses_get_no_destructive_advice,
        consent::a_plan_that_grows_a_restart_asks_again,
        workloads::a_drain_is_refused_while_pods_cannot_be_made,
        workloads::pruning_names_local_volumes,
        reports::a_timeout_is_not_a_lost_quorum,
        reports::a_timeout_is_not_a_dead_api,
        #[slow]
        reports::a_rollback_names_the_file_that_it_keeps,
        state::a_changed_key_is_named_and_kept_aside,
        #[slow]
        state::with_no_spare_the_controllers_mend_a_file,
        state::any_damage_to_any_file_is_mended,
        #[slow]
        consent::a_frozen_agent_loses_the_lock,
        #[slow]
        workloads::a_new_address_keeps_volumes_labels_and_taints,
    );
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn an_upgrade_beside_a_dead_webhook_and_an_agent_that_hangs() {
    let lab = Lab::cluster("--controllers 1 --workers 1 --kubernetes 1.33.4");
    checks!(
        lab,
        workloads::an_upgrade_stops_at_a_dead_webhook,
        consent::an_agent_that_hangs_is_given_up
    );
}
