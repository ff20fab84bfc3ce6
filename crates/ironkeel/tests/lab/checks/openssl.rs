//! Certificates by stock openssl.

use crate::harness::{Lab, Run};

pub const CA: &str =
    "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign,digitalSignature";
pub const LEAF: &str = "-addext basicConstraints=CA:FALSE";
/// PKCS #1, as kubeadm writes it.
pub const RSA: &str = "genrsa -traditional";
/// SEC 1, as cfssl writes it.
pub const EC: &str = "ecparam -genkey -name prime256v1";
/// PKCS #8.
pub const P384: &str = "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384";

/// Writes `NAME.key` and `NAME.crt` among the scratch files.
pub fn make(lab: &Lab, name: &str, key: &str, issuer: Option<&str>, options: &str) {
    let openssl = |words: &str| Run::new("openssl").in_dir(lab.scratch("")).words(words).ok();
    openssl(&format!("{key} -out {name}.key"));
    let issuer = issuer.map_or(String::new(), |ca| format!("-CA {ca}.crt -CAkey {ca}.key"));
    openssl(&format!(
        "req -x509 -config /dev/null -days 900 -subj /O=system:masters/CN={name} -key {name}.key -out {name}.crt {issuer} {options}"
    ));
}

/// A CA named `NAME-ca`, and its certificate `NAME` for a server at `address`.
pub fn make_server(lab: &Lab, name: &str, address: &str) {
    let ca = format!("{name}-ca");
    make(lab, &ca, EC, None, CA);
    make(lab, name, EC, Some(&ca), &format!("{LEAF} -addext subjectAltName=IP:{address}"));
}
