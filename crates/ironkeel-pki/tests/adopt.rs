//! CAs of the user's own, as stock openssl writes them.

use std::process::Command;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::state::keyring::Signer;
use ironkeel_pki::{adopt_authority, keep_apart};
use tempfile::TempDir;

const CA: &str = "-addext basicConstraints=CA:TRUE";
const EC: &str = "ecparam -genkey -name prime256v1";

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().expect("a directory"))
    }

    /// The certificate and the key.
    fn make(&self, name: &str, key: &str, options: &str) -> [String; 2] {
        let request = format!(
            "req -x509 -config /dev/null -subj /CN={name} -key {name}.key -passin pass:word -out {name}.crt {options}"
        );
        for words in [format!("{key} -out {name}.key"), request] {
            let ran = Command::new("openssl")
                .current_dir(&self.0)
                .args(words.split_whitespace())
                .output();
            assert!(ran.as_ref().is_ok_and(|ran| ran.status.success()), "{words}: {ran:?}");
        }
        ["crt", "key"].map(|end| {
            std::fs::read_to_string(self.0.path().join(format!("{name}.{end}"))).expect("a file")
        })
    }
}

fn adopt([cert, key]: &[String; 2], days_on: i64) -> Result<Signer, String> {
    let now = std::time::UNIX_EPOCH.elapsed().expect("a clock").as_secs().cast_signed();
    adopt_authority(cert, &Secret::new(key.clone()), now + days_on * 86_400)
}

#[test]
fn each_key_format_is_taken_however_it_was_saved() {
    let desk = Desk::new();
    for kind in [
        "genrsa -traditional",
        "genrsa",
        EC,
        "ecparam -genkey -name secp384r1 -noout",
        "genpkey -algorithm ed25519",
    ] {
        let pair = desk.make("ca", kind, CA);
        let saved: [fn(String) -> String; 3] = [
            |text| text,
            |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
            |text| format!("Bag Attributes\n{}", text.trim_end()),
        ];
        for save in saved {
            assert_eq!(
                adopt(&pair.clone().map(save), 0).map(|signer| signer.trust),
                Ok(pair[0].clone()),
                "{kind}"
            );
        }
    }
}

#[test]
fn one_that_will_not_do_is_refused_with_the_reason() {
    let desk = Desk::new();
    let good = desk.make("good", EC, CA);
    for (pair, days_on, reason) in [
        (desk.make("a", EC, "-addext basicConstraints=CA:FALSE"), 0, "not that of a CA"),
        (
            desk.make("b", EC, &format!("{CA} -addext extendedKeyUsage=serverAuth")),
            0,
            "both servers and clients",
        ),
        (
            desk.make("c", "genpkey -algorithm ed25519 -aes128 -pass pass:word", CA),
            0,
            "has a passphrase",
        ),
        ([good[0].clone(), desk.make("d", EC, CA)[1].clone()], 0, "does not belong"),
        ([good[1].clone(), good[1].clone()], 0, "holds no certificate"),
        (good.clone(), 31, "it expired at"),
        (good.clone(), -1, "not valid until"),
    ] {
        let refusal = adopt(&pair, days_on).err().unwrap_or_default();
        assert!(refusal.contains(reason), "{reason}: {refusal}");
    }
}

#[test]
fn siblings_are_apart_and_a_parent_is_not() {
    let desk = Desk::new();
    let [root, _] = desk.make("root", EC, CA);
    let [[a, _], [b, _]] =
        ["a", "b"].map(|name| desk.make(name, EC, &format!("{CA} -CA root.crt -CAkey root.key")));
    let apart = |other: &String| {
        keep_apart(&[(Authority::ClusterCa, a.clone()), (Authority::EtcdCa, other.clone())].into())
            .is_ok()
    };
    assert_eq!([&b, &a, &root].map(apart), [true, false, false]);
}
