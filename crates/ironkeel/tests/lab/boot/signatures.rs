//! The vendors' signatures, on a mirror's stand-ins for their files.

use std::fs;

use serde_json::json;

use super::{debian, tool};
use crate::harness::{BRIDGE, Lab, Run};

const FLATCAR: &str = "mirror/stable.release.flatcar-linux.net/amd64-usr/4593.2.5";
const FLATCAR_KEYS: &str =
    "mirror/www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc";
const FCOS: &str =
    "mirror/builds.coreos.fedoraproject.org/prod/streams/stable/builds/99.1.3.0/x86_64";

pub fn a_vendors_file_is_served_only_with_its_signature(lab: &Lab) {
    let (before, path) = (lab.file(), |name: &str| lab.dir().join(name));
    let put = |name: &str, content: &str| {
        fs::create_dir_all(path(name).parent().expect("room"))
            .and_then(|()| fs::write(path(name), content))
            .expect("room")
    };
    let sqop = |words: &str| Run::new(tool("sqop")).words(words).in_dir(lab.dir());
    for name in ["vendor", "other"] {
        sqop("generate-key --profile rfc4880 vendor@example.test").output_to(&path(name));
        sqop("extract-cert").input_from(&path(name)).output_to(&path(&format!("{name}.asc")));
    }
    let sign = |name: &str, key: &str| {
        sqop("sign --no-armor")
            .arg(key)
            .input_from(&path(name))
            .output_to(&path(&format!("{name}.sig")))
    };
    let digest = ironkeel_core::base::digest::of("an OS");
    let names = ["flatcar_production_pxe.vmlinuz", "flatcar_production_pxe_image.cpio.gz"];
    for name in names {
        put(&format!("{FLATCAR}/{name}.DIGESTS"), &format!("{digest}  {name}\n"));
    }
    let entry = json!({"path": "part", "sha256": digest});
    put(
        &format!("{FCOS}/meta.json"),
        &json!({"images": {"live-kernel": entry, "live-initramfs": entry, "live-rootfs": entry}})
            .to_string(),
    );
    let [kernel, initrd] = names.map(|name| format!("{FLATCAR}/{name}"));
    for name in [&kernel, &initrd, &format!("{FCOS}/part")] {
        put(name, "an OS");
        sign(name, "vendor");
    }
    put(FLATCAR_KEYS, &fs::read_to_string(path("vendor.asc")).expect("room"));
    put(
        "windows.asc",
        &format!(
            "\u{feff}{}",
            fs::read_to_string(path("vendor.asc")).expect("room").replace('\n', "\r\n")
        ),
    );

    let serve = |profile: &str| {
        lab.set_file(&format!(
            "apiVersion: ironkeel/v1\nname: lab\nkubernetes: {{version: 1.34.3}}\nssh: {{user: core}}\nartifacts: {{mirror: ./mirror}}\n\
             boot: {{interface: ironkeel-lab, dhcp: off, loaders: {}, keys: state/id_ed25519.pub, link: {{gateway: {BRIDGE}}}, profiles: {{name: os, {profile}}}}}\n\
             nodes: {{name: n1, address: 198.51.100.201, roles: [controller, worker], mac: '02:00:5e:00:53:01', disk: {{serial: S}}}}\n",
            debian("usr/lib/ipxe").display()
        ));
        lab.served("boot serve -o json")
    };
    let (flatcar, fcos) = ("os: flatcar, version: 4593.2.5", "os: fcos, version: 99.1.3.0");
    let own = format!("{flatcar}, signingKey: windows.asc");
    serve(flatcar).exits(1).says("which is not the vendor's");
    serve(fcos).exits(1).says("does not know the key of the release 99.1.3.0");
    serve(&own).spawn().await_event("serving");
    serve(&format!("{fcos}, signingKey: vendor.asc")).spawn().await_event("serving");
    sign(&initrd, "other");
    serve(&own).exits(1).says("is by a key that is not in windows.asc");
    // A mirror that changes a file can change its digest too.
    put(&kernel, "another OS");
    put(
        &format!("{kernel}.DIGESTS"),
        &format!("{}  {}\n", ironkeel_core::base::digest::of("another OS"), names[0]),
    );
    serve(&own).exits(1).says("wrong signature");
    fs::remove_file(path(&format!("{kernel}.sig"))).expect("room");
    serve(&own).exits(1).says("cannot get its signature");
    lab.set_file(&before);
}
