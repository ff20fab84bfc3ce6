//! Outside names resolve in pods as they do on the host.

use crate::harness::name_server::{OUTSIDE_NAME, WILD_DOMAIN};
use crate::harness::{BRIDGE, Lab, PATIENCE, eventually, require};

const OTHER_SERVER: &str = "198.51.100.2";

fn set_resolvers(lab: &Lab, text: &str) {
    lab.names("").into_iter().for_each(|host| lab.write(host, "/etc/resolv.conf", text));
}

pub fn a_wildcard_search_domain_is_named(lab: &Lab) {
    let (file, plain) = (lab.file(), format!("nameserver {BRIDGE}\n"));
    set_resolvers(lab, &format!("search tame.test {WILD_DOMAIN}\n{plain}"));
    lab.ironkeel("status")
        .exits(1)
        .says("search domain wild.test of cp1, w1, w2")
        .says("resolvConf");
    lab.names("").into_iter().for_each(|host| lab.write(host, "/etc/pods.conf", &plain));
    lab.edit("    config:\n", "    config:\n      resolvConf: /etc/pods.conf\n");
    lab.apply().ok();
    lab.start_pod("tame", None).exec("cat /etc/resolv.conf").ok().never_says(WILD_DOMAIN);
    set_resolvers(lab, &plain);
    lab.set_file(&file);
    lab.apply().ok();
}

pub fn coredns_follows_the_hosts_name_server(lab: &Lab) {
    let (pod, _server) = (lab.start_pod("asker", None), lab.name_server(OTHER_SERVER));
    let await_answer = |server: &str| {
        eventually("the pod gets that server's answer", PATIENCE, || {
            let said = pod.exec("nslookup -type=a").arg(format!("{OUTSIDE_NAME}.")).attempt()?;
            require(said.lines().any(|line| line == format!("Address: {server}")), said)
        });
    };
    await_answer(BRIDGE);
    for server in [OTHER_SERVER, BRIDGE] {
        set_resolvers(lab, &format!("nameserver {server}\n"));
        lab.ironkeel("status").exits(1).says("DNS servers that the host no longer has");
        lab.apply().ok().says("restart pod kube-system/coredns");
        await_answer(server);
    }
    let file = lab.file();
    lab.add_section("dns: {forwarders: [198.51.100.3]}");
    lab.apply().run();
    lab.kubectl("-n kube-system delete pod -l k8s-app=kube-dns --now").ok();
    eventually("doctor names the forwarder", PATIENCE, || {
        let ran = lab.ironkeel("doctor").run();
        require(ran.mentions("[dns-upstream]") && ran.mentions("198.51.100.3"), &ran)
    });
    lab.set_file(&file);
    lab.apply().run();
    lab.kubectl("-n kube-system delete pod -l k8s-app=kube-dns --now").ok();
    lab.await_health();
}
