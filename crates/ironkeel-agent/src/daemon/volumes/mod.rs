//! Local volumes, by the rules of [`ironkeel_core::services::volumes`].

pub mod folders;
pub mod provisioner;

use ironkeel_core::services::volumes::Volume;
use k8s_openapi::api::core::v1::PersistentVolume;

const SUBJECT: &str = "local volumes";

fn volume(object: &PersistentVolume) -> Option<Volume> {
    Volume::read(&serde_json::to_value(object).ok()?)
}
