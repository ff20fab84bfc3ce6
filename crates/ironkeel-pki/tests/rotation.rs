//! What a keyring accepts and uses in each phase of a rotation.

use ironkeel_core::model::cert::Authority;
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::rotation::Target;
use ironkeel_pki::new_keyring;

const NOW: i64 = 1_800_000_000;

fn two() -> [Keyring; 2] {
    [(); 2].map(|()| new_keyring(NOW).expect("a keyring"))
}

/// `ACCEPTED, uses USED` for the cluster's CA, the token key and the encryption key.
fn standing(keys: &Keyring, sets: &[Keyring; 2]) -> [String; 3] {
    let names = |holds: &dyn Fn(&Keyring) -> bool| {
        let held = ["old", "new"].into_iter().zip(sets).filter(|(_, set)| holds(set));
        Vec::from_iter(held.map(|(name, _)| name)).join("+")
    };
    let ca = |set: &Keyring| set.authorities[&Authority::ClusterCa].clone();
    let secret = |set: &Keyring| set.encryption_keys[0].secret.expose().to_owned();
    [
        (
            names(&|set| ca(keys).trust.contains(&ca(set).cert)),
            names(&|set| ca(keys).key.expose() == ca(set).key.expose()),
        ),
        (
            names(&|set| keys.service_account_public.contains(&set.service_account_public)),
            names(&|set| keys.service_account_key.expose() == set.service_account_key.expose()),
        ),
        (
            names(&|set| keys.encryption_keys.iter().any(|key| key.secret.expose() == secret(set))),
            names(&|set| secret(keys) == secret(set)),
        ),
    ]
    .map(|(accepted, used)| format!("{accepted}, uses {used}"))
}

#[test]
fn the_new_is_accepted_before_it_is_used_and_the_old_goes_last() {
    let sets = two();
    let mut keys = sets[0].clone();
    keys.begin_rotation(Target::ALL.into(), &sets[1], &[]);
    for (expected, for_people) in [
        ("old+new, uses old", 0),
        ("old+new, uses old", 1),
        ("old+new, uses new", 1),
        ("old+new, uses new", 1),
        ("new, uses new", 1),
    ] {
        // A run may end anywhere, and the next has only what was stored.
        keys =
            serde_json::from_str(&serde_json::to_string(&keys).expect("JSON")).expect("a keyring");
        assert_eq!(standing(&keys, &sets), [expected; 3]);
        let signer = keys.signer_for_people().expect("a CA");
        assert_eq!(signer.cert, sets[for_people].authorities[&Authority::ClusterCa].cert);
        let generation = keys.generation;
        keys.advance_rotation(NOW);
        assert!(keys.generation > generation);
    }
    assert!(
        keys.rotation.is_none() && keys.encryption_keys[0].name != sets[0].encryption_keys[0].name
    );
    assert_eq!(standing(&keys, &sets), ["new, uses new"; 3]);
}

#[test]
fn an_expired_ca_is_replaced_outright_and_the_rest_stays() {
    let sets = two();
    let mut keys = sets[0].clone();
    keys.begin_rotation([Target::ClusterCa].into(), &sets[1], &[Authority::ClusterCa]);
    assert_eq!(standing(&keys, &sets), ["new, uses new", "old, uses old", "old, uses old"]);
}
