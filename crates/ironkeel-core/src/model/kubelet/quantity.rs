//! Kubernetes' quantities, and Go's durations.

/// As in `250m`, `1.5Gi` or `1e6`.
pub fn quantity(text: &str) -> Option<f64> {
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].into_iter().zip(1..);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].into_iter().zip(-3..);
    let binary = binary.map(|(suffix, power)| (suffix, 1024_f64.powi(power)));
    let decimal = decimal.map(|(suffix, power)| (suffix, 1000_f64.powi(power)));
    binary
        .chain(decimal)
        .find_map(|(suffix, scale)| Some(text.strip_suffix(suffix)?.parse::<f64>().ok()? * scale))
}

/// An eviction threshold: a quantity, or a percentage of `whole`.
pub fn threshold(text: &str, whole: u64) -> u64 {
    let amount = match text.strip_suffix('%') {
        // To the kubelet, this turns a threshold off.
        Some("100") => None,
        Some(percent) => percent.parse::<f64>().ok().map(|it| whole as f64 * it / 100.0),
        None => quantity(text),
    };
    amount.unwrap_or_default().ceil() as u64
}

/// As in `45s` or `1m30s`, in seconds.
pub fn duration(text: &str) -> Option<f64> {
    let (mut rest, mut seconds) = (text, 0.0);
    while !rest.is_empty() && rest != "0" {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| !c.is_alphabetic()).unwrap_or(tail.len()));
        let units = [("h", 3600.0), ("m", 60.0), ("s", 1.0), ("ms", 1e-3)];
        let (_, scale) = units.into_iter().find(|(name, _)| *name == unit)?;
        (rest, seconds) = (tail, seconds + number.parse::<f64>().ok()? * scale);
    }
    Some(seconds)
}

#[test]
fn each_notation_is_read() {
    let read = ["250m", "2", "1.5Ki", "1e3", "2M", "lots"].map(quantity);
    assert_eq!(read, [Some(0.25), Some(2.0), Some(1536.0), Some(1e3), Some(2e6), None]);
    assert_eq!(["10%", "100%", "1Ki"].map(|text| threshold(text, 500)), [50, 0, 1024]);
    let read = ["1m30s", "0", "1.5h", "30", "3d"].map(duration);
    assert_eq!(read, [Some(90.0), Some(0.0), Some(5400.0), None, None]);
}
