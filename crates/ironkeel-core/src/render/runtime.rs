//! containerd, and the images that it is given.

use serde_json::{Value, json};

use super::spec::{Content, File, Image, ImageSettings, NodeSpec};
use super::systemd::{HEADER, Service};
use super::{Configs, RenderContext, json};
use crate::base::json::overlaid;
use crate::model::artifact::{Artifact, Program};
use crate::model::hosts::RUNC_SHIM;
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;
use crate::model::{Backend, layout};
use crate::rules::drop_ins;
use crate::services;

/// What is run in a container that exists, as by `kubectl exec` or a probe, gets the container's
/// profile stacked on `unconfined`. containerd's profile lets only its own name signal and trace,
/// and it includes these rules when it is loaded.
const STACKED_PEERS: &str = "signal (send, receive) peer=@{profile_name}//&unconfined,
ptrace (trace, tracedby, read, readby) peer=@{profile_name}//&unconfined,
";

/// All that containerd's config is made from, besides the versions.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traits {
    plugins: String,
    can_lower_oom_scores: bool,
    /// By their places in the file.
    handlers: Vec<usize>,
    drop_ins: Vec<usize>,
}

pub fn containerd(context: &RenderContext, spec: &mut NodeSpec, configs: &mut Configs) -> Service {
    let [containerd, runc, cni] =
        [Program::Containerd, Program::Runc, Program::Cni].map(|program| context.release(program));
    spec.images = vec![Image::Sandbox];
    if context.cluster.dns.image.is_none() {
        spec.images.push(Image::Coredns(context.release(Program::Coredns)));
    }
    let ingress_nodes = configs.ingress_nodes.get_or_insert_with(|| {
        let ingress = context.cluster.workloads.ingress.iter();
        ingress
            .flat_map(|it| it.placement(context.cluster).nodes)
            .map(|it| it.name.clone())
            .collect()
    });
    if ingress_nodes.contains(&context.node.name) {
        spec.images.push(Image::Traefik(context.release(Program::Traefik)));
    }
    spec.images.extend(context.images.iter().cloned().map(Image::Archive));
    spec.artifacts.extend(spec.images.iter().filter_map(Image::artifact));
    spec.files.push(File::text(
        layout::IMAGE_SETTINGS,
        json(&ImageSettings { format: services::FORMAT, images: spec.images.clone() }),
    ));
    spec.files.push(context.tool(Program::Containerd, "ctr"));
    // Not in the unit's own file, whose change would restart it: containerd can take a running
    // pod's shim for a leaked one as it starts, and the kubelet then restarts that pod.
    let (soft, hard) = crate::model::kubelet::OPEN_FILES;
    let limit = format!("{HEADER}\n[Service]\nLimitNOFILE={soft}:{hard}\n");
    spec.files.push(File::text(layout::OPEN_FILES, limit));

    if context.facts.stacks_apparmor {
        spec.files.push(File::text(layout::APPARMOR_SIGNALS, format!("{HEADER}\n{STACKED_PEERS}")));
    }

    let plugins = if context.cluster.network.backend == Backend::None {
        link_plugins(context, spec);
        layout::CNI_BIN.to_owned()
    } else {
        cni.dir()
    };
    let (hosts, node) = (&context.cluster.hosts, context.node);
    let traits = Traits {
        plugins,
        can_lower_oom_scores: context.facts.can_lower_oom_scores,
        handlers: (0..hosts.handlers.len())
            .filter(|it| hosts.handlers[*it].target.has(node))
            .collect(),
        drop_ins: (0..hosts.drop_ins.len()).filter(|it| hosts.drop_ins[*it].1.has(node)).collect(),
    };
    let config = configs.containerd.entry(traits).or_insert_with_key(|traits| {
        toml::to_string(&extended(context, traits)).expect("plain data always serializes")
    });
    super::outbound::fit(Service::of(containerd), Unit::Containerd, context)
        .needs(runc)
        .needs(cni)
        .file_flag("config", File::text(layout::CONTAINERD_CONFIG, format!("{HEADER}\n{config}")))
        .with(&[&format!(
            "Environment=PATH={}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            containerd.dir()
        )])
        // Containers outlive a restart of containerd.
        .with(&[
            "Type=notify",
            "Delegate=yes",
            "KillMode=process",
            "TasksMax=infinity",
            "OOMScoreAdjust=-999",
        ])
}

/// Network plugins and other runtimes expect the standard plugins in the well-known folder.
pub fn link_plugins(context: &RenderContext, spec: &mut NodeSpec) {
    for release in [Program::Cni, Program::CniExtra].map(|it| context.release(it)) {
        let link = |name: &str| {
            File::public(
                format!("{}/{name}", layout::CNI_BIN),
                Content::DefaultLink(release.file(name)),
            )
        };
        let artifact = Artifact::Release(release);
        spec.files.extend(artifact.packing().names().into_iter().map(link));
        spec.artifacts.insert(artifact);
    }
}

fn extended(context: &RenderContext, traits: &Traits) -> Value {
    let (cluster, mut config) = (context.cluster, config(context, traits));
    if !traits.handlers.is_empty() || !traits.drop_ins.is_empty() {
        // Otherwise containerd runs on with a plugin that refused its settings, and passes its trial.
        config["required_plugins"] = json!(["io.containerd.grpc.v1.cri"]);
    }
    let text = |it: &usize| cluster.user_files.text(FileKind::Toml, &cluster.hosts.drop_ins[*it].0);
    traits
        .drop_ins
        .iter()
        .flat_map(|it| drop_ins::parse(text(it)))
        .fold(config, |config, it| overlaid(&config, &it))
}

fn config(context: &RenderContext, traits: &Traits) -> Value {
    let (versions, Traits { plugins, can_lower_oom_scores, .. }) = (&context.versions, traits);
    let mut runtime = json!({
        "restrict_oom_score_adj": !can_lower_oom_scores,
        "disable_hugetlb_controller": true,
        "cni": {"conf_dir": layout::CNI_CONF},
        "containerd": {"runtimes": {"runc": {
            "runtime_type": RUNC_SHIM,
            "options": {"SystemdCgroup": true, "BinaryName": Program::Runc.of(versions).executable()},
        }}},
    });
    for handler in traits.handlers.iter().map(|it| &context.cluster.hosts.handlers[*it]) {
        let entry = &mut runtime["containerd"]["runtimes"][&handler.name];
        entry["runtime_type"] = json!(handler.shim);
        if handler.shim == RUNC_SHIM {
            let binary = handler.binary.clone().unwrap_or(Program::Runc.of(versions).executable());
            entry["options"] = json!({"SystemdCgroup": true, "BinaryName": binary});
        }
    }
    if versions.containerd_has_cni_bin_dirs() {
        runtime["cni"]["bin_dirs"] = json!([plugins]);
    } else {
        runtime["cni"]["bin_dir"] = json!(plugins);
    }
    let (sandbox, registry) = (Image::Sandbox.name(), json!({"config_path": layout::REGISTRIES}));
    if versions.containerd_has_config_v3() {
        json!({"version": 3, "plugins": {
            "io.containerd.cri.v1.images": {"pinned_images": {"sandbox": sandbox}, "registry": registry},
            "io.containerd.cri.v1.runtime": runtime,
        }})
    } else {
        runtime["sandbox_image"] = json!(sandbox);
        runtime["registry"] = registry;
        json!({"version": 2, "plugins": {"io.containerd.grpc.v1.cri": runtime}})
    }
}
