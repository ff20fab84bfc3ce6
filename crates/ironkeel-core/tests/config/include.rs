//! Settings that come from other files.

use super::*;

fn with_shared(own: &str, shared: &str) -> config::Parsed {
    config::parse_with(&with(own), |path| match path {
        "shared.yaml" => Ok(shared.to_owned()),
        "first.yaml" => {
            Ok("rollout: {drainTimeout: 1m, maxUnavailable: 9}\napi: {port: 7443}".to_owned())
        }
        _ => Err(format!("cannot read {path}")),
    })
}

#[test]
fn the_later_file_wins_key_by_key_and_only_null_takes_away() {
    let shared = "rollout: {drainTimeout: 2m}\napi: {certSANs: [a.test, b.test]}\ndns: {replicas: 5}\npki: {leafLifetime: 9d}";
    let own = "include: [first.yaml, shared.yaml]\napi: {certSANs: [c.test]}\ndns: null\npki:\n  # leafLifetime: 1d";
    let parsed = with_shared(own, shared);
    let alone = with(
        "rollout: {drainTimeout: 2m, maxUnavailable: 9}\napi: {port: 7443, certSANs: [c.test]}\npki: {leafLifetime: 9d}",
    );
    assert_eq!(parsed.cluster, Some(valid(&alone)), "{:?}", parsed.diagnostics);
    let digest = |it: config::Parsed| config::settings_digest(&it.written.expect("its values"));
    assert_eq!(digest(parsed), digest(config::parse(&alone)));
}

#[test]
fn a_mistake_is_placed_in_its_own_file() {
    for (own, shared, place, message) in [
        (
            "",
            "# é\r\nrollout:\r\n  drainTimeout: soon\r\n",
            (Some("shared.yaml"), 3, 17),
            "not a duration",
        ),
        ("", "\nrolout: {}", (Some("shared.yaml"), 2, 1), "unknown key"),
        ("", "a: [\n", (Some("shared.yaml"), 2, 1), "not YAML"),
        ("", "include: first.yaml", (Some("shared.yaml"), 1, 1), "cannot include"),
        ("", "- a", (Some("shared.yaml"), 1, 1), "must be a map"),
        ("\napi: {port: none}", "api: {port: 1}", (None, 6, 13), "not valid"),
        (", gone.yaml", "{}", (None, 5, 24), "cannot read gone.yaml"),
    ] {
        let own = if own.starts_with(',') {
            format!("include: [shared.yaml{own}]")
        } else {
            format!("include: shared.yaml{own}")
        };
        let parsed = with_shared(&own, shared);
        let [found] = &parsed.diagnostics[..] else { panic!("{:#?}", parsed.diagnostics) };
        assert!(parsed.cluster.is_none() && found.message.contains(message), "{found:?}");
        assert_eq!((found.file.as_deref(), found.line, found.column), place, "{found:?}");
    }
}

#[test]
fn a_read_only_key_brings_no_options_and_a_health_gate_is_of_one_kind() {
    let key = format!("ssh-ed25519 AAAA{}", "C".repeat(64));
    assert_eq!(
        valid(&with(&format!("readOnly: {{keys: ['{key} ci@runner']}}"))).read_only_keys,
        [key.as_str()]
    );
    refused(&[
        (with(&format!("readOnly: {{keys: [§'pty {key}']}}")), "not one public SSH key"),
        (with(&format!("readOnly: {{keys: [§\"{key}\\n{key}\"]}}")), "a line break"),
        (with("rollout: {healthGate: {command: [x], §kind: Job}}"), "not both"),
    ]);
}
