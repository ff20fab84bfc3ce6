//! What another DHCP server must say, when Ironkeel's own is off.

use serde_json::{Value, json};

use crate::loader::Loader;
use crate::script;
use crate::site::Site;

/// The machines that get the same files: all those for iPXE, or one port of a machine for shim.
struct Group<'a> {
    tag: String,
    macs: Vec<&'a String>,
    /// The server gives shim only to an armed machine, so its path names the port.
    folder: Option<String>,
}

fn groups(site: &Site) -> Vec<Group<'_>> {
    let macs = |is_signed| {
        let served = site
            .machines
            .iter()
            .filter(move |it| it.payload.is_some() && it.is_signed() == is_signed);
        served.flat_map(|known| &known.macs)
    };
    let mut all =
        vec![Group { tag: "ironkeel".to_owned(), macs: macs(false).collect(), folder: None }];
    all.retain(|group| !group.macs.is_empty());
    for mac in macs(true) {
        let folder = mac.replace(':', "-");
        all.push(Group {
            tag: format!("ironkeel-{folder}"),
            macs: vec![mac],
            folder: Some(folder),
        });
    }
    all
}

impl Group<'_> {
    /// Each of DHCP's firmware codes, with its loader's path, and whether it boots over HTTP.
    fn firmwares(&self) -> impl Iterator<Item = (u16, String, bool)> {
        (0..32).filter_map(|code| {
            let loader = Loader::for_firmware(code)?;
            let signed =
                self.folder.as_ref().map(|folder| format!("{folder}/{}", loader.signed().name()));
            Some((code, signed.unwrap_or(loader.name().to_owned()), code >= 16))
        })
    }
}

pub fn dnsmasq(site: &Site) -> String {
    let mut lines = vec!["dhcp-userclass=set:ipxe,iPXE".to_owned()];
    let codes = (0..32).filter(|code| Loader::for_firmware(*code).is_some());
    lines.extend(codes.map(|code| format!("dhcp-match=set:arch{code},option:client-arch,{code}")));
    for group @ Group { tag, .. } in &groups(site) {
        lines.extend(group.macs.iter().map(|mac| format!("dhcp-mac=set:{tag},{mac}")));
        lines.push(format!("dhcp-boot=tag:{tag},tag:ipxe,{}", site.url(script::ENTRY)));
        for (code, loader, is_http) in group.firmwares() {
            let tags = format!("tag:{tag},tag:!ipxe,tag:arch{code}");
            if is_http {
                lines.push(format!("dhcp-option-force={tags},60,HTTPClient"));
                lines.push(format!("dhcp-boot={tags},{}", site.url(&loader)));
            } else {
                lines.push(format!("dhcp-boot={tags},{loader},,{}", site.net.addr()));
            }
        }
    }
    lines.join("\n") + "\n"
}

/// The `client-classes` of its `Dhcp4`.
pub fn kea(site: &Site) -> Value {
    let mut classes = Vec::new();
    for group @ Group { tag, .. } in &groups(site) {
        let ours = group.macs.iter().map(|mac| format!("pkt4.mac == 0x{}", mac.replace(':', "")));
        classes.push(json!({"name": tag, "test": Vec::from_iter(ours).join(" or ")}));
        classes.push(json!({
            "name": format!("{tag}-ipxe"),
            "test": format!("member('{tag}') and substring(option[77].hex,0,4) == 'iPXE'"),
            "boot-file-name": site.url(script::ENTRY),
        }));
        for (code, loader, is_http) in group.firmwares() {
            let test = format!(
                "member('{tag}') and not member('{tag}-ipxe') and option[93].hex == 0x{code:04x}"
            );
            let class =
                classes.push_mut(json!({"name": format!("{tag}-arch{code}"), "test": test}));
            if is_http {
                class["boot-file-name"] = json!(site.url(&loader));
                class["option-data"] = json!([{"name": "vendor-class-identifier", "data": "HTTPClient", "always-send": true}]);
            } else {
                (class["boot-file-name"], class["next-server"]) =
                    (json!(loader), json!(site.net.addr()));
            }
        }
    }
    json!({"client-classes": classes})
}
