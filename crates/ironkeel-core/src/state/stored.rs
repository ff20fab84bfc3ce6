//! How a node's state files are checked, and which of a file's two copies counts.
//!
//! A state file is a JSON object. From format 2 on it also has a `serial`, which each write raises,
//! and a `checksum` of all its other fields. Every later format must keep these two, since that is
//! how a newer file is told from a damaged one. A spare copy lies in [`layout::SPARES`].
//!
//! [`layout::SPARES`]: crate::layout::SPARES

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::digest;

/// The first format with a checksum.
pub const CHECKED_FORMAT: u32 = 2;

pub type Fields = Map<String, Value>;

/// One readable copy of a state file.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidCopy<T> {
    pub content: T,
    /// Absent in format 1, which has no checksum either.
    pub serial: Option<u64>,
}

/// What reading one copy gave: nothing if it is missing, or why it is damaged.
pub type Read<T> = Option<Result<ValidCopy<T>, String>>;

/// How a state file falls short of two equal, checked copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CopyCondition {
    /// It has format 1, so damage that leaves it readable does not show.
    Unchecked,
    /// It is sound, and its spare copy is not the same.
    NoSpare,
    /// It is unusable for this reason, and its spare copy is read instead.
    Mendable(String),
    /// It is unusable for this reason, and the node has no sound copy.
    Lost(String),
}

fn checksum(fields: &Fields) -> Value {
    digest::of(Value::from(fields.clone()).to_string()).into()
}

/// The text of a state file with this content.
pub fn seal(mut fields: Fields, serial: u64) -> String {
    let format = fields.get("format").and_then(Value::as_u64).unwrap_or(0);
    fields.insert("format".to_owned(), format.max(CHECKED_FORMAT.into()).into());
    fields.insert("serial".to_owned(), serial.into());
    fields.insert("checksum".to_owned(), checksum(&fields));
    format!("{:#}\n", Value::from(fields))
}

/// Reads one copy. The error never quotes the file, which may hold secrets.
pub fn open(bytes: &[u8]) -> Result<ValidCopy<Fields>, String> {
    let mut fields: Fields = serde_json::from_slice(bytes)
        .map_err(|error| format!("it is cut short or garbled at line {}", error.line()))?;
    let stated = fields.shift_remove("checksum");
    if stated.is_none() && fields.get("format") == Some(&1.into()) {
        return Ok(ValidCopy { content: fields, serial: None });
    }
    if stated != Some(checksum(&fields)) {
        return Err("its checksum does not match".to_owned());
    }
    let serial = fields.shift_remove("serial").and_then(|serial| serial.as_u64());
    Ok(ValidCopy { content: fields, serial })
}

/// The copy that counts, and what is wrong with the pair. With neither, the file does not exist.
pub fn choose<T: PartialEq>(
    file: Read<T>,
    spare: Read<T>,
) -> (Option<ValidCopy<T>>, Option<CopyCondition>) {
    let (copy, condition) = match (file, spare) {
        (None, None) => return (None, None),
        (Some(Ok(file)), Some(Ok(spare))) if spare.serial > file.serial => {
            (Some(spare), CopyCondition::Mendable("it is older than its spare copy".to_owned()))
        }
        (Some(Ok(file)), _) if file.serial.is_none() => (Some(file), CopyCondition::Unchecked),
        (Some(Ok(file)), Some(Ok(spare))) if file == spare => return (Some(file), None),
        (Some(Ok(file)), _) => (Some(file), CopyCondition::NoSpare),
        (file, spare) => {
            let why = file.and_then(Result::err).unwrap_or_else(|| "it is missing".to_owned());
            match spare {
                Some(Ok(spare)) => (Some(spare), CopyCondition::Mendable(why)),
                _ => (None, CopyCondition::Lost(why)),
            }
        }
    };
    (copy, Some(condition))
}

/// Reads a stored file, unless a newer Ironkeel wrote it: rewriting that would drop what this one
/// does not know. The error never quotes the file, which may hold secrets.
pub fn read_versioned<T: serde::de::DeserializeOwned>(text: &str, known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| format!("it is damaged at line {}", error.line());
    match serde_json::from_str::<Header>(text).map_err(damaged)?.format {
        format if format > known => Err(format!(
            "it has format {format}, and this Ironkeel knows only {known}: use a newer Ironkeel"
        )),
        _ => serde_json::from_str(text).map_err(damaged),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fields(secret: &str) -> Fields {
        let file = json!({"format": 2, "generation": 17, "keys": [{"secret": secret}]});
        serde_json::from_value(file).unwrap()
    }

    /// Every flip of one bit, every truncation, the deletion, and older copies of both formats.
    fn damages(text: &str) -> Vec<Option<Vec<u8>>> {
        let flip = |bit: usize| {
            let mut bytes = text.as_bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        };
        let cut = |length: usize| text.as_bytes()[..length].to_vec();
        let older = [seal(fields("old"), 4), json!({"format": 1, "keys": []}).to_string()];
        let changed = (0..text.len() * 8).map(flip).chain((0..text.len()).map(cut));
        changed.chain(older.map(String::into_bytes)).map(Some).chain([None]).collect()
    }

    #[test]
    fn no_damage_to_one_copy_changes_what_is_read() {
        let text = seal(fields("c2VjcmV0"), 5);
        let whole = || Some(open(text.as_bytes()));
        assert_eq!(choose(whole(), whole()).1, None);
        for bytes in damages(&text) {
            let damaged = || bytes.as_deref().map(open);
            for (file, spare) in [(damaged(), whole()), (whole(), damaged())] {
                let (copy, condition) = choose(file, spare);
                assert_eq!(copy.unwrap().content, fields("c2VjcmV0"), "{bytes:?}");
                assert_eq!(condition.is_none(), damaged() == whole(), "{bytes:?}");
            }
        }
    }

    #[test]
    fn a_damaged_file_with_no_spare_is_lost_and_not_absent() {
        let (copy, condition) = choose(Some(open(b"{\"format\": 1, \"key")), None);
        assert!(copy.is_none() && matches!(condition, Some(CopyCondition::Lost(_))));
    }
}
