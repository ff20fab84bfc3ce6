//! On controllers: keeps Ironkeel's StorageClass and IngressClass the defaults, unless others are.

use std::fmt::Debug;

use ironkeel_core::observed::kube::DIGEST_ANNOTATION;
use ironkeel_core::services::default_class::{Class, OF_INGRESS, OF_STORAGE, change};
use k8s_openapi::api::networking::v1::IngressClass;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::watch::Sender;

use super::{Service, admin};
use crate::clients::kubernetes::{Api, Watched};

const SUBJECT: &str = "default classes";

pub async fn run(service: &Service) {
    let both = async |api: &Api| {
        tokio::join!(
            follow::<StorageClass>(api, OF_STORAGE),
            follow::<IngressClass>(api, OF_INGRESS)
        );
    };
    if service.settings.has_classes {
        admin::in_sessions(admin::log(SUBJECT), both).await;
    }
}

fn class<K: Resource>(object: &K) -> Class {
    let annotations = object.annotations();
    let mark = annotations.get(OF_STORAGE).or(annotations.get(OF_INGRESS)).cloned();
    Class { is_own: annotations.contains_key(DIGEST_ANNOTATION), mark }
}

async fn follow<K>(api: &Api, key: &str)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let watched = Sender::<Watched<Class>>::default();
    let mut reader = watched.subscribe();
    let step = async || {
        let all = watched.borrow().objects.clone().unwrap_or_default();
        for (name, mark) in
            all.iter().filter_map(|(name, it)| Some((name, change(it, all.values())?)))
        {
            api.all::<K>()
                .merge_if_current(name, &json!({"metadata": {"annotations": {key: mark}}}))
                .await?;
        }
        Ok(())
    };
    tokio::join!(
        api.watch("", class::<K>, &watched),
        admin::reconcile(admin::log(SUBJECT), async || drop(reader.changed().await), step)
    );
}
