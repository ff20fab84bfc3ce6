//! What goes with an add-on's objects, and that no more is done than was confirmed.

use serde_json::{Value, json};

use super::consent::Terminal;
use crate::harness::{Lab, PATIENCE, checks, eventually, require};

const ALLOW: &str = "--allow-addon-data-loss";
const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: databases.db.test}
spec:
  group: db.test
  scope: Namespaced
  names: {kind: Database, plural: databases}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";
const CLAIM: &str = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}";

#[test]
fn no_data_goes_and_nothing_runs_unasked() {
    let lab = Lab::cluster("--controllers 1 --workers 0");
    lab.kubectl("create -f -").input(DEFINITION).ok();
    lab.add_section("addons: []");
    checks!(
        lab,
        a_new_chart_is_asked_for_once_it_is_listed,
        a_renamed_owner_keeps_its_claim,
        a_finalizer_holds_its_object,
        a_retention_policy_is_asked_for,
        a_chart_loses_nothing_by_a_failed_revision_or_a_hook,
        only_what_was_shown_runs,
        what_cannot_be_listed_is_not_absent,
    );
}

/// Writes a scratch file, which `cluster.yaml` knows as `../NAME`.
fn put(lab: &Lab, name: &str, content: &str) {
    let path = lab.scratch(name);
    std::fs::create_dir_all(path.parent().expect("a directory")).expect("room for a directory");
    std::fs::write(path, content).expect("room for a file");
}

/// Makes these manifests the file's one add-on.
fn set_manifests(lab: &Lab, name: &str, text: &str) {
    put(lab, &format!("{name}.yaml"), text);
    lab.set_line(
        "addons: ",
        &format!("[{{name: {name}, manifests: ../{name}.yaml, timeout: 30s}}]"),
    );
}

/// Makes a chart of this one template the file's one add-on.
fn set_chart(lab: &Lab, name: &str, template: &str) {
    put(
        lab,
        &format!("{name}/Chart.yaml"),
        &format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"),
    );
    put(lab, &format!("{name}/templates/all.yaml"), template);
    lab.set_line("addons: ", &format!("[{{name: {name}, chart: ../{name}, timeout: 30s}}]"));
}

fn map(name: &str, word: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{word: {word}}}\n"
    )
}

fn database(metadata: &str, instances: u32) -> String {
    format!(
        "---\n{{apiVersion: db.test/v1, kind: Database, metadata: {{{metadata}}}, spec: {{instances: {instances}}}}}\n"
    )
}

fn claim(metadata: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {{{metadata}}}\nspec: {CLAIM}\n"
    )
}

/// The metadata of an object that `owner` owns, as an operator would make it.
fn owned(lab: &Lab, name: &str, owner: &str) -> String {
    let Value::Object(owner) = lab.get(owner) else { panic!("an object") };
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"],
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    format!("name: {name}, ownerReferences: [{reference}]")
}

#[track_caller]
fn assert_stays(lab: &Lab, object: &str) {
    assert_eq!(lab.get(object)["metadata"]["deletionTimestamp"], Value::Null, "{object}");
}

#[track_caller]
fn await_gone(lab: &Lab, object: &str) {
    lab.kubectl("wait --for=delete --timeout=120s").words(object).ok();
}

fn a_new_chart_is_asked_for_once_it_is_listed(lab: &Lab) {
    set_chart(lab, "first", &map("first", "a"));
    let mut talk = Terminal::open(lab, "apply");
    let plan = talk.question(1);
    assert!(plan.contains("the objects of the add-on first cannot be listed"), "{plan}");
    talk.answer("y");
    let rest = talk.question(2);
    assert!(rest.contains("+ ConfigMap/first in default"), "{rest}");
    lab.kubectl("get configmap first").fails();
    talk.answer("y");
    assert_eq!(talk.command.finish().code, Some(0));
    assert_stays(lab, "configmap first");

    // With `helm` there the plan has them, also those of a kind that the chart itself brings.
    let own = |text: &str| text.replace("db.test", "own.test");
    set_chart(lab, "second", &(map("second", "a") + &own(&database("name: own", 1))));
    put(lab, "second/crds/own.yaml", &own(DEFINITION));
    let plan = lab.ironkeel("plan").ok();
    plan.says("+ ConfigMap/second").says("+ Database/own").never_says("cannot be listed");
    plan.says("+ CustomResourceDefinition/databases.own.test");
    lab.kubectl("get crd databases.own.test").fails();
}

fn a_renamed_owner_keeps_its_claim(lab: &Lab) {
    set_manifests(lab, "shop", &database("name: old", 2));
    lab.apply().ok();
    let between =
        map("between", "a").replace("name: between", &owned(lab, "between", "database old"));
    lab.kubectl("create -f -").input(between).ok();
    lab.kubectl("create -f -").input(claim(&owned(lab, "data", "configmap between"))).ok();

    set_manifests(lab, "shop", &database("name: new", 2));
    let applied = lab.apply().ok();
    assert_stays(lab, "database old");
    applied
        .says("PersistentVolumeClaim/data in default, which Database/old in default owns")
        .says(ALLOW);

    set_manifests(lab, "shop", &database("name: old", 1));
    lab.apply().exits(1).says("PersistentVolumeClaim/data in default, if its operator drops it");
    assert_eq!(lab.get("database old")["spec"]["instances"], 2);

    set_manifests(lab, "shop", &database("name: new", 2));
    lab.apply().arg(ALLOW).ok();
    await_gone(lab, "database/old");
}

fn a_finalizer_holds_its_object(lab: &Lab) {
    let guarded = database("name: guarded, finalizers: [db.test/drop-volumes]", 1);
    set_manifests(lab, "guard", &(guarded + &map("plain", "a") + &map("stays", "a")));
    lab.apply().ok();
    set_manifests(lab, "guard", &map("stays", "a"));
    let applied = lab.apply().ok();
    assert_stays(lab, "database guarded");
    applied.says("the finalizer db.test/drop-volumes of Database/guarded");
    await_gone(lab, "configmap/plain");
}

fn a_retention_policy_is_asked_for(lab: &Lab) {
    let set = |replicas: u32| {
        let pod = json!({"terminationGracePeriodSeconds": 0, "containers": [
            {"name": "main", "image": "lab.test/busybox:1", "args": ["sleep", "100000"]},
        ]});
        let spec = json!({
            "replicas": replicas, "selector": {"matchLabels": {"app": "store"}},
            "template": {"metadata": {"labels": {"app": "store"}}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}}],
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete", "whenScaled": "Delete"},
        });
        format!(
            "---\n{}\n",
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "store"}, "spec": spec})
        )
    };
    set_manifests(lab, "store", &set(0));
    lab.apply().ok();
    lab.kubectl("scale statefulset store --replicas=1").ok();
    lab.kubectl("wait --for=create --timeout=120s pvc/data-store-0").ok();
    let lost = "PersistentVolumeClaim/data-store-0 in default, by the retention policy";
    lab.apply().exits(1).says(lost);
    assert_eq!(lab.get("statefulset store")["spec"]["replicas"], 1);

    // Its pod never starts, since the lab has no volumes.
    let idle = json!({"spec": {"replicas": 0, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Retain"}}});
    lab.kubectl("patch statefulset store -p").arg(idle.to_string()).ok();
    set_manifests(lab, "store", &map("store", "a"));
    lab.apply().ok().says(lost);
    assert_stays(lab, "statefulset store");
}

fn a_chart_loses_nothing_by_a_failed_revision_or_a_hook(lab: &Lab) {
    let hook = "---\napiVersion: v1\nkind: Pod\nmetadata: {name: sweep, annotations: {helm.sh/hook: pre-delete}}\n\
                spec: {restartPolicy: Never, containers: [{name: main, image: 'lab.test/busybox:1', args: ['true']}]}\n";
    let apply = |parts: &[&str]| {
        set_chart(lab, "vault", &parts.concat());
        lab.apply()
    };
    let (sound, data) = (map("vault", "a"), claim("name: vault"));
    apply(&[&sound, &data]).ok();
    // This revision lacks the claim, and fails before it deletes anything.
    apply(&[&sound.replace("word:", "not a key:")]).arg(ALLOW).exits(1).says("not a key");
    assert_stays(lab, "pvc vault");
    apply(&[&sound]).exits(1).says("PersistentVolumeClaim/vault in default");
    assert_stays(lab, "pvc vault");

    apply(&[&sound, hook]).arg(ALLOW).ok();
    await_gone(lab, "pvc/vault");
    let as_hook = claim("name: seed, annotations: {helm.sh/hook: pre-upgrade}");
    lab.kubectl("create -f -").input(claim("name: seed")).ok();
    apply(&[&sound, hook, &as_hook]).exits(1).says("PersistentVolumeClaim/seed in default");

    lab.set_line("addons: ", "[]");
    lab.apply().arg("--prune").ok().says("the chart's hook Pod/sweep");
    assert_stays(lab, "configmap vault");
}

fn only_what_was_shown_runs(lab: &Lab) {
    let word = |name: &str| lab.get(&format!("configmap {name}"))["data"]["word"].clone();
    let set = |word: &str| set_manifests(lab, "pair", &(map("one", word) + &map("two", "a")));
    set("a");
    lab.apply().ok();

    set("shown");
    let mut talk = Terminal::open(lab, "apply -o text");
    talk.question(1);
    set("later");
    talk.answer("y");
    assert_eq!(talk.command.finish().code, Some(0));
    assert_eq!(word("one"), "shown");

    let mut talk = Terminal::open(lab, "apply --output text");
    talk.question(1);
    lab.kubectl("patch configmap two -p").arg(r#"{"data": {"word": "by hand"}}"#).ok();
    talk.answer("y");
    let again = talk.question(2);
    assert!(again.contains("by hand"), "{again}");
    talk.answer("n");
    assert_eq!(talk.command.finish().code, Some(1));
    assert_eq!([word("one"), word("two")], ["shown", "by hand"]);
}

/// A kind whose conversion webhook is gone cannot be listed, and one of its objects may be an owner.
fn what_cannot_be_listed_is_not_absent(lab: &Lab) {
    set_manifests(lab, "last", &(map("doubted", "a") + &map("last", "a")));
    lab.apply().ok();
    lab.kubectl("create -f -").input(database("name: unreadable", 1)).ok();
    let version = |name: &str, storage: bool| json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "default", "name": "gone"}}});
    let patch = json!({"spec": {"versions": [version("v1", false), version("v2", true)], "conversion": {"strategy": "Webhook", "webhook": webhook}}});
    lab.kubectl("patch crd databases.db.test --type=merge -p").arg(patch.to_string()).ok();
    eventually("the kind cannot be listed", PATIENCE, || {
        let listed = lab.kubectl("get --raw /apis/db.test/v2/databases?limit=500").run();
        require(listed.mentions("conversion webhook"), listed)
    });
    set_manifests(lab, "last", &map("last", "a"));
    let applied = lab.apply().ok();
    assert_stays(lab, "configmap doubted");
    applied.says("which is unknown: cannot list databases");
}
