//! Puts names into a certificate that rcgen cannot write, since it keeps one value for each
//! attribute: a company CA's `DC=…, DC=…`, or a person's several groups.

use ironkeel_core::model::cert::Subject;
use rcgen::{KeyPair, SigningKey};
use x509_parser::asn1_rs::{Any, FromDer};

use crate::{Error, Result};

const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const BIT_STRING: u8 = 0x03;
const OID: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const COMMON_NAME: [u8; 3] = [0x55, 4, 3];
const ORGANIZATION: [u8; 3] = [0x55, 4, 10];

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length =
        Vec::from_iter(content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0));
    let head = match content.len() {
        short @ ..0x80 => vec![tag, short as u8],
        _ => [&[tag, 0x80 | length.len() as u8][..], &length].concat(),
    };
    [&head, content].concat()
}

/// The elements of a sequence, each whole.
fn elements(sequence: &[u8]) -> Result<Vec<&[u8]>> {
    let next = |bytes| Any::from_der(bytes).map_err(|error| Error::Unreadable(error.to_string()));
    let (mut rest, mut elements) = (next(sequence)?.1.data, Vec::new());
    while !rest.is_empty() {
        let after = next(rest)?.0;
        elements.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Ok(elements)
}

fn name(subject: &Subject) -> Vec<u8> {
    let attribute = |oid: [u8; 3], text: &String| {
        der(SET, &der(SEQUENCE, &[der(OID, &oid), der(UTF8_STRING, text.as_bytes())].concat()))
    };
    let groups = subject.organization.iter().chain(&subject.more_groups);
    let mut attributes = attribute(COMMON_NAME, &subject.common_name);
    attributes.extend(groups.flat_map(|group| attribute(ORGANIZATION, group)));
    der(SEQUENCE, &attributes)
}

/// `cert` with these names, signed again. `issuer` is the CA's subject, byte for byte.
pub fn rename(cert: &[u8], issuer: &[u8], subject: &Subject, key: &KeyPair) -> Result<Vec<u8>> {
    let malformed = || Error::Unreadable("it lacks a field".to_owned());
    let [body, algorithm, _] = elements(cert)?[..] else { return Err(malformed()) };
    let [version, serial, inner_algorithm, _, validity, _, ref rest @ ..] = elements(body)?[..]
    else {
        return Err(malformed());
    };
    let fields =
        [version, serial, inner_algorithm, issuer, validity, &name(subject), &rest.concat()]
            .concat();
    let body = der(SEQUENCE, &fields);
    let signature = der(BIT_STRING, &[&[0][..], &key.sign(&body)?].concat());
    Ok(der(SEQUENCE, &[&body, algorithm, &signature].concat()))
}
