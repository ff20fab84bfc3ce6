//! Why a call to the API failed, as a type.

use std::fmt;
use std::net::IpAddr;

use http::StatusCode;
use kube::core::Status;
use kube::core::response::reason;

/// A failed call to the API.
#[derive(Debug)]
pub struct ApiError {
    /// Absent if no answer came, or none that could be read.
    pub refusal: Option<(StatusCode, Refusal)>,
    pub message: String,
}

/// The kinds of refusal on which Ironkeel acts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NotFound,
    /// Somebody else made or changed the object first.
    Conflict,
    /// The request is wrong or forbidden, and would be refused again.
    Invalid,
    QuotaExceeded,
    /// A Service asks for a cluster IP that is allocated.
    AddressTaken(IpAddr),
    NamespaceTerminating,
    /// As when an admission webhook cannot be reached.
    InternalError,
    Other,
}

impl Refusal {
    fn of(status: &Status) -> Self {
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match status.code {
            _ if let Some(refusal) = Self::without_code(&status.message) => refusal,
            _ if causes.any(|it| it.reason == "NamespaceTerminating") => Self::NamespaceTerminating,
            404 => Self::NotFound,
            409 => Self::Conflict,
            400 | 403 | 413 | 422 => Self::Invalid,
            _ if status.reason == reason::INTERNAL_ERROR => Self::InternalError,
            _ => Self::Other,
        }
    }

    /// Kubernetes gives these three no code, reason or cause of their own.
    fn without_code(message: &str) -> Option<Self> {
        if let Some((before, _)) = message.split_once(": provided IP is already allocated") {
            before.rsplit(' ').next()?.parse().ok().map(Self::AddressTaken)
        } else if message.contains("exceeded quota") {
            Some(Self::QuotaExceeded)
        } else {
            message.contains("typed patch object").then_some(Self::Invalid)
        }
    }
}

impl ApiError {
    pub fn kind(&self) -> Option<Refusal> {
        self.refusal.map(|(_, kind)| kind)
    }

    /// Adds to the message, and keeps the kind.
    pub fn with(self, more: &str) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let status = match error {
            kube::Error::Api(status) => status,
            kube::Error::Service(cause) => {
                return Self { refusal: None, message: cause.to_string() };
            }
            other => return Self { refusal: None, message: other.to_string() },
        };
        let code = StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_GATEWAY);
        // A refused eviction names its budget only among the causes.
        let cause = status.details.as_ref().and_then(|details| details.causes.first());
        let cause = cause.filter(|_| code == StatusCode::TOO_MANY_REQUESTS);
        let message = cause.map_or(&status.message, |cause| &cause.message).clone();
        Self { refusal: Some((code, Refusal::of(&status))), message }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        kube::Error::BuildRequest(error).into()
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.refusal {
            Some((code, _)) => write!(f, "{code}: {}", self.message),
            None => write!(f, "the API server: {}", self.message),
        }
    }
}

impl std::error::Error for ApiError {}

#[test]
fn each_refusal_gets_its_kind() {
    let taken = |address: &str| Refusal::AddressTaken(address.parse().unwrap());
    for (code, reason, cause, message, kind) in [
        (404, "NotFound", "", "", Refusal::NotFound),
        (409, "AlreadyExists", "", "", Refusal::Conflict),
        (403, "Forbidden", "", "", Refusal::Invalid),
        (403, "Forbidden", "NamespaceTerminating", "", Refusal::NamespaceTerminating),
        (403, "Forbidden", "", "is forbidden: exceeded quota: small", Refusal::QuotaExceeded),
        (500, "InternalError", "", "", Refusal::InternalError),
        (500, "", "", "failed to create typed patch object", Refusal::Invalid),
        (500, "", "", "etcdserver: leader changed", Refusal::Other),
        (
            422,
            "Invalid",
            "",
            "IP 10.96.0.10: provided IP is already allocated",
            taken("10.96.0.10"),
        ),
        (
            422,
            "Invalid",
            "",
            "IP fd00:96::a: provided IP is already allocated",
            taken("fd00:96::a"),
        ),
        (422, "Invalid", "", "IP 10.0.0.1: the provided network does not match", Refusal::Invalid),
    ] {
        let status = serde_json::json!({
            "code": code, "reason": reason, "message": message, "details": {"causes": [{"reason": cause}]},
        });
        let error = ApiError::from(kube::Error::Api(serde_json::from_value(status).unwrap()));
        assert_eq!(error.kind(), Some(kind), "{error}");
    }
}
