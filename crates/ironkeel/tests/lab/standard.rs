//! The standard cluster, three controllers and two workers, from blank hosts to power loss.

use crate::checks::{
    certs, deliveries, hosts, network, operator, policies, run_log, security, strangers,
};
use crate::harness::{Lab, checks};
use crate::{bad_input, faults, lifecycle::failover};

const READ_ONLY: [&str; 2] = ["cp3", "w1"];

#[test]
fn three_controllers_and_two_workers() {
    let lab = Lab::hosts("--controllers 3 --workers 2");
    hosts::assert_blank(&lab);
    make_hosts_awkward(&lab);
    let applied = lab.apply().words("--timings -o json").ok();
    deliveries::assert_the_operator_sent_one_copy(&lab, &applied);
    deliveries::assert_the_path_is_the_whole_run(&applied);
    lab.fetch_kubeconfig();
    assert_eq!(lab.ready_nodes(), ["cp1", "cp2", "cp3", "w1", "w2"]);
    checks!(
        lab,
        operator::a_second_apply_changes_nothing,
        operator::an_empty_home_folder_is_enough,
        run_log::the_install_left_a_log_with_its_reasons_and_no_secret,
        run_log::a_failed_run_names_its_log_and_verbose_shows_it,
        run_log::a_run_goes_on_where_no_log_can_be_written,
        network::dns_replicas_are_on_different_nodes,
        network::a_pod_fetches_a_page_by_service_name,
        network::pods_leave_room_for_the_tunnel,
        network::a_host_port_answers_from_outside,
        network::traffic_that_leaves_is_masqueraded,
        network::verify_passes_and_cleans_up,
        policies::they_hold_and_explain_agrees,
        policies::a_node_reads_only_what_it_enforces,
        #[slow]
        policies::a_new_pod_passes_no_packet_before_its_rules,
        #[slow]
        policies::a_reused_address_inherits_nothing,
        #[slow]
        policies::the_rules_outlive_the_service_the_api_and_a_flush,
        strangers::only_ssh_and_the_api_are_open,
        strangers::a_route_leads_to_no_pod_or_service,
        strangers::the_tunnel_takes_packets_only_from_nodes,
        strangers::all_rules_come_back_after_a_flush,
        security::etcd_takes_only_its_own_certificates,
        security::workers_hold_no_cluster_secret,
        security::secrets_are_encrypted_in_etcd,
        security::anonymous_callers_get_only_health,
        security::a_kubelet_is_confined_to_its_node,
        security::keys_are_their_owners_alone,
        security::the_audit_log_says_who_but_not_what,
        certs::kubelets_serve_verifiable_certificates,
        certs::the_api_server_verifies_kubelets,
        certs::the_aggregation_layer_has_its_own_ca,
        certs::the_list_agrees_with_openssl,
        operator::merging_keeps_other_kubeconfig_entries,
        operator::removed_images_are_loaded_again,
        bad_input::an_unknown_flag_restarts_nothing,
        failover::a_restarted_controller_manager_hands_over_its_lease,
        failover::the_holder_loses_power,
        failover::every_host_loses_power,
        #[slow]
        failover::the_holder_is_cut_off,
        #[slow]
        failover::the_holders_api_server_freezes,
        network::the_service_answers,
        faults::finds_no_error,
        operator::a_second_apply_changes_nothing,
        usr_is_still_read_only,
    );
}

fn make_hosts_awkward(lab: &Lab) {
    hosts::refuse_root_logins(lab, "cp2");
    lab.set_node("cp2", "roles: [controller], ssh: {user: ops}");

    let password = "it's $a \"long\" one";
    hosts::refuse_root_logins(lab, "w2");
    hosts::require_sudo_password(lab, "w2", password);
    hosts::make_logins_noisy(lab, "w2");
    std::fs::write(lab.scratch("password"), format!("{password}\n")).expect("room for a file");
    lab.set_node("w2", "roles: [worker], ssh: {user: ops, sudoPassword: {file: ../password}}");

    for host in READ_ONLY {
        hosts::make_usr_read_only(lab, host);
    }
}

fn usr_is_still_read_only(lab: &Lab) {
    for host in READ_ONLY {
        hosts::assert_usr_is_read_only(lab, host);
    }
}
