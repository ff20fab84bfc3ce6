//! A machine's power, through Redfish, `ipmitool`, the user's own command or a provider.

mod api;
mod pin;
mod program;
mod provider;
mod redfish;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::SecretSource;
use ironkeel_core::model::boot::Bmc;
use tokio::time::{Instant, sleep};

use api::Api;
use program::Program;
pub use provider::Provider;
use provider::{Hetzner, Ovh};
use redfish::Redfish;

/// BMCs answer at once, and act a good while later.
const SETTLE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq)]
enum PowerAction {
    On,
    Off,
    Status,
    /// Boot from the network, the next time only.
    Netboot,
}

enum Driver {
    Redfish(Redfish),
    Program(Program),
    Provider(Provider),
}

pub struct Switch(Driver);

impl Switch {
    /// A command runs in `folder`.
    pub async fn open(
        node: &str,
        bmc: &Bmc,
        secret: impl Fn(&SecretSource) -> Result<Secret>,
        folder: &Path,
    ) -> Result<Self> {
        Ok(Self(match bmc {
            Bmc::Redfish { endpoint, login } => Driver::Redfish(
                Redfish::open(endpoint, &login.user, secret(&login.password)?).await?,
            ),
            Bmc::Ipmi(ipmi) => Driver::Program(Program::ipmi(ipmi, secret(&ipmi.login.password)?)),
            Bmc::Command(words) => Driver::Program(Program::own(node, words, folder)),
            Bmc::Hetzner { server, endpoint, login } => {
                Driver::Provider(Provider(provider::Driver::Hetzner(Hetzner {
                    api: Api::of_provider(endpoint)?,
                    server: *server,
                    user: login.user.clone(),
                    password: secret(&login.password)?,
                })))
            }
            Bmc::Ovh(ovh) => Driver::Provider(Provider(provider::Driver::Ovh(Ovh {
                api: Api::of_provider(&ovh.endpoint)?,
                server: ovh.server.clone(),
                application_key: ovh.application_key.clone(),
                application_secret: secret(&ovh.application_secret)?,
                consumer_key: secret(&ovh.consumer_key)?,
                lead: Default::default(),
            }))),
        }))
    }

    pub fn provider(&self) -> Result<&Provider> {
        let Driver::Provider(provider) = &self.0 else { bail!("it is not a hosted server") };
        Ok(provider)
    }

    /// For [`PowerAction::Status`], gives whether it is on, unless it is in between.
    async fn order(&self, order: PowerAction) -> Result<Option<bool>> {
        match (&self.0, order) {
            (Driver::Redfish(redfish), _) => redfish.order(order).await,
            (Driver::Program(program), _) => program.order(order).await,
            (Driver::Provider(provider), PowerAction::Status) => {
                let is_on = provider.server().await?.is_on;
                is_on.context("its provider does not tell whether this model is on").map(Some)
            }
            (Driver::Provider(provider), PowerAction::Off) => {
                provider.switch_off().await.map(|()| None)
            }
            (Driver::Provider(provider), _) => provider.restart().await.map(|()| None),
        }
    }

    /// Waits until the power is on or off, and as `wanted` if that says which.
    async fn settle(&self, wanted: Option<bool>) -> Result<bool> {
        let deadline = Instant::now() + SETTLE;
        // Providers count requests.
        let pause = Duration::from_secs(if self.provider().is_ok() { 5 } else { 1 });
        while Instant::now() < deadline {
            if let Some(is_on) =
                self.order(PowerAction::Status).await?.filter(|it| wanted != Some(!it))
            {
                return Ok(is_on);
            }
            sleep(pause).await;
        }
        bail!("its power has not changed after {} s", SETTLE.as_secs())
    }

    pub async fn is_on(&self) -> Result<bool> {
        self.settle(None).await
    }

    /// Some BMCs refuse to do what is done already, so that is not asked.
    pub async fn set(&self, on: bool) -> Result<()> {
        if self.is_on().await? == on {
            return Ok(());
        }
        match self.order(if on { PowerAction::On } else { PowerAction::Off }).await {
            Ok(_) => self.settle(Some(on)).await.map(drop),
            // Only its answer may have been lost.
            Err(_) if self.is_on().await.is_ok_and(|is_on| is_on == on) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Off and on is the one way to restart that every BMC has. After a failure, a machine that
    /// was on is switched on again.
    pub async fn cycle(&self, from_network: bool) -> Result<()> {
        match &self.0 {
            Driver::Provider(provider) => return provider.restart().await,
            Driver::Redfish(redfish) => redfish.require_way_on().await?,
            Driver::Program(_) => {}
        }
        let was_on = self.is_on().await?;
        let restart = async {
            self.set(false).await?;
            if from_network {
                self.order(PowerAction::Netboot).await?;
            }
            self.set(true).await
        };
        match restart.await {
            Err(error) if was_on => Err(match self.set(true).await {
                Ok(()) => anyhow!("{error:#}\nthe machine is on, as it was before"),
                Err(also) => anyhow!(
                    "{error:#}\nthe machine may be off now, and cannot be switched on: {also:#}"
                ),
            }),
            ended => ended,
        }
    }
}
