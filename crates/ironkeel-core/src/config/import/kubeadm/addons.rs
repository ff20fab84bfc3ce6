//! kubeadm's two add-ons: kube-proxy and CoreDNS.

use serde_json::{Value, json};

use super::kubelet::pruned;
use super::{FOLDER, Fate, Import, Machine};
use crate::base::json::items;
use crate::base::secret::Secret;
use crate::base::text::list;
use crate::base::yaml;
use crate::model::service_address;
use crate::observed::kubeadm::Objects;
use crate::rules::adoption::blocking;

/// The flag for each field of a KubeProxyConfiguration. `MODE` is `iptables` or `nftables`.
const PROXY_FLAGS: &str = "mode=proxy-mode nodePortAddresses=nodeport-addresses metricsBindAddress=metrics-bind-address \
    bindAddressHardFail=bind-address-hard-fail configSyncPeriod=config-sync-period enableProfiling=profiling \
    oomScoreAdj=oom-score-adj showHiddenMetricsForVersion=show-hidden-metrics-for-version \
    clientConnection.qps=kube-api-qps clientConnection.burst=kube-api-burst clientConnection.contentType=kube-api-content-type \
    conntrack.maxPerCore=conntrack-max-per-core conntrack.min=conntrack-min conntrack.tcpBeLiberal=conntrack-tcp-be-liberal \
    conntrack.tcpCloseWaitTimeout=conntrack-tcp-timeout-close-wait conntrack.tcpEstablishedTimeout=conntrack-tcp-timeout-established \
    conntrack.udpTimeout=conntrack-udp-timeout conntrack.udpStreamTimeout=conntrack-udp-timeout-stream \
    detectLocalMode=detect-local-mode detectLocal.bridgeInterface=pod-bridge-interface \
    detectLocal.interfaceNamePrefix=pod-interface-name-prefix iptables.localhostNodePorts=iptables-localhost-nodeports \
    MODE.masqueradeAll=masquerade-all MODE.masqueradeBit=iptables-masquerade-bit MODE.syncPeriod=iptables-sync-period \
    MODE.minSyncPeriod=iptables-min-sync-period ipvs.excludeCIDRs=ipvs-exclude-cidrs ipvs.scheduler=ipvs-scheduler \
    ipvs.strictARP=ipvs-strict-arp ipvs.syncPeriod=ipvs-sync-period ipvs.minSyncPeriod=ipvs-min-sync-period \
    ipvs.tcpTimeout=ipvs-tcp-timeout ipvs.tcpFinTimeout=ipvs-tcpfin-timeout ipvs.udpTimeout=ipvs-udp-timeout \
    logging.verbosity=v logging.format=logging-format featureGates=feature-gates";
/// What follows from the node and the file, or has no effect here.
const PROXY_OWN: &str = "apiVersion kind bindAddress clusterCIDR hostnameOverride healthzBindAddress winkernel \
    clientConnection.kubeconfig iptables nftables ipvs";

/// Each value by its dotted path.
fn fields(value: &Value, path: &str) -> Vec<(String, Value)> {
    match value.as_object().filter(|_| path != "featureGates") {
        Some(map) => map
            .iter()
            .flat_map(|(key, it)| fields(it, format!("{path}.{key}").trim_start_matches('.')))
            .collect(),
        None => vec![(path.to_owned(), value.clone())],
    }
}

fn as_flag(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(_) => Vec::from_iter(items(value).map(as_flag)).join(","),
        Value::Object(map) => {
            Vec::from_iter(map.iter().map(|(key, it)| format!("{key}={it}"))).join(",")
        }
        other => other.to_string(),
    }
}

pub(super) fn kube_proxy(machines: &[Machine], objects: &Objects, import: &mut Import) {
    let Some(text) = &objects.kube_proxy else {
        return import.carry("a cluster with no kube-proxy", "kubernetes.kubeProxy.enabled", false);
    };
    let Some(config) = yaml::documents(text).ok().and_then(|mut it| it.pop()) else {
        let fix = "correct `config.conf` in the ConfigMap kube-system/kube-proxy";
        return import.blocking.push(blocking("kube-proxy's config is not YAML", fix));
    };
    let mode = config["mode"].as_str().filter(|it| !it.is_empty()).unwrap_or("iptables");
    // In the same mode the new process takes the old one's rules over, and no packet is lost.
    let mut flags = json!({"proxy-mode": mode});
    if mode != "nftables" {
        flags["nodeport-addresses"] = json!("0.0.0.0/0,::/0");
    }
    let table = PROXY_FLAGS.replace("MODE", if mode == "nftables" { mode } else { "iptables" });
    let is_unset = |path: &str, value: &Value| {
        let counts = path.starts_with("conntrack.m") || path.ends_with("localhostNodePorts");
        !counts && (*value == false || *value == 0 || *value == "0") || *value == json!([])
    };
    for (path, value) in fields(&pruned(&config, false).unwrap_or_default(), "")
        .into_iter()
        .filter(|(path, it)| !is_unset(path, it))
    {
        match table.split_whitespace().find_map(|it| it.strip_prefix(&format!("{path}="))) {
            Some(flag) => flags[flag] = json!(as_flag(&value)),
            None if PROXY_OWN
                .split_whitespace()
                .any(|it| it == path || path.starts_with(&format!("{it}."))) => {}
            None => import.note(
                Fate::Replaced,
                format!("kube-proxy's `{path}`"),
                "it has no flag, so its default holds",
            ),
        }
    }
    import.carry(format!("kube-proxy in the mode {mode}"), "kubernetes.kubeProxy.extraArgs", flags);
    import.note(Fate::Replaced, "kube-proxy's DaemonSet", "it runs as a unit on each node");
    let needed: &[&str] = match mode {
        "nftables" => &["nft"],
        "ipvs" => &["iptables", "ipset"],
        _ => &["iptables"],
    };
    for program in needed {
        let lacking = list(
            machines
                .iter()
                .filter(|it| it.node.is_some() && !it.host.programs.contains(*program))
                .map(|it| &it.name),
        );
        if !lacking.is_empty() {
            let message = format!(
                "kube-proxy needs `{program}` once it is a unit, and that is missing on {lacking}"
            );
            import
                .blocking
                .push(blocking(message, "install its package there, and run this again"));
        }
    }
}

/// kubeadm's Corefile, as its words. Those of Kubernetes 1.31 and later also keep the cluster's names out of the cache.
fn is_usual(corefile: &str, domain: &str) -> bool {
    let start = format!(
        ".:53 {{ errors health {{ lameduck 5s }} ready kubernetes {domain} in-addr.arpa ip6.arpa {{ pods insecure \
         fallthrough in-addr.arpa ip6.arpa ttl 30 }} prometheus :9153 forward . /etc/resolv.conf {{ max_concurrent 1000 }} cache 30"
    );
    let words = Vec::from_iter(corefile.split_whitespace()).join(" ");
    let cache =
        words.strip_prefix(&start).and_then(|it| it.strip_suffix(" loop reload loadbalance }"));
    cache.is_some_and(|it| {
        ["", " { }", &format!(" {{ disable success {domain} disable denial {domain} }}")]
            .contains(&it)
    })
}

pub(super) fn coredns(objects: &Objects, import: &mut Import) {
    if let Some(image) = &objects.dns_image {
        let tag = image.split('@').next().and_then(|it| it.rsplit_once(':'));
        if let Some(version) =
            tag.and_then(|(_, tag)| tag.parse::<crate::base::version::Version>().ok())
        {
            import.set("coredns.version", version);
        }
        import.carry(image, "coredns.image", image);
    }
    import.note(Fate::Replaced, "CoreDNS's Deployment", "it gets Ironkeel's resources, probes and placement, with at most one pod on each Node; set `dns.replicas` for another number");
    let domain = import.config["network"]["dnsDomain"].as_str().unwrap_or("cluster.local");
    if let Some(corefile) = objects.corefile.as_ref().filter(|it| !is_usual(it, domain)) {
        let source = format!("{FOLDER}/Corefile");
        import.files.insert(source.clone(), (Secret::new(corefile), false));
        import.carry("your Corefile", "dns.corefile", source);
    }
    let ranges = &import.config["network"]["serviceSubnet"];
    let Some(range) = ranges.as_str().or(ranges[0].as_str()).and_then(|it| it.parse().ok()) else {
        return;
    };
    let free = (10..256)
        .map(|it| service_address(range, it))
        .find(|it| objects.services.values().all(|taken| taken != it));
    let own = objects.services.get("kube-system/kube-dns").copied();
    if let Some(address) = own.or(free).filter(|it| *it != service_address(range, 10)) {
        import.set("dns.address", address);
    }
    match own.or(objects.services.get("kube-system/coredns").copied()) {
        Some(address) if own.is_some() => import.note(
            Fate::CarriedOver,
            format!("the DNS address {address}"),
            "the Service kube-dns keeps it",
        ),
        Some(address) => import.note(
            Fate::LeftAlone,
            format!("the Service coredns at {address}"),
            "it selects the same pods as Ironkeel's kube-dns",
        ),
        None => {}
    }
}
