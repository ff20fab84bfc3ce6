//! The names that a KubeletConfiguration may hold. The kubelet itself only logs an unknown one.

use serde_json::Value;

use super::Fields;
use crate::base::text::{closest, list};

/// The last Kubernetes minor whose fields are all listed here.
const LAST_LISTED: u32 = 36;

/// Those of Kubernetes 1.32.
const FIELDS: &str = "\
    address allowedUnsafeSysctls apiVersion authentication authorization cgroupDriver cgroupRoot \
    cgroupsPerQOS clusterDNS clusterDomain configMapAndSecretChangeDetectionStrategy \
    containerLogMaxFiles containerLogMaxSize containerLogMaxWorkers containerLogMonitorInterval \
    containerRuntimeEndpoint contentType cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy \
    cpuManagerPolicyOptions cpuManagerReconcilePeriod crashLoopBackOff enableContentionProfiling \
    enableControllerAttachDetach enableDebugFlagsHandler enableDebuggingHandlers \
    enableProfilingHandler enableServer enableSystemLogHandler enableSystemLogQuery \
    enforceNodeAllocatable eventBurst eventRecordQPS evictionHard evictionMaxPodGracePeriod \
    evictionMinimumReclaim evictionPressureTransitionPeriod evictionSoft evictionSoftGracePeriod \
    failCgroupV1 failSwapOn featureGates fileCheckFrequency hairpinMode healthzBindAddress \
    healthzPort httpCheckFrequency imageGCHighThresholdPercent imageGCLowThresholdPercent \
    imageMaximumGCAge imageMinimumGCAge imageServiceEndpoint iptablesDropBit \
    iptablesMasqueradeBit kernelMemcgNotification kind kubeAPIBurst kubeAPIQPS kubeletCgroups \
    kubeReserved kubeReservedCgroup localStorageCapacityIsolation logging makeIPTablesUtilChains \
    maxOpenFiles maxParallelImagePulls maxPods memoryManagerPolicy memorySwap \
    memoryThrottlingFactor nodeLeaseDurationSeconds nodeStatusMaxImages \
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podCIDR podLogsDir \
    podPidsLimit podsPerCore port protectKernelDefaults providerID qosReserved readOnlyPort \
    registerNode registerWithTaints registryBurst registryPullQPS reservedMemory \
    reservedSystemCPUs resolvConf rotateCertificates runOnce runtimeRequestTimeout \
    seccompDefault serializeImagePulls serverTLSBootstrap showHiddenMetricsForVersion \
    shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods \
    singleProcessOOMKill staticPodPath staticPodURL staticPodURLHeader \
    streamingConnectionIdleTimeout syncFrequency systemCgroups systemReserved \
    systemReservedCgroup tlsCertFile tlsCipherSuites tlsMinVersion tlsPrivateKeyFile \
    topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope tracing \
    volumePluginDir volumeStatsAggPeriod";

/// Later fields, each with the minor that brought it.
const ADDED: &[(&str, u32)] = &[
    ("imagePullCredentialsVerificationPolicy", 33),
    ("mergeDefaultEvictionSettings", 33),
    ("preloadedImagesVerificationAllowlist", 33),
    ("userNamespaces", 33),
    ("memoryReservationPolicy", 36),
    ("tlsCurvePreferences", 36),
    ("defaultPodSysctls", 37),
];

const SIGNALS: &str = "memory.available allocatableMemory.available nodefs.available \
    nodefs.inodesFree imagefs.available imagefs.inodesFree containerfs.available \
    containerfs.inodesFree pid.available";

/// The keys of the map at `place`, or of each item of the list there. `None` if any key will do.
fn keys(place: &str) -> Option<&'static str> {
    Some(match place {
        "" => FIELDS,
        "crashLoopBackOff" => "maxContainerRestartPeriod",
        "evictionHard" | "evictionSoft" | "evictionSoftGracePeriod" | "evictionMinimumReclaim" => {
            SIGNALS
        }
        "kubeReserved" | "systemReserved" => "cpu memory ephemeral-storage pid",
        "logging" => "format flushFrequency verbosity vmodule options",
        "logging.options" => "text json",
        "logging.options.text" | "logging.options.json" => "splitStream infoBufferSize",
        "logging.vmodule" => "filePattern verbosity",
        "memorySwap" => "swapBehavior",
        "qosReserved" => "memory",
        "reservedMemory" => "numaNode limits",
        "shutdownGracePeriodByPodPriority" => "priority shutdownGracePeriodSeconds",
        "tracing" => "endpoint samplingRatePerMillion",
        "userNamespaces" => "idsPerPod",
        _ => return None,
    })
}

/// A name that the kubelet would ignore or refuse.
#[derive(Debug, PartialEq)]
pub struct UnknownField {
    /// Its keys and indexes, from the top of the config.
    pub path: String,
    pub message: String,
    pub hint: String,
    /// False if it may be a field of a Kubernetes that is newer than these lists.
    pub is_certain: bool,
}

/// Every such name, for a kubelet of the Kubernetes minor `minor`.
pub fn unknown(config: &Fields, minor: u32) -> Vec<UnknownField> {
    let mut found = Vec::new();
    check(config, "", "", minor, &mut found);
    found
}

/// `place` is `path` without its indexes.
fn check(map: &Fields, place: &str, path: &str, minor: u32, found: &mut Vec<UnknownField>) {
    let Some(listed) = keys(place) else { return };
    let added = || ADDED.iter().copied().filter(|_| place.is_empty());
    let known = || {
        let added = added().filter(|(_, since)| *since <= minor).map(|(name, _)| name);
        listed.split(' ').chain(added)
    };
    let child = |parent: &str, key: &str| match parent {
        "" => key.to_owned(),
        _ => format!("{parent}.{key}"),
    };
    for (key, value) in map {
        let (inner, path) = (child(place, key), child(path, key));
        if known().any(|name| name == key) {
            if let Value::Object(map) = value {
                check(map, &inner, &path, minor, found);
            }
            for (index, item) in crate::base::json::items(value).enumerate() {
                if let Value::Object(map) = item {
                    check(map, &inner, &format!("{path}.{index}"), minor, found);
                }
            }
            continue;
        }
        let meant = closest(key, known());
        let is_certain = minor <= LAST_LISTED || meant.is_some();
        let hint = match (added().find(|(name, _)| name == key), meant) {
            (Some((_, since)), _) => format!("it came with Kubernetes 1.{since}"),
            (_, Some(meant)) => format!("did you mean `{meant}`?"),
            _ if !is_certain => {
                "it is passed on; if it is unknown there too, the kubelet ignores it".to_owned()
            }
            _ if place.is_empty() => {
                "see the fields of the KubeletConfiguration, v1beta1".to_owned()
            }
            _ => format!("the keys here are {}", list(known())),
        };
        let message = match is_certain {
            true => format!("the kubelet of Kubernetes 1.{minor} has no `{inner}`"),
            false => format!("Ironkeel knows no `{inner}` in the kubelet of Kubernetes 1.{minor}"),
        };
        found.push(UnknownField { path, message, hint, is_certain });
    }
}
