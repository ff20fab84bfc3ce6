//! `examples/shop`, from a bundle, on three controllers and two workers.

use super::metrics;
use crate::checks::{mirror, openssl};
use crate::harness::{Lab, PATIENCE, Run, checks, eventually, require, text};
use crate::site::put;

const ADDRESS: &str = "198.51.100.200";
const NAME: &str = "shop.example.test";
const KUSTOMIZATION: &str = "
resources: [shop.yaml]
images: [{name: docker.io/library/busybox, newName: lab.test/busybox, newTag: '1'}]
generatorOptions: {disableNameSuffixHash: true}
secretGenerator: [{name: shop-tls, namespace: shop, type: kubernetes.io/tls, files: [tls.crt, tls.key]}]
";
const UPGRADE: std::time::Duration = std::time::Duration::from_secs(900);
/// The seconds by which the journal may be off the packets.
const LAG: f64 = 0.25;

#[test]
#[ignore = "slow: scripts/test --all"]
fn from_a_bundle_through_an_upgrade() {
    let lab = Lab::hosts("--controllers 3 --workers 2 --kubernetes 1.33.4");
    put(&lab, "shop/shop.yaml", include_str!("../../../../../../examples/shop/shop.yaml"));
    put(&lab, "shop/kustomization.yaml", KUSTOMIZATION);
    openssl::make(&lab, "ca", openssl::EC, None, openssl::CA);
    openssl::make(
        &lab,
        "tls",
        openssl::EC,
        Some("ca"),
        &format!("{} -addext subjectAltName=DNS:{NAME}", openssl::LEAF),
    );
    Run::new("cp").in_dir(lab.scratch("")).words("tls.crt tls.key shop").ok();
    lab.add_section(&format!(
        "storage: {{local: {{enabled: true}}}}\ningress: {{enabled: true}}\nloadBalancer: {{addresses: [{ADDRESS}]}}\naddons: [{{name: shop, manifests: ../shop}}]"
    ));
    for version in ["1.34.3", "1.33.4"] {
        lab.set_line("  version: ", version);
        lab.ironkeel("bundle create")
            .arg(lab.scratch(&format!("{version}.tar")))
            .ok()
            .never_says("warning");
    }
    std::fs::remove_dir_all(lab.scratch("home/.cache")).expect("a cache");
    lab.set_line(mirror::KEY, "../1.33.4.tar");
    // On the lab's network, nothing outside can be reached.
    lab.served("apply --yes").within(UPGRADE).ok();
    lab.fetch_kubeconfig();
    checks!(
        lab,
        it_is_fetched_over_tls,
        its_policies_hold,
        its_data_outlives_its_pod_and_a_reboot,
        metrics::top_agrees_with_the_kubelet,
        metrics::they_outlive_a_controller,
        metrics::a_dead_node_service_blocks_no_discovery,
        it_serves_through_an_upgrade,
        super::dns::more_replicas_stay,
        it_scales_up_under_load,
    );
}

/// The words of a request from outside, which verifies the certificate.
fn curl(lab: &Lab, path: &str) -> String {
    let ca = lab.scratch("ca.crt");
    format!(
        "curl -fsS --max-time 20 --cacert {} --resolve {NAME}:443:{ADDRESS} https://{NAME}{path}",
        ca.display()
    )
}

#[track_caller]
fn await_page(lab: &Lab, path: &str, words: &str) {
    eventually(&format!("{path} says {words}"), PATIENCE, || {
        let page = lab.on_network(&curl(lab, path)).attempt()?;
        require(page.contains(words), page)
    });
}

fn it_is_fetched_over_tls(lab: &Lab) {
    await_page(lab, "/", "The shop is open");
    super::await_value(
        lab,
        "-n shop ingress shop -o jsonpath={.status.loadBalancer.ingress[0].ip}",
        ADDRESS,
    );
    assert_eq!(lab.get("-n kube-system deployment ironkeel-ingress")["status"]["readyReplicas"], 2);
    lab.ironkeel("plan --exit-code").ok();
}

fn its_policies_hold(lab: &Lab) {
    await_page(lab, "/cgi-bin/order?tea", "tea");
    let stranger = lab.start_pod("stranger", None);
    stranger.expose();
    eventually("the stranger has a network", PATIENCE, || {
        stranger.fetch("stranger.default").attempt()
    });
    stranger.fetch("web.shop").fails();
    stranger.fetch("store.shop:8080/cgi-bin/ledger?stolen").fails();
    lab.on_network(&curl(lab, "/cgi-bin/order")).ok().says("tea").never_says("stolen");
    lab.kubectl("delete pod stranger").ok();
}

fn its_data_outlives_its_pod_and_a_reboot(lab: &Lab) {
    await_page(lab, "/cgi-bin/order?cake", "cake");
    lab.kubectl("-n shop delete pod store-0").ok();
    await_page(lab, "/cgi-bin/order", "cake");
    let pod = lab.get("-n shop pod store-0");
    lab.ironkeel("node reboot --yes").arg(text(&pod["spec"]["nodeName"])).ok().says("shop/store-0");
    let ingress = lab.get("-n kube-system deployment ironkeel-ingress");
    assert_eq!(ingress["status"]["readyReplicas"], ingress["spec"]["replicas"]);
    await_page(lab, "/cgi-bin/order", "cake");
}

fn it_serves_through_an_upgrade(lab: &Lab) {
    lab.await_health();
    await_page(lab, "/cgi-bin/order?pie", "pie");
    let stop = lab.scratch("stop");
    let script = format!(
        "while [ ! -e {} ]; do from=$(date +%s.%N); {} || echo FAILED $from $(date +%s.%N); sleep 0.1; done",
        stop.display(),
        curl(lab, "/")
    );
    let client = lab.on_network("sh -c").arg(script).within(UPGRADE).spawn();
    lab.set_line("  version: ", "1.34.3");
    lab.set_line(mirror::KEY, "../1.34.3.tar");
    let applied = lab.served("apply --yes").within(UPGRADE).ok();
    std::fs::write(stop, "").expect("room for a file");
    let seen = client.finish();
    let failed = Vec::from_iter(seen.stdout.lines().filter(|it| it.contains("FAILED")));
    let served = seen.stdout.matches("The shop is open").count();
    eprintln!(
        "    {served} requests were served and {} failed, in {:.0?}",
        failed.len(),
        applied.took
    );
    // A move of the address breaks the one connection that is open then, and excuses no other.
    let mut moves = moves(lab);
    let is_excused = |line: &&str| {
        let span = Vec::from_iter(line.split(' ').filter_map(|it| it.parse::<f64>().ok()));
        let during = moves.iter().position(|at| (span[0] - LAG..span[1] + LAG).contains(at));
        during.map(|index| moves.remove(index)).is_some()
    };
    let are_excused = failed.iter().all(is_excused);
    assert!(are_excused && served > 100, "{failed:#?} {moves:?}\n{}\n{applied}", seen.stderr);
    await_page(lab, "/cgi-bin/order", "pie");
}

/// When a node took the address, in Unix seconds.
fn moves(lab: &Lab) -> Vec<f64> {
    let mut times = Vec::new();
    for host in ["cp1", "cp2", "cp3", "w1", "w2"] {
        let log = lab.exec(host, "journalctl --unit=ironkeel-node --output=short-unix").out();
        let lines = log.lines().filter(|line| line.contains(&format!("took {ADDRESS}")));
        times.extend(lines.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()));
    }
    assert!(times.len() > 1, "the address never moved");
    times
}

fn it_scales_up_under_load(lab: &Lab) {
    let replicas = |field: &str| lab.get("-n shop deployment web")["status"][field].as_u64();
    assert_eq!(replicas("replicas"), Some(2));
    let script = format!("for _ in $(seq 5000); do {}; done", curl(lab, "/cgi-bin/work"));
    let _load = lab.on_network("sh -c").arg(script).spawn();
    eventually("the autoscaler has added pods", PATIENCE, || {
        require(replicas("readyReplicas") > Some(2), lab.kubectl("-n shop describe hpa web").run())
    });
}
