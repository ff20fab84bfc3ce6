//! How the file names the disk that an OS is installed on.

use std::fmt;

/// What a disk must match. Every field that is set counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiskSelector {
    pub serial: Option<String>,
    pub wwn: Option<String>,
    pub id: Option<String>,
    pub size: Option<Size>,
    pub model: Option<String>,
}

impl fmt::Display for DiskSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.size.as_ref().map(|size| size.written.clone());
        let all = [
            ("serial", &self.serial),
            ("wwn", &self.wwn),
            ("id", &self.id),
            ("size", &size),
            ("model", &self.model),
        ];
        let given =
            all.iter().filter_map(|(key, value)| Some(format!("{key} {}", value.as_ref()?)));
        f.write_str(&crate::base::text::list(given))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    written: String,
    pub bytes: std::ops::RangeInclusive<u64>,
}

impl Size {
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.trim_start_matches(['<', '>', '=']);
        let (number, unit) = rest.split_at(rest.find(char::is_alphabetic)?);
        let scale = match unit.to_ascii_lowercase().as_str() {
            "mb" => 1e6,
            "gb" => 1e9,
            "tb" => 1e12,
            "mib" => 1024_f64.powi(2),
            "gib" => 1024_f64.powi(3),
            "tib" => 1024_f64.powi(4),
            _ => return None,
        };
        let exact = (number.trim().parse::<f64>().ok()? * scale) as u64;
        let below = exact.checked_sub(1)?;
        let bytes = match &text[..text.len() - rest.len()] {
            "" => exact - exact / 20..=exact.saturating_add(exact / 20),
            "<" => 0..=below,
            "<=" => 0..=exact,
            ">" => exact.saturating_add(1)..=u64::MAX,
            ">=" => exact..=u64::MAX,
            _ => return None,
        };
        Some(Self { written: text.to_owned(), bytes })
    }
}
