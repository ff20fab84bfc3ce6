//! Reads the few objects that `adopt` needs from etcd's own file. With expired certificates
//! neither etcd nor an API server may come up, and nothing may be changed to make them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::model::{Taint, layout};
use ironkeel_core::observed::kubeadm::{self, Objects};
use prost::Message;

const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u64 = 1;
const MAGIC: u64 = 0xED0C_DAED;
const DEEPEST: u8 = 16;
const LARGEST_PAGE: u64 = 1 << 28;
/// A key of etcd's bucket is a revision, and one byte more if that deletes.
const REVISION: usize = 17;

/// A file of bbolt: a B+ tree in pages, with numbers in the machine's own order.
struct Bolt {
    file: File,
    page_size: u64,
}

fn part(bytes: &[u8], at: u64, length: u64) -> Result<&[u8]> {
    bytes.get(at as usize..(at + length) as usize).context("a page is cut short")
}

fn number(bytes: &[u8], at: u64, width: u64) -> Result<u64> {
    Ok(part(bytes, at, width)?.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
}

impl Bolt {
    /// With the root page of its newest transaction.
    fn open(path: &str) -> Result<(Self, u64)> {
        let mut bolt = Self { file: File::open(path)?, page_size: 64 };
        bolt.page_size = number(&bolt.page(0)?, 24, 4)?;
        let meta = |id| {
            let page = bolt.page(id)?;
            ensure!(number(&page, 16, 4)? == MAGIC, "it is not a database of etcd");
            Ok((number(&page, 64, 8)?, number(&page, 32, 8)?))
        };
        let (_, root) = meta(0)?.max(meta(1)?);
        Ok((bolt, root))
    }

    /// With those that it overflows into.
    fn page(&self, id: u64) -> Result<Vec<u8>> {
        let (mut page, at) = (vec![0; PAGE_HEADER], id.saturating_mul(self.page_size));
        self.file.read_exact_at(&mut page, at)?;
        let size = (number(&page, 12, 4)? + 1).saturating_mul(self.page_size);
        ensure!(
            number(&page, 0, 8)? == id && size <= LARGEST_PAGE,
            "it is damaged, or was written meanwhile"
        );
        page.resize(size as usize, 0);
        self.file.read_exact_at(&mut page, at)?;
        Ok(page)
    }

    /// Shows `visit` each key with its value, in order.
    fn walk(
        &self,
        page: &[u8],
        depth: u8,
        visit: &mut impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        ensure!(depth < DEEPEST, "its pages form a loop");
        for at in (0..number(page, 10, 2)?).map(|it| (PAGE_HEADER + it as usize * ELEMENT) as u64) {
            if number(page, 8, 2)? == BRANCH {
                self.walk(&self.page(number(page, at + 8, 8)?)?, depth + 1, visit)?;
            } else {
                let (start, key) = (at + number(page, at + 4, 4)?, number(page, at + 8, 4)?);
                visit(
                    part(page, start, key)?,
                    part(page, start + key, number(page, at + 12, 4)?)?,
                )?;
            }
        }
        Ok(())
    }
}

/// The fields of Kubernetes' and etcd's messages that are read here, by their numbers.
macro_rules! messages {
    ($($name:ident { $($field:ident: $kind:ty = [$($how:tt)*],)* })*) => {
        $(#[derive(Clone, PartialEq, Message)] struct $name { $(#[prost($($how)*)] $field: $kind,)* })*
    };
}

messages! {
    KeyValue { key: Vec<u8> = [bytes = "vec", tag = "1"], value: Vec<u8> = [bytes = "vec", tag = "5"], }
    Second { inner: Vec<u8> = [bytes = "vec", tag = "2"], }
    Third { inner: Vec<u8> = [bytes = "vec", tag = "3"], }
    ConfigMap { data: BTreeMap<String, String> = [btree_map = "string, string", tag = "2"], }
    PodSpec { containers: Vec<Pair> = [message, repeated, tag = "2"], }
    NodeSpec { taints: Vec<NodeTaint> = [message, repeated, tag = "5"], }
    NodeStatus { addresses: Vec<Pair> = [message, repeated, tag = "5"], }
    NodeTaint { key: String = [string, tag = "1"], value: String = [string, tag = "2"], effect: String = [string, tag = "3"], }
    Pair { first: String = [string, tag = "1"], second: String = [string, tag = "2"], }
}

/// The second field of a message: an envelope's object, an object's spec.
fn second(message: &[u8]) -> Result<Vec<u8>> {
    Ok(Second::decode(message)?.inner)
}

fn third(message: &[u8]) -> Result<Vec<u8>> {
    Ok(Third::decode(message)?.inner)
}

fn is_wanted(key: &str) -> bool {
    key.starts_with("minions/")
        || key.starts_with("services/specs/")
        || key.ends_with("/kube-system/kube-proxy")
        || key.ends_with("/kube-system/coredns")
}

/// The newest value of each wanted key.
fn values() -> Result<BTreeMap<String, Vec<u8>>> {
    let ((bolt, root), mut all, mut bucket) =
        (Bolt::open(layout::ETCD_DATABASE)?, BTreeMap::new(), None);
    bolt.walk(&bolt.page(root)?, 0, &mut |name, value| {
        if name == b"key" {
            bucket = Some(number(value, 0, 8)?);
        }
        Ok(())
    })?;
    let keys = bolt.page(bucket.filter(|it| *it != 0).context("it holds no cluster")?)?;
    bolt.walk(&keys, 0, &mut |revision, value| {
        let KeyValue { key, value } = KeyValue::decode(value)?;
        let key = String::from_utf8_lossy(&key);
        match key.strip_prefix("/registry/").filter(|it| is_wanted(it)) {
            Some(key) if revision.len() > REVISION => drop(all.remove(key)),
            Some(key) => drop(all.insert(key.to_owned(), value)),
            None => {}
        }
        Ok(())
    })?;
    Ok(all)
}

pub fn read() -> Result<Objects> {
    let values = values().with_context(|| format!("cannot read {}", layout::ETCD_DATABASE))?;
    let mut objects = Objects::default();
    for (key, value) in &values {
        let object = || match value.strip_prefix(b"k8s\0") {
            Some(envelope) => second(envelope),
            None => bail!("{key} is encrypted in etcd"),
        };
        let data =
            |name: &str| -> Result<_> { Ok(ConfigMap::decode(&object()?[..])?.data.remove(name)) };
        match key.as_str() {
            "configmaps/kube-system/coredns" => objects.corefile = data("Corefile")?,
            "configmaps/kube-system/kube-proxy"
                if values.contains_key("daemonsets/kube-system/kube-proxy") =>
            {
                objects.kube_proxy = data("config.conf")?;
            }
            "deployments/kube-system/coredns" => {
                let pod = PodSpec::decode(&second(&third(&second(&object()?)?)?)?[..])?;
                objects.dns_image = pod.containers.into_iter().next().map(|it| it.second);
            }
            _ if let Some(name) = key.strip_prefix("minions/") => {
                objects.nodes.push(node(name, &object()?)?)
            }
            _ if let Some(title) = key.strip_prefix("services/specs/") => {
                let address = String::from_utf8(third(&second(&object()?)?)?)?.parse().ok();
                objects.services.extend(address.map(|it| (title.to_owned(), it)));
            }
            _ => {}
        }
    }
    Ok(objects)
}

fn node(name: &str, object: &[u8]) -> Result<kubeadm::Node> {
    let addresses = NodeStatus::decode(&third(object)?[..])?
        .addresses
        .into_iter()
        .filter(|it| it.first == "InternalIP");
    let taints = NodeSpec::decode(&second(object)?[..])?.taints.into_iter();
    Ok(kubeadm::Node {
        name: name.to_owned(),
        addresses: addresses.filter_map(|it| it.second.parse().ok()).collect(),
        taints: taints
            .map(|NodeTaint { key, value, effect }| Taint { key, value, effect })
            .collect(),
    })
}
