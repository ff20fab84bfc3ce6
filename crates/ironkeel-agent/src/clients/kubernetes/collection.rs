//! The verbs of the API, for the objects of one kind.

use std::marker::PhantomData;

use kube::Resource;
use kube::api::{DeleteParams, GetParams, ListParams, ObjectList, Patch, PatchParams, PostParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, ApiError, Refusal};

/// A page is in memory both as text and parsed, so whole objects come in small ones.
pub(super) const PAGE: u32 = 100;
const PAGE_OF_METADATA: u32 = 500;

type Answer<T> = Result<T, ApiError>;

/// The objects of one kind, in one namespace or in all. `K` is a type of `k8s-openapi`, or JSON
/// for users' objects, of which no field may be lost.
pub struct Collection<K> {
    client: kube::Client,
    request: Request,
    lists_metadata: bool,
    kind: PhantomData<fn() -> K>,
}

impl Api {
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Collection<K> {
        self.collection(K::url_path(&(), None))
    }

    pub fn within<K: Resource<DynamicType = ()>>(&self, namespace: &str) -> Collection<K> {
        self.collection(K::url_path(&(), Some(namespace)))
    }

    /// The collection at a URL path, for a kind that is known only at run time.
    pub fn collection<K>(&self, path: String) -> Collection<K> {
        Collection {
            client: self.client.clone(),
            request: Request::new(path),
            lists_metadata: false,
            kind: PhantomData,
        }
    }

    /// Its lists hold only the objects' metadata.
    pub fn metadata<K>(&self, path: String) -> Collection<K> {
        Collection { lists_metadata: true, ..self.collection(path) }
    }

    /// The collection and the name of the object at a URL path.
    pub fn locate<'p>(&self, path: &'p str) -> (Collection<Value>, &'p str) {
        let (collection, name) = path.rsplit_once('/').unwrap_or_default();
        (self.collection(collection.to_owned()), name)
    }

    /// The object at a URL path, or null.
    pub async fn object(&self, path: &str) -> Answer<Value> {
        let (collection, name) = self.locate(path);
        Ok(collection.get(name).await?.unwrap_or_default())
    }
}

/// Turns a refusal of one of these kinds into `None`.
pub fn unless<T>(kinds: &[Refusal], answer: Answer<T>) -> Answer<Option<T>> {
    match answer {
        Err(error) if error.kind().is_some_and(|kind| kinds.contains(&kind)) => Ok(None),
        answer => answer.map(Some),
    }
}

impl<K: Clone + DeserializeOwned> Collection<K> {
    async fn send<T: DeserializeOwned>(&self, request: http::Request<Vec<u8>>) -> Answer<T> {
        Ok(self.client.request(request).await?)
    }

    pub async fn get(&self, name: &str) -> Answer<Option<K>> {
        let request = self.request.get(name, &GetParams::default())?;
        unless(&[Refusal::NotFound], self.send(request).await)
    }

    /// One page of a list, and the parameters for the next if there is one. A kind that the API
    /// does not serve has no objects.
    pub async fn page(&self, mut params: ListParams) -> Answer<(Vec<K>, Option<ListParams>)> {
        params.limit.get_or_insert(if self.lists_metadata { PAGE_OF_METADATA } else { PAGE });
        let list = if self.lists_metadata { Request::list_metadata } else { Request::list };
        let page = unless(&[Refusal::NotFound], self.send(list(&self.request, &params)?).await)?;
        let Some(ObjectList { items, metadata, .. }) = page else { return Ok((Vec::new(), None)) };
        let token = metadata.continue_.filter(|token| !token.is_empty());
        Ok((items, token.map(|token| params.continue_token(&token))))
    }

    /// What `view` makes of each object. Only one page of whole objects is in memory at a time.
    pub async fn list<T>(
        &self,
        params: ListParams,
        view: impl Fn(K) -> Option<T>,
    ) -> Answer<Vec<T>> {
        let (mut all, mut next) = (Vec::new(), Some(params));
        while let Some(params) = next {
            let page;
            (page, next) = self.page(params).await?;
            all.extend(page.into_iter().filter_map(&view));
        }
        Ok(all)
    }

    pub async fn create(&self, object: &Value) -> Answer<K> {
        self.post(&PostParams::default(), object).await
    }

    /// Takes `object` through admission, and stores nothing.
    pub async fn try_create(&self, object: &Value) -> Answer<K> {
        self.post(&PostParams { dry_run: true, ..PostParams::default() }, object).await
    }

    /// False if it exists already.
    pub async fn create_once(&self, object: &Value) -> Answer<bool> {
        Ok(unless(&[Refusal::Conflict], self.create(object).await)?.is_some())
    }

    async fn post(&self, params: &PostParams, object: &Value) -> Answer<K> {
        self.send(self.request.create(params, object.to_string().into())?).await
    }

    /// Posts to a subresource, such as a pod's `eviction`.
    pub async fn create_below<T: DeserializeOwned>(
        &self,
        name: &str,
        subresource: &str,
        body: &Value,
    ) -> Answer<T> {
        let (params, body) = (PostParams::default(), body.to_string().into());
        self.send(self.request.create_subresource(subresource, name, &params, body)?).await
    }

    /// Sends a JSON merge patch. One that names a `resourceVersion` fails if the object has changed.
    pub async fn merge(&self, name: &str, patch: &Value) -> Answer<K> {
        self.send(self.request.patch(name, &PatchParams::default(), &Patch::Merge(patch))?).await
    }

    /// Like [`Self::merge`], but false if somebody else changed or deleted the object first.
    pub async fn merge_if_current(&self, name: &str, patch: &Value) -> Answer<bool> {
        let lost = [Refusal::Conflict, Refusal::NotFound];
        Ok(unless(&lost, self.merge(name, patch).await)?.is_some())
    }

    /// The same, for the object's status.
    pub async fn merge_status_if_current(&self, name: &str, patch: &Value) -> Answer<bool> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let request = self.request.patch_subresource("status", name, &params, &patch)?;
        Ok(unless(&[Refusal::Conflict, Refusal::NotFound], self.send::<K>(request).await)?
            .is_some())
    }

    /// A server-side apply that takes over the fields which it names.
    pub(super) async fn apply(&self, name: &str, object: &Value, dry_run: bool) -> Answer<K> {
        let params = PatchParams { dry_run, ..PatchParams::apply("ironkeel").force() };
        self.send(self.request.patch(name, &params, &Patch::Apply(object))?).await
    }

    /// It is no error if the object is gone already.
    pub async fn delete(&self, name: &str, params: &DeleteParams) -> Answer<()> {
        let deleted = self.send::<Value>(self.request.delete(name, params)?).await;
        unless(&[Refusal::NotFound], deleted).map(drop)
    }

    pub async fn delete_all(&self, params: &DeleteParams) -> Answer<()> {
        let request = self.request.delete_collection(params, &ListParams::default())?;
        unless(&[Refusal::NotFound], self.send::<Value>(request).await).map(drop)
    }
}
