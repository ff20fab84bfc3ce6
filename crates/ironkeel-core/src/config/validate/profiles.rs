//! What can be installed, and what boots to install it.

use std::collections::BTreeMap;

use crate::config::machines;
use crate::config::report::Report;
use crate::model::artifact::Arch;
use crate::model::boot::vendor::{OsRelease, Part};
use crate::model::boot::{BootFile, Live, Os, Profile, Vendor, debian, placeholders};
use crate::model::values::{self, Parsed, wrong};

pub fn profiles(written: &[machines::Profile], report: &mut Report) -> BTreeMap<String, Profile> {
    let mut all = BTreeMap::new();
    for (index, written) in written.iter().enumerate() {
        let path = format!("boot.profiles.{index}");
        let name = report.required(&format!("{path}.name"), &written.name, "debian", values::name);
        if let Some((name, profile)) = name.zip(profile(&path, written, report))
            && all.insert(name.clone(), profile).is_some()
        {
            report.error(
                &format!("{path}.name"),
                format!("two profiles are named `{name}`"),
                "give each its own name",
            );
        }
    }
    all
}

fn profile(path: &str, written: &machines::Profile, report: &mut Report) -> Option<Profile> {
    let key = |key: &str| format!("{path}.{key}");
    let Some(os) = written.os else {
        report.missing(&key("os"), "debian");
        return None;
    };
    let unused: &[&str] = match os {
        Os::Debian => &["version", "channel", "signingKey", "image", "kernel", "initrd", "answers"],
        Os::Custom => &["live", "version", "channel", "signingKey", "image", "liveUser", "merge"],
        Os::CloudInit => &["answers"],
        Os::Flatcar | Os::Fcos => &["answers"],
    };
    for name in unused {
        if report.is_written(&key(name)) {
            let hint = match (os, *name) {
                (Os::Debian, "image" | "kernel" | "initrd") => {
                    "remove it; or for files of your own, use `os: cloud-init`"
                }
                _ => "remove it",
            };
            report.key_error(&key(name), format!("`{name}` means nothing for `os: {os}`"), hint);
        }
    }
    let arch = report.optional(&key("arch"), &written.arch, arch).unwrap_or_default();
    let image = source(&key("image"), &written.image, report);
    let kernel = source(&key("kernel"), &written.kernel, report);
    let initrds = written.initrd.iter().enumerate();
    let initrds: Vec<BootFile> = initrds
        .filter_map(|(index, it)| source(&key(&format!("initrd.{index}")), it, report))
        .collect();
    let (has_image, has_kernel) =
        (report.is_written(&key("image")), report.is_written(&key("kernel")));
    if (has_kernel == written.initrd.is_empty() && os != Os::Debian)
        || (os == Os::Custom && !has_kernel)
    {
        report.missing(&key(if has_kernel { "initrd" } else { "kernel" }), "{file: PATH}");
    }
    if os == Os::CloudInit && !has_image {
        report.missing(&key("image"), "{file: debian.raw}");
    }

    let own = match os {
        Os::Debian => Some(Live::Debian),
        Os::Flatcar => Some(Live::Flatcar),
        Os::Fcos => Some(Live::Fcos),
        Os::CloudInit | Os::Custom => None,
    };
    let vendor_of = |live| match live {
        Some(Live::Flatcar) => Some(Vendor::Flatcar),
        Some(Live::Fcos) => Some(Vendor::Fcos),
        _ => None,
    };
    let live = written.live.or(own).filter(|_| !has_kernel);
    if own.is_some() && live != own && vendor_of(live).is_some() {
        let message = format!("that live system does not install `os: {os}`");
        report.error(&key("live"), message, "write debian or rescue, or remove it");
        return None;
    }
    let vendor = vendor_of(live).or(vendor_of(own).filter(|_| !has_image));
    let release = vendor.and_then(|vendor| {
        let channel =
            report.optional(&key("channel"), &written.channel, |text| channel(vendor, text));
        let version =
            report.required(&key("version"), &written.version, vendor.example(), |text| {
                version(vendor, text)
            })?;
        let signing_key =
            report.optional(&key("signingKey"), &written.signing_key, values::local_path);
        Some(OsRelease {
            vendor,
            channel: channel.unwrap_or("stable".to_owned()),
            version,
            arch,
            signing_key,
        })
    });
    let part = |part| release.clone().map(|release| BootFile::Vendor(release, part));
    let built = |part| BootFile::Debian(arch, part);
    let of_live = |vendors, debians| match live? {
        Live::Debian => Some(built(debians)),
        Live::Flatcar | Live::Fcos => part(vendors),
        Live::Rescue => None,
    };
    let args = report.each(&key("args"), &written.args, argument).concat();
    if written.answers.is_none() && args.iter().any(|arg| arg.contains(placeholders::ANSWERS)) {
        report.missing(&key("answers"), "preseed.cfg");
    }
    let kernel = kernel.or(of_live(Part::Kernel, debian::Part::Kernel));
    let usual_user = if kernel.is_some() { "core" } else { "root" };
    let (image, image_4k) = match os {
        Os::Debian => (Some(built(debian::Part::Image)), Some(built(debian::Part::Image4k))),
        _ if has_image => (image, None),
        _ => (part(Part::Image), part(Part::Image4k).filter(|_| os == Os::Fcos)),
    };
    Some(Profile {
        os,
        arch,
        image,
        image_4k,
        uses_rescue: live == Some(Live::Rescue),
        kernel,
        initrds: of_live(Part::Initrd, debian::Part::Initrd).into_iter().chain(initrds).collect(),
        rootfs: part(Part::Rootfs).filter(|_| live == Some(Live::Fcos)),
        args,
        live_user: report
            .optional(&key("liveUser"), &written.live_user, values::account)
            .unwrap_or(usual_user.to_owned()),
        merge: report.optional(&key("merge"), &written.merge, values::local_path),
        answers: report.optional(&key("answers"), &written.answers, values::local_path),
    })
}

fn source(path: &str, written: &machines::Source, report: &mut Report) -> Option<BootFile> {
    if !report.is_written(path) || report.was_dropped(path) {
        return None;
    }
    let key = |key: &str| format!("{path}.{key}");
    match (&written.file, &written.url) {
        (Some(_), None) => Some(BootFile::File {
            sha256: report.optional(&key("sha256"), &written.sha256, values::sha256),
            path: report.optional(&key("file"), &written.file, values::local_path)?,
        }),
        (None, Some(_)) => {
            let url = report.optional(&key("url"), &written.url, values::url);
            let sha256 = report.required(&key("sha256"), &written.sha256, "DIGEST", values::sha256);
            Some(BootFile::Url { url: url?, sha256: sha256? })
        }
        _ => {
            report.error(path, "this takes exactly one of `file` and `url`", "keep or add one");
            None
        }
    }
}

fn arch(text: &str) -> Parsed<Arch> {
    match Arch::from_machine(&text.replace("amd64", "x86_64")) {
        Some(arch) => Ok(arch),
        None => wrong(format!("`{text}` is not an architecture"), "write amd64 or arm64"),
    }
}

fn channel(vendor: Vendor, text: &str) -> Parsed<String> {
    if !vendor.channels().contains(&text) {
        return wrong(
            format!("`{text}` is not a channel of this OS"),
            format!("choose from {}", vendor.channels().join(", ")),
        );
    }
    Ok(text.to_owned())
}

fn version(vendor: Vendor, text: &str) -> Parsed<String> {
    let (parts, example) = (|| text.split('.'), vendor.example());
    if parts().count() != example.split('.').count()
        || parts().any(|part| part.parse::<u64>().is_err())
    {
        return wrong(
            format!("`{text}` is not a release of this OS"),
            format!("write its whole number, as in {example}"),
        );
    }
    Ok(text.to_owned())
}

/// The words of an entry. They go into an iPXE script, which has no way to quote.
fn argument(text: &str) -> Parsed<Vec<String>> {
    let is_special = |word: &&str| {
        ["||", "&&", ";"].contains(word)
            || word.starts_with('#')
            || word.ends_with(['\\', '$'])
            || word.contains("${")
    };
    if let Some(word) = text.split_whitespace().find(is_special) {
        return wrong(
            format!("iPXE would take `{word}` for a part of its script"),
            "remove it; for a machine's own values, write @name@, @address@ or @mac@",
        );
    }
    if let Some(blank) = placeholders::misfit(text) {
        return wrong(
            format!("{blank} cannot stand in a kernel argument"),
            format!("choose from {}", placeholders::IN_ARGUMENTS.join(", ")),
        );
    }
    Ok(text.split_whitespace().map(str::to_owned).collect())
}
