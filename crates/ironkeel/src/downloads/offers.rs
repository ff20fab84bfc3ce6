//! Which versions the download source has, as far as it can say.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ironkeel_core::base::version::{KUBERNETES_MINORS, Version, v};
use ironkeel_core::model::artifact::{Arch, Program, Release};
use ironkeel_core::report::versions::{Available, PROGRAMS};

use super::{Downloads, Root};

const PATIENCE: Duration = Duration::from_secs(8);

impl Downloads {
    /// A folder or a bundle is listed. A server is asked for the newest patch of each minor of Kubernetes from `oldest` on.
    pub async fn available(&self, oldest: u32) -> Available {
        match (self.project.bundle(), self.root()) {
            (Ok(Some(bundle)), _) => listed(bundle.folder()),
            (Ok(None), Root::Folder(folder)) if folder.is_dir() => listed(&folder),
            (_, Root::Url(_)) => {
                let newest = async |minor: u32| {
                    let name = format!("dl.k8s.io/release/stable-1.{minor}.txt");
                    let (text, _) =
                        tokio::time::timeout(PATIENCE, self.read_small(&name)).await.ok()?.ok()?;
                    str::from_utf8(&text).ok()?.trim().parse::<Version>().ok()
                };
                let found = BTreeSet::from_iter(
                    join_all((oldest..=*KUBERNETES_MINORS.end()).map(newest))
                        .await
                        .into_iter()
                        .flatten(),
                );
                Available::from_iter((!found.is_empty()).then_some((Program::Kubelet, found)))
            }
            _ => Available::new(),
        }
    }
}

/// Each program has a folder for each version, in upstream's layout.
fn listed(root: &std::path::Path) -> Available {
    let versions = |program: Program| {
        let file = |version, arch| Release { program, version }.download(arch).file;
        let sample = file(v(0, 0, 0), Arch::Amd64);
        let folder = root.join(sample.split("/v0.0.0/").next().unwrap_or_default());
        let names = folder.read_dir().into_iter().flatten().flatten();
        let named = names.filter_map(|it| it.file_name().to_str()?.parse::<Version>().ok());
        named
            .filter(|it| {
                [Arch::Amd64, Arch::Arm64].iter().any(|arch| root.join(file(*it, *arch)).exists())
            })
            .collect()
    };
    PROGRAMS.into_iter().map(|(_, program)| (program, versions(program))).collect()
}
