//! The files on this node that Ironkeel manages, as they are now.

use std::collections::BTreeMap;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::FileState;

use crate::os::disk;

pub fn files() -> Result<BTreeMap<String, FileState>> {
    let links = |folder: &'static str, names: &'static [&str]| {
        names.iter().map(move |name| format!("{folder}/{name}"))
    };
    let public =
        layout::PUBLIC_FILES.iter().map(|path| (*path).to_owned()).chain(Unit::ALL.map(Unit::path));
    // A run that was killed may have left it, and the planner removes what it does not want.
    let public = public.chain([layout::VIP_YIELD.to_owned()]);
    let public = public
        .chain(links(layout::BIN, layout::TOOLS))
        .chain(links(layout::CNI_BIN, layout::CNI_PLUGINS))
        .chain(links(layout::CNI_BIN, layout::EXTRA_CNI_PLUGINS));
    let secret = layout::SECRET_FILES.iter().map(|path| ((*path).to_owned(), true));
    let mut files = super::extras::observe()?;
    for (path, secret) in public.map(|path| (path, false)).chain(secret) {
        files.extend(disk::state(&path, secret)?.map(|state| (path, state)));
    }
    Ok(files)
}
