//! The floor: the very cluster that Ironkeel makes, with nothing to decide, check, sign or unpack.
//!
//! Its files are copied from an installed cluster beforehand. etcd and the API servers arrive first
//! and start together, the rest arrives meanwhile, and then starts together.

use ironkeel_core::model::artifact::Program;
use ironkeel_core::render::objects;
use ironkeel_core::render::spec::Image;
use serde_json::json;

use crate::harness::Lab;
use crate::hosts::{self, Lookout};
use crate::images;

const CONFIG: &str = "etc/passwd etc/group etc/kubernetes etc/ironkeel \
    etc/systemd/system/etcd.* etc/systemd/system/kube* etc/systemd/system/containerd.* \
    etc/systemd/system/ironkeel-* var/lib/ironkeel";
const FIRST: &str = "opt/ironkeel/etcd opt/ironkeel/kube-apiserver";
const START: &str = "systemctl start --job-mode=ignore-dependencies";
const LOAD: &str = "for image in /opt/floor/*.tar; do \
    /opt/ironkeel/bin/ctr -n k8s.io images import --local $image & done; wait";
const NODE: &str = "ironkeel-balancer.socket ironkeel-balancer ironkeel-node kubelet kube-proxy";

pub struct Floor;

impl Floor {
    /// From the cluster that Ironkeel has just installed.
    pub fn copy(lab: &Lab) -> Self {
        let cluster = ironkeel_core::config::parse(&lab.file()).cluster.expect("a valid file");
        let (versions, extra) = (cluster.pins.resolve(None), lab.scratch("floor/opt/floor"));
        std::fs::create_dir_all(&extra).expect("a directory");
        let (release, coredns) = (Program::Coredns.of(&versions), lab.scratch("coredns"));
        lab.exec("w1", "cat").arg(release.executable()).output_to(&coredns);
        let name = Image::Coredns(release).name();
        images::of(lab, &name, &[("/coredns", coredns)], &extra.join("coredns.tar"));
        images::sandbox(&Image::Sandbox.name(), &extra.join("pause.tar"));
        std::fs::copy(images::busybox(lab), extra.join("busybox.tar")).expect("room");
        let all = objects::all(
            &cluster,
            &versions,
            objects::Found { forwards: true, ..Default::default() },
        );
        let list = json!({"apiVersion": "v1", "kind": "List", "items": all});
        lab.write("cp1", "/etc/kubernetes/objects.json", &list.to_string());
        let admin = lab.ironkeel("kubeconfig --emergency").out();
        lab.write("cp1", "/etc/kubernetes/emergency.conf", &admin);

        let members = cluster.nodes.iter().filter(|node| node.name.starts_with("cp"));
        let members =
            Vec::from_iter(members.map(|node| format!("{}={}", node.name, node.peer_url())));
        let found =
            format!("ETCD_INITIAL_CLUSTER_STATE=new\nETCD_INITIAL_CLUSTER={}\n", members.join(","));
        for host in lab.names("") {
            lab.write(host, "/etc/ironkeel/etcd-join.env", &found);
            let pack = |words: String, part: &str| {
                let archive = lab.scratch(&format!("floor-{host}-{part}.tar"));
                lab.sh(host, &format!("cd /; tar -cf - --ignore-failed-read {words}"))
                    .output_to(&archive);
                archive
            };
            pack(format!("{CONFIG} {FIRST}"), "first");
            let others = FIRST.split(' ').chain(["opt/ironkeel/coredns", "opt/ironkeel/images"]);
            let others = String::from_iter(others.map(|path| format!("--exclude={path} ")));
            let rest = pack(others + "opt/ironkeel", "rest");
            images::tar("-rf").arg(rest).arg("-C").arg(lab.scratch("floor")).arg("opt/floor").ok();
        }
        Self
    }

    pub fn install(&self, lab: &Lab) {
        let lookout = Lookout::new(lab);
        hosts::each(&lab.names(""), |host| {
            let is_controller = host.starts_with("cp");
            let send = |part: &str, script: &str| {
                hosts::deliver(
                    lab,
                    host,
                    &lab.scratch(&format!("floor-{host}-{part}.tar")),
                    script,
                );
            };
            let first =
                if is_controller { format!("{START} etcd kube-apiserver") } else { String::new() };
            send("first", &format!("systemctl daemon-reload; {first}"));
            send("rest", &format!("{START} containerd; {LOAD}"));
            lookout.await_api(lab.address(if is_controller { host } else { "cp1" }));
            let more = if is_controller { "kube-controller-manager kube-scheduler" } else { "" };
            let objects = "/opt/ironkeel/bin/kubectl --kubeconfig /etc/kubernetes/emergency.conf \
                --server https://127.0.0.1:6443 create --validate=false -f /etc/kubernetes/objects.json";
            let objects = if host == "cp1" { objects } else { "" };
            hosts::ssh(lab, host, &format!("{START} --no-block {more} {NODE}; {objects}")).ok();
        });
    }
}
