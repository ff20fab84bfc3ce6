//! Keeps secrets out of text that is shown or bundled.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex_lite::Regex;
use serde_json::Value;

pub const MARK: &str = "REDACTED";
const LONGEST_QUOTED: usize = 8192;

/// What looks like a secret. The first group stays.
static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"()-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
        // One whose start was cut off.
        r"()^(?s:.*)-----END [A-Z ]*PRIVATE KEY-----",
        // A key in base64 once more, as in a kubeconfig.
        r"()LS0tLS1CRUdJTi[A-Za-z0-9+/=]{40,}",
        r"()eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(?i)(authorization\W{1,6}(?:bearer|basic) )[\w.~+/=-]{8,}",
        r"(://[^/\s:@]+:)[^/\s]+(?:@)",
        r#"(?i)((?:password|passwd|secret|api[_-]?key|token)\\?"?(?:=|: ?)\\?")[^"\\]{6,}"#,
        r#"(?i)((?:password|passwd|secret|api[_-]?key|token)=)[^\s"\\&/][^\s"\\&]{5,}"#,
    ]
    .iter()
    .map(|shape| Regex::new(shape).expect("a fixed pattern"))
    .collect()
});
/// Every shape holds one of these, and looking for them is far quicker.
const SIGNS: [&str; 9] =
    ["private key", "ls0tls1", "eyj", "authorization", "@", "passw", "secret", "key", "token"];

/// Removes the secrets that it knows, and whatever looks like one.
#[derive(Default)]
pub struct Redactor {
    known: BTreeSet<String>,
}

pub fn names_a_secret(key: &str) -> bool {
    // Backwards and with no copy, since a plan asks this of nearly every line of every file.
    let key = key.strip_suffix(['s', 'S']).unwrap_or(key);
    let letters = key.bytes().rev().filter(|it| !b"_-".contains(it));
    let letters = letters.map(|it| it.to_ascii_lowercase());
    [
        "password",
        "passwd",
        "secret",
        "token",
        "credential",
        "authorization",
        "apikey",
        "secretkey",
        "accesskey",
        "privatekey",
        "bindpw",
    ]
    .iter()
    .any(|word| letters.clone().take(word.len()).eq(word.bytes().rev()))
}

/// Whether a setting's value could be a secret, if its name says so.
fn is_worth_hiding(value: &str) -> bool {
    !["", "true", "false"].contains(&value.trim_matches([' ', '"', '\'', '\\', '\r', '\n']))
}

/// A file of flags, variables or YAML without the values that are secrets by their name or their shape.
pub fn settings(text: &str) -> String {
    let (mut clean, mut is_secret_list) = (String::with_capacity(text.len()), false);
    for line in text.split_inclusive('\n') {
        let item = line.trim_start().strip_prefix("- ").filter(|_| is_secret_list);
        let mut signs = line.match_indices(['=', ':']).map(|(at, _)| at);
        let sign = signs.find(|at| names_a_secret(line[..*at].trim_end_matches([' ', '"'])));
        let value = item.or(sign.map(|at| &line[at + 1..]));
        is_secret_list = item.is_some() || value.is_some_and(|it| it.trim().is_empty());
        match value.filter(|it| is_worth_hiding(it)) {
            Some(value) => {
                let start = line.len() - value.trim_start().len();
                clean.extend([&line[..start], MARK, &line[line.trim_end().len()..]]);
            }
            None => clean.push_str(line),
        }
    }
    // The patterns are too slow for the thousands of files in a large plan.
    let has_shape = ["PRIVATE KEY", "LS0tLS1", "eyJ", "@"].iter().any(|it| clean.contains(it));
    if has_shape { Redactor::default().text(&clean) } else { clean }
}

/// Takes out of a Kubernetes object or a chart's values whatever is a secret by its place or its name.
pub fn object(tree: &mut Value) -> Vec<String> {
    fn walk(tree: &mut Value, is_secret: bool, found: &mut Vec<String>) {
        let holds_data = tree["kind"] == "Secret";
        // As in a container's `env`.
        let names_value = tree["name"].as_str().is_some_and(names_a_secret);
        match tree {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, inner)| {
                let by_place = (holds_data && ["data", "stringData"].contains(&key.as_str()))
                    || (names_value && key == "value");
                let by_name = names_a_secret(key) && !inner.is_object() && !inner.is_array();
                walk(inner, is_secret || by_place || by_name, found);
            }),
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, is_secret, found)),
            Value::String(_) | Value::Number(_) if is_secret => {
                found.push(tree.as_str().map_or(tree.to_string(), str::to_owned));
                *tree = MARK.into();
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    walk(tree, false, &mut found);
    found
}

impl Redactor {
    /// Line by line too, since logs split a key's text so.
    pub fn learn(&mut self, secret: &str) {
        let lines = secret.lines().map(str::trim).filter(|line| !line.starts_with("-----"));
        // The last line of a key can be a few characters, which occur anywhere.
        let least = if secret.contains("-----") { 12 } else { 1 };
        self.known.extend(lines.filter(|line| line.len() >= least).map(str::to_owned));
    }

    /// Also as a template commonly encodes it, and as an error quotes it.
    pub fn learn_in_any_form(&mut self, secret: &str) {
        self.learn(secret);
        let quoted = |text: &str| {
            let json = Value::from(text).to_string();
            json[1..json.len() - 1].to_owned()
        };
        // The rest are too long to be quoted whole.
        if secret.len() <= LONGEST_QUOTED {
            let forms = [
                secret.to_owned(),
                secret.to_uppercase(),
                secret.to_lowercase(),
                BASE64_STANDARD.encode(secret),
            ];
            self.known
                .extend(forms.into_iter().flat_map(|it| [quoted(&quoted(&it)), quoted(&it), it]));
        }
    }

    /// Learns all that `other` knows.
    pub fn extend(&mut self, other: Self) {
        self.known.extend(other.known);
    }

    pub fn text(&self, text: &str) -> String {
        let mut clean = text.to_owned();
        // The longer of two that start alike comes later.
        for secret in self.known.iter().rev().filter(|secret| text.contains(*secret)) {
            clean = clean.replace(secret, MARK);
        }
        let lower = clean.to_ascii_lowercase();
        for shape in SHAPES.iter().filter(|_| SIGNS.iter().any(|sign| lower.contains(sign))) {
            let replace = |found: &regex_lite::Captures| {
                format!("{}{MARK}{}", &found[1], if found[0].ends_with('@') { "@" } else { "" })
            };
            clean = shape.replace_all(&clean, replace).into_owned();
        }
        clean
    }

    /// As one text, since a key spans several.
    pub fn lines(&self, lines: &[String]) -> Vec<String> {
        self.text(&lines.join("\n")).lines().map(str::to_owned).collect()
    }

    /// Takes the secrets out of flags, arguments and kubelet settings, and learns them. Elsewhere
    /// the file holds none.
    pub fn config(&mut self, config: &mut Value) {
        for (key, value) in config.as_object_mut().into_iter().flatten() {
            if ["extraArgs", "config", "args", "command", "values"].contains(&key.as_str())
                || (key == "kubelet" && value["config"].is_null())
            {
                self.free_values(value, false);
            } else if let Value::Array(items) = value {
                items.iter_mut().for_each(|item| self.config(item));
            } else {
                self.config(value);
            }
        }
    }

    fn free_values(&mut self, value: &mut Value, secret: bool) {
        match value {
            Value::Object(map) => {
                map.iter_mut().for_each(|(key, inner)| self.free_values(inner, names_a_secret(key)))
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.free_values(item, secret)),
            Value::String(text) if secret && is_worth_hiding(text) => {
                self.learn(&std::mem::replace(text, MARK.to_owned()))
            }
            Value::String(text) => *text = self.text(text),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_known_escaped_and_encoded() {
        let mut redactor = Redactor::default();
        redactor.learn_in_any_form(r#"ab"c\d"#);
        assert_eq!(redactor.text(r#"ab\"c\\d AB\"C\\D YWIiY1xk"#), "REDACTED REDACTED REDACTED");
    }

    #[test]
    fn what_looks_like_a_secret_goes_and_the_rest_stays() {
        for (dirty, clean) in [
            (
                "a -----BEGIN EC PRIVATE KEY-----\nAAAA\n-----END EC PRIVATE KEY----- b",
                "a REDACTED b",
            ),
            ("cut -----BEGIN PRIVATE KEY-----\nAAAA", "cut REDACTED"),
            ("AAAA\n-----END PRIVATE KEY----- rest", "REDACTED rest"),
            ("saw eyJhbGciOiJSUzI1.eyJhdWQiOlsi.c2ln here", "saw REDACTED here"),
            ("Authorization: Bearer abcdef.0123456789", "Authorization: Bearer REDACTED"),
            ("https://me:p@ss@proxy.test/x", "https://me:REDACTED@proxy.test/x"),
            ("FLAG: --client-secret=\"hunter22\"", "FLAG: --client-secret=\"REDACTED\""),
            ("{\"password\":\"hunter22\"}", "{\"password\":\"REDACTED\"}"),
            ("?token=hunter22&x=1", "?token=REDACTED&x=1"),
        ] {
            assert_eq!(Redactor::default().text(dirty), clean);
        }
        let harmless =
            "--token-auth-file=/etc/tokens.csv: invalid bearer token at https://203.0.113.1:6443/x";
        assert_eq!(Redactor::default().text(harmless), harmless);
    }

    #[test]
    fn a_file_of_settings_loses_only_its_secrets() {
        for (dirty, clean) in [
            ("  \"--client-secret=a b\" \\\n  --v=2\n", "  \"--client-secret=REDACTED\n  --v=2\n"),
            ("Environment=API_TOKEN=x", "Environment=API_TOKEN=REDACTED"),
            ("password = 'x'\r\n", "password = REDACTED\r\n"),
            ("Authorization:\n- Bearer x\nb:\n- c\n", "Authorization:\n- REDACTED\nb:\n- c\n"),
            ("url: https://me:x@proxy.test\n", "url: https://me:REDACTED@proxy.test\n"),
        ] {
            assert_eq!(settings(dirty), clean);
        }
        let harmless =
            "authorization:\n  mode: Webhook\n--use-service-account-credentials=true \\\n";
        assert_eq!(settings(harmless), harmless);
    }

    #[test]
    fn a_secret_flag_is_learnt_from_the_config() {
        let mut config = json!({"ssh": {"sudoPassword": {"env": "PW"}}, "etcd": {"extraArgs": {"x-secret": ["s3"], "auth-token-ttl": ["60"]}}});
        let mut redactor = Redactor::default();
        redactor.config(&mut config);
        assert_eq!(
            config,
            json!({"ssh": {"sudoPassword": {"env": "PW"}}, "etcd": {"extraArgs": {"x-secret": [MARK], "auth-token-ttl": ["60"]}}})
        );
        assert_eq!(redactor.text("bad value s3"), "bad value REDACTED");
    }
}
