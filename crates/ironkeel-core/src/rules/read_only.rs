//! What the agent of the read-only account may ask of the Kubernetes API.
//!
//! It calls with full rights, since a dry run needs those of the real write. Names and paths come
//! from the caller, so each request is judged as it leaves, whatever it was made for.

/// These store nothing.
const REVIEWS: [&str; 2] = [
    "/apis/authentication.k8s.io/v1/tokenreviews",
    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
];
/// For an audience that no server takes, and it never leaves the agent.
const PROBE_TOKEN: &str = "/api/v1/namespaces/default/serviceaccounts/default/token";

/// The kinds of Ironkeel's own objects, which are the only ones that the caller gets to see whole.
const OWN_RESOURCES: [&str; 13] = [
    "clusterrolebindings",
    "clusterroles",
    "configmaps",
    "deployments",
    "gatewayclasses",
    "ingressclasses",
    "poddisruptionbudgets",
    "runtimeclasses",
    "serviceaccounts",
    "services",
    "storageclasses",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
];

/// The namespace, and the segments from the resource on. `None` for what servers might read in another way.
fn parse(path: &str) -> Option<(Option<&str>, Vec<&str>)> {
    let segments = Vec::from_iter(path.strip_prefix('/')?.split('/'));
    let is_plain = |it: &&str| !["", ".", ".."].contains(it) && !it.contains(['%', '?', '#', '\\']);
    let rest = match segments[..] {
        _ if !segments.iter().all(is_plain) => return None,
        ["api", _, ..] => &segments[2..],
        ["apis", _, _, ..] => &segments[3..],
        ["metrics"] => &[],
        _ => return None,
    };
    Some(match rest {
        ["namespaces", namespace, below @ ..] if !below.is_empty() => {
            (Some(namespace), below.to_vec())
        }
        _ => (None, rest.to_vec()),
    })
}

/// Subresources lead into pods, nodes and Services, where even a GET or a dry run can act.
pub fn may_send(method: &str, path: &str, query: &str) -> bool {
    let is_dry_run = query.split('&').any(|pair| pair == "dryRun=All");
    match parse(path).as_ref().map(|(_, segments)| &segments[..]) {
        _ if method == "POST" && (REVIEWS.contains(&path) || path == PROBE_TOKEN) => true,
        Some(["nodes", _, "proxy", "healthz", "ping"]) => method == "GET",
        Some([] | [_] | [_, _]) => {
            method == "GET" || (is_dry_run && ["POST", "PATCH"].contains(&method))
        }
        _ => false,
    }
}

/// Whether the object at `path` may be handed to the caller.
pub fn may_show(path: &str) -> bool {
    parse(path).is_some_and(|(namespace, segments)| {
        namespace.is_none_or(|it| it == "kube-system")
            && matches!(segments[..], [resource, _] if OWN_RESOURCES.contains(&resource))
    })
}

#[test]
fn nothing_is_written_and_no_path_leads_further_than_an_object() {
    let map = "/api/v1/namespaces/kube-system/configmaps/x";
    assert!(
        may_send("GET", map, "")
            && may_send("PATCH", map, "force=true&dryRun=All")
            && may_show(map)
    );
    for (method, query) in
        [("PATCH", ""), ("POST", "dryRun="), ("DELETE", "dryRun=All"), ("PUT", "x=dryRun=All")]
    {
        assert!(!may_send(method, map, query), "{method} {query}");
    }
    for path in [
        "/api/v1/namespaces/a/pods/b/exec",
        "/api/v1/namespaces/a/services/b/proxy/",
        "/api/v1/nodes/a/proxy/logs/syslog",
        "/api/v1/namespaces/kube-system/configmaps/../secrets/x",
        "/api/v1/namespaces/kube-system/configmaps/..%2Fsecrets%2Fx",
        "/debug/pprof/heap",
    ] {
        assert!(
            !may_send("GET", path, "") && !may_send("PATCH", path, "dryRun=All") && !may_show(path),
            "{path}"
        );
    }
    let hidden = [
        "/api/v1/namespaces/kube-system/secrets/x",
        "/api/v1/watch/secrets",
        "/api/v1/namespaces/a/configmaps/b",
    ];
    assert!(!hidden.into_iter().any(may_show));
}
