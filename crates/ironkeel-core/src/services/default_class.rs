//! Makes a class of Ironkeel's the default of its kind, for as long as no other is.

/// The annotations that mark the defaults.
pub const OF_STORAGE: &str = "storageclass.kubernetes.io/is-default-class";
pub const OF_INGRESS: &str = "ingressclass.kubernetes.io/is-default-class";

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub is_own: bool,
    /// The value of that annotation.
    pub mark: Option<String>,
}

/// The mark that `class` should have, if it has another. A `false` is the user's, and stays.
pub fn change<'a>(
    class: &Class,
    mut all: impl Iterator<Item = &'a Class>,
) -> Option<Option<&'static str>> {
    let has_rival = all.any(|it| !it.is_own && it.mark.as_deref() == Some("true"));
    match class.mark.as_deref() {
        None if class.is_own && !has_rival => Some(Some("true")),
        Some("true") if class.is_own && has_rival => Some(None),
        _ => None,
    }
}
