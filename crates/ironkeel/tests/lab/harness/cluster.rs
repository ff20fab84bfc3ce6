//! What tests often do to a whole cluster, or ask of it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Lab, PATIENCE, Ran, Run, VIP, eventually, items, text};

impl Lab {
    pub fn apply(&self) -> Run {
        self.ironkeel("apply --yes")
    }

    /// Applies the file, and gives `kubectl` the new cluster's credentials.
    #[track_caller]
    pub fn install(&self) -> Ran {
        let applied = self.apply().ok();
        self.fetch_kubeconfig();
        applied
    }

    #[track_caller]
    pub fn fetch_kubeconfig(&self) {
        let kubeconfig = self.ironkeel("kubeconfig").ok().stdout;
        std::fs::write(self.dir().join("kubeconfig"), kubeconfig).expect("room for a kubeconfig");
    }

    /// Saves what `kubeconfig` makes of `options`, for `kubectl --kubeconfig`.
    #[track_caller]
    pub fn kubeconfig_as(&self, name: &str, options: &str) -> String {
        let path = self.scratch(name);
        std::fs::write(&path, self.ironkeel("kubeconfig").words(options).ok().stdout)
            .expect("room for a kubeconfig");
        format!("--kubeconfig={}", path.display())
    }

    /// The value of one series among a node's metrics.
    #[track_caller]
    pub fn metric(&self, host: &str, series: &str) -> f64 {
        let page = self
            .as_member(host, "curl -fsS --max-time 20")
            .arg(format!("http://{}:6448/metrics", self.address(host)))
            .out();
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
        value.unwrap_or_else(|| panic!("no {series} in\n{page}"))
    }

    #[track_caller]
    pub fn revision(&self, host: &str) -> u64 {
        let status = self.etcdctl(host, "endpoint status --write-out=json").ok().json();
        status[0]["Status"]["header"]["revision"].as_u64().expect("a revision")
    }

    /// `kubectl get`, as JSON.
    #[track_caller]
    pub fn get(&self, words: &str) -> Value {
        self.kubectl("get -o json").words(words).ok().json()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) {
        self.kubectl("create -f -").input(object.to_string()).ok();
    }

    /// The Nodes that are Ready, in name order.
    #[track_caller]
    pub fn ready_nodes(&self) -> Vec<String> {
        let ready =
            |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        items(&self.get("nodes")["items"])
            .iter()
            .filter(|node| items(&node["status"]["conditions"]).iter().any(ready))
            .map(|node| text(&node["metadata"]["name"]).to_owned())
            .collect()
    }

    #[track_caller]
    pub fn await_health(&self) {
        eventually("`status` says healthy", PATIENCE, || self.ironkeel("status").attempt());
    }

    /// Those of the hosts whose kernel has the floating address.
    pub fn vip_holders<'a>(&self, hosts: &[&'a str]) -> Vec<&'a str> {
        let holds =
            |host: &&str| !self.exec(host, "ip -o address show to").arg(VIP).out().is_empty();
        hosts.iter().copied().filter(holds).collect()
    }

    #[track_caller]
    pub fn vip_holder(&self) -> &str {
        let holders = self.vip_holders(&self.names("cp"));
        assert!(holders.len() == 1, "the VIP is held by {holders:?}");
        holders[0]
    }

    /// For each `HOST/UNIT` of the cluster's, the id that systemd renews at every start.
    pub fn invocations(&self) -> BTreeMap<String, String> {
        let show = "systemctl show --property=Id,InvocationID \
                    etcd*.service kube*.service containerd*.service ironkeel-*.service";
        let mut ids = BTreeMap::new();
        for host in self.names("") {
            for unit in self.exec(host, show).out().split_terminator("\n\n") {
                let field =
                    |name| unit.lines().find_map(|line| line.strip_prefix(name)).expect(name);
                ids.insert(format!("{host}/{}", field("Id=")), field("InvocationID=").to_owned());
            }
        }
        ids
    }

    /// The `HOST/UNIT`s that have started or gone since [`Self::invocations`] gave `before`.
    pub fn restarted_since(&self, before: &BTreeMap<String, String>) -> Vec<String> {
        let now = self.invocations();
        let units: std::collections::BTreeSet<_> = before.keys().chain(now.keys()).collect();
        units.into_iter().filter(|unit| before.get(*unit) != now.get(*unit)).cloned().collect()
    }

    /// etcdctl on a member, with that member's own client certificate.
    pub fn etcdctl(&self, host: &str, words: &str) -> Run {
        let pki = "/etc/kubernetes/pki/etcd";
        self.exec(host, "/opt/ironkeel/bin/etcdctl --endpoints=https://127.0.0.1:2379")
            .words(&format!("--cacert={pki}/ca.crt --cert={pki}/healthcheck-client.crt"))
            .words(&format!("--key={pki}/healthcheck-client.key {words}"))
    }
}
