//! Power through Redfish. It uses basic authentication, since BMCs have few sessions to give.

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::base::json::items;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::text::list;
use ironkeel_core::model::boot::Endpoint;
use reqwest::header::{ACCEPT, ETAG, IF_MATCH, LOCATION};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Map, Value, json};

use super::PowerAction;
use super::api::{Answer, Api, Repeat, while_busy};

/// The reset types for each way, the best first.
const ON: [&str; 3] = ["On", "ForceOn", BUTTON];
const OFF: [&str; 3] = ["ForceOff", "GracefulShutdown", BUTTON];
const BUTTON: &str = "PushPowerButton";
/// In the message ids with which iDRAC and iLO say "not now", under any status.
const NOT_NOW: [&str; 3] =
    ["SYS518", "InvalidOperationForSystemState", "UnableToModifyDuringSystemPOST"];
const RESET: &str = "#ComputerSystem.Reset";
const MODE: &str = "BootSourceOverrideMode";

pub struct Redfish {
    api: Api,
    system: String,
    user: String,
    password: Secret,
}

impl Redfish {
    pub async fn open(endpoint: &Endpoint, user: &str, password: Secret) -> Result<Self> {
        let api = Api::new(endpoint)?;
        let mut redfish =
            Self { system: api.base.path().to_owned(), api, user: user.to_owned(), password };
        if !redfish.system.contains("/Systems/") {
            let systems = redfish.get("/redfish/v1/Systems").await?.body;
            let paths = items(&systems["Members"]).filter_map(|it| it["@odata.id"].as_str());
            redfish.system = match Vec::from_iter(paths)[..] {
                [path] => path.to_owned(),
                ref paths => bail!(
                    "it has {} systems; end the URL with one of: {}",
                    paths.len(),
                    list(paths)
                ),
            };
        }
        Ok(redfish)
    }

    /// The password goes to this BMC alone, whatever it links to.
    fn url(&self, path: &str) -> Result<Url> {
        let url = self.api.base.join(path)?;
        ensure!(
            url.origin() == self.api.base.origin(),
            "it refers to another host, {}",
            url.origin().ascii_serialization()
        );
        Ok(url)
    }

    pub(super) async fn order(&self, order: PowerAction) -> Result<Option<bool>> {
        let system = self.get(&self.system).await?;
        match order {
            PowerAction::Status => {
                let state =
                    system.body["PowerState"].as_str().context("the system has no PowerState")?;
                return Ok(["On", "Off"].contains(&state).then_some(state == "On"));
            }
            PowerAction::On | PowerAction::Off => {
                self.reset(&system.body, order == PowerAction::On).await?
            }
            PowerAction::Netboot => self.boot_from_network(&system).await?,
        }
        Ok(None)
    }

    /// Fails if it could be switched off, and not on again.
    pub(super) async fn require_way_on(&self) -> Result<()> {
        self.reset_type(&self.get(&self.system).await?.body["Actions"][RESET], true).await.map(drop)
    }

    async fn reset_type(&self, action: &Value, on: bool) -> Result<&'static str> {
        let mut allowed = action["ResetType@Redfish.AllowableValues"].clone();
        if let Some(path) = action["@Redfish.ActionInfo"].as_str().filter(|_| allowed.is_null()) {
            let info = self.get(path).await?.body;
            let parameter = items(&info["Parameters"]).find(|it| it["Name"] == "ResetType");
            allowed = parameter.map(|it| it["AllowableValues"].clone()).unwrap_or_default();
        }
        let allowed = Vec::from_iter(items(&allowed).filter_map(Value::as_str));
        let (kinds, way) = if on { (ON, "on") } else { (OFF, "off") };
        let kind = kinds.into_iter().find(|kind| allowed.is_empty() || allowed.contains(kind));
        kind.with_context(|| {
            format!("none of its reset types switches it {way}: {}", list(&allowed))
        })
    }

    async fn reset(&self, system: &Value, on: bool) -> Result<()> {
        let action = &system["Actions"][RESET];
        let kind = self.reset_type(action, on).await?;
        let usual = format!("{}/Actions/ComputerSystem.Reset", self.system.trim_end_matches('/'));
        let (path, body) =
            (action["target"].as_str().unwrap_or(&usual), json!({"ResetType": kind}));
        self.accept(path, self.call(Method::POST, path, Some(&body), None).await?).map(drop)
    }

    /// Some systems take changes only in an object of pending settings, and only those that it has.
    async fn boot_from_network(&self, system: &Answer) -> Result<()> {
        let mut wanted = Map::new();
        wanted.insert("BootSourceOverrideEnabled".to_owned(), json!("Once"));
        wanted.insert("BootSourceOverrideTarget".to_owned(), json!("Pxe"));
        // Left out, Supermicro sets it to Legacy.
        let mode = &system.body["Boot"][MODE];
        wanted.extend(mode.is_string().then(|| (MODE.to_owned(), mode.clone())));
        if let Some(path) = system.body["@Redfish.Settings"]["SettingsObject"]["@odata.id"].as_str()
        {
            let settings = self.get(path).await?;
            let pending;
            (pending, wanted) =
                wanted.into_iter().partition(|(name, _)| settings.body["Boot"].get(name).is_some());
            self.change_boot(path, &settings, pending).await?;
        }
        self.change_boot(&self.system, system, wanted).await
    }

    async fn change_boot(
        &self,
        path: &str,
        before: &Answer,
        mut boot: Map<String, Value>,
    ) -> Result<()> {
        while !boot.is_empty() {
            let answer = self.patch(path, before, &json!({"Boot": boot})).await?;
            // To others the mode is read-only.
            if answer.status != StatusCode::BAD_REQUEST || boot.remove(MODE).is_none() {
                return self.accept(path, self.finished(answer).await?).map(drop);
            }
        }
        Ok(())
    }

    /// BMCs want the ETag as they gave it, or without its mark of weakness, or none, or any.
    async fn patch(&self, path: &str, before: &Answer, body: &Value) -> Result<Answer> {
        let given = before.headers.get(ETAG).and_then(|it| it.to_str().ok());
        let given = given.or(before.body["@odata.etag"].as_str()).filter(|it| !it.is_empty());
        let mut tags = vec![given, given.map(|it| it.trim_start_matches("W/")), None];
        tags.dedup();
        for tag in tags {
            let answer = self.call(Method::PATCH, path, Some(body), tag).await?;
            if ![StatusCode::PRECONDITION_FAILED, StatusCode::PRECONDITION_REQUIRED]
                .contains(&answer.status)
            {
                return Ok(answer);
            }
        }
        self.call(Method::PATCH, path, Some(body), Some("*")).await
    }

    /// Waits for the task, if the change became one.
    async fn finished(&self, answer: Answer) -> Result<Answer> {
        let is_open = |answer: &Answer| answer.status == StatusCode::ACCEPTED;
        match answer.headers.get(LOCATION).and_then(|it| it.to_str().ok()) {
            Some(task) if is_open(&answer) => {
                let end =
                    while_busy(async || self.call(Method::GET, task, None, None).await, is_open)
                        .await?;
                ensure!(!is_open(&end), "it has not finished its task {task}");
                // A task that has ended may be gone.
                Ok(if end.status == StatusCode::NOT_FOUND { answer } else { end })
            }
            _ => Ok(answer),
        }
    }

    async fn get(&self, path: &str) -> Result<Answer> {
        self.accept(path, self.call(Method::GET, path, None, None).await?)
    }

    fn accept(&self, path: &str, answer: Answer) -> Result<Answer> {
        let error = &answer.body["error"];
        let said =
            error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
        match answer.status {
            status if status.is_success() => Ok(answer),
            StatusCode::UNAUTHORIZED => bail!("it refuses the user {} or the password", self.user),
            status => bail!("it answered {status} for {path}. {:.300}", said.unwrap_or_default()),
        }
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        tag: Option<&str>,
    ) -> Result<Answer> {
        let is_toggle = body.is_some_and(|it| it["ResetType"] == BUTTON);
        let repeat = if is_toggle { Repeat::Harmful } else { Repeat::Harmless };
        let send = async || {
            let mut request = (self.api.client.request(method.clone(), self.url(path)?))
                .basic_auth(&self.user, Some(self.password.expose()))
                .header(ACCEPT, "application/json")
                .header("OData-Version", "4.0");
            if let Some(body) = body {
                request = request.json(body);
            }
            if let Some(tag) = tag {
                request = request.header(IF_MATCH, tag);
            }
            self.api.send(request, repeat).await
        };
        let is_busy = |answer: &Answer| {
            let error = answer.body["error"].to_string();
            [StatusCode::SERVICE_UNAVAILABLE, StatusCode::TOO_MANY_REQUESTS]
                .contains(&answer.status)
                || (answer.status.is_server_error() && method == Method::GET)
                || NOT_NOW.iter().any(|id| error.contains(id))
        };
        while_busy(send, is_busy).await
    }
}
