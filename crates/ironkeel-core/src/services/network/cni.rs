//! The CNI file that gives each pod an address and a routed link to its node.

use ipnet::IpNet;
use serde_json::json;

/// Under `/run`, because no pod outlives a reboot and neither should its lease.
pub const LEASE_FOLDER: &str = "/run/ironkeel-cni";

/// The configuration list of a node that owns `ranges`, one of each family.
pub fn conflist(ranges: &[IpNet], mtu: u32) -> String {
    let everywhere =
        |range: &IpNet| json!({"dst": if range.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    let list = json!({
        "cniVersion": "1.0.0",
        "name": "ironkeel",
        "plugins": [
            {
                "type": "ptp",
                "mtu": mtu,
                "ipMasq": false,
                "ipam": {
                    "type": "host-local",
                    "dataDir": LEASE_FOLDER,
                    "ranges": Vec::from_iter(ranges.iter().map(|range| json!([{"subnet": range}]))),
                    "routes": Vec::from_iter(ranges.iter().map(everywhere)),
                },
            },
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    });
    format!("{list:#}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_is_of_the_ranges_family() {
        for (range, default) in [("10.244.1.0/24", "0.0.0.0/0"), ("2001:db8:1::/64", "::/0")] {
            let list: serde_json::Value =
                conflist(&[range.parse().unwrap()], 1450).parse().unwrap();
            let ptp = &list["plugins"][0];
            assert_eq!(ptp["mtu"], 1450);
            assert_eq!(ptp["ipam"]["ranges"][0][0]["subnet"], range);
            assert_eq!(ptp["ipam"]["routes"][0]["dst"], default);
        }
    }
}
