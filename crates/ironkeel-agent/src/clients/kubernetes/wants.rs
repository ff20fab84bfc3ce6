//! Lists the claims, LoadBalancers, Ingresses and autoscalers that wait for what the cluster lacks.

use anyhow::Result;
use ironkeel_core::render::objects::ingress::GATEWAY_API;
use ironkeel_core::report::diagnosis::work::wants::{Lack, Offer, Want};
use ironkeel_core::services::metrics::API_SERVICE;
use kube::api::ListParams;
use serde_json::Value;

use super::Api;
use super::load_balancers::OF_THAT_TYPE;

type Judge = fn(&Offer, &Value) -> Option<Lack>;

impl Api {
    pub(super) async fn wants(&self) -> Result<Vec<Want>> {
        let all = async |path: &str| {
            self.collection::<Value>(path.to_owned()).list(ListParams::default(), Some).await
        };
        let offer = Offer {
            storage_classes: all("/apis/storage.k8s.io/v1/storageclasses").await?,
            ingress_classes: all("/apis/networking.k8s.io/v1/ingressclasses").await?,
            gateway_classes: all(&format!("/apis/{GATEWAY_API}/gatewayclasses")).await?,
            has_metrics_api: !self
                .object(&format!("/apis/apiregistration.k8s.io/v1/apiservices/{API_SERVICE}"))
                .await?
                .is_null(),
        };
        let kinds: [(String, &str, Judge); 5] = [
            ("/api/v1/persistentvolumeclaims".to_owned(), "", Offer::claim),
            ("/api/v1/services".to_owned(), OF_THAT_TYPE, Offer::load_balancer),
            ("/apis/networking.k8s.io/v1/ingresses".to_owned(), "", Offer::ingress),
            (format!("/apis/{GATEWAY_API}/gateways"), "", Offer::gateway),
            ("/apis/autoscaling/v2/horizontalpodautoscalers".to_owned(), "", Offer::autoscaler),
        ];
        let mut wants = Vec::new();
        for (path, fields, judge) in kinds {
            let want = |object: Value| {
                let meta = &object["metadata"];
                let title = format!("{}/{}", meta["namespace"].as_str()?, meta["name"].as_str()?);
                Some(Want { title, lack: judge(&offer, &object)? })
            };
            wants.extend(
                self.collection(path).list(ListParams::default().fields(fields), want).await?,
            );
        }
        Ok(wants)
    }
}
