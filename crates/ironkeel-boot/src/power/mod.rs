//! A machine's power, through Redfish, `ipmitool` or the user's own command.

mod pin;
mod program;
mod redfish;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::boot::Bmc;
use tokio::time::{Instant, sleep};

use program::Program;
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
}

pub struct Switch(Driver);

impl Switch {
    /// A command runs in `folder`. Redfish and IPMI need the password.
    pub async fn open(
        node: &str,
        bmc: &Bmc,
        password: Option<Secret>,
        folder: &Path,
    ) -> Result<Self> {
        let password = password.unwrap_or_else(|| Secret::new(""));
        Ok(Self(match bmc {
            Bmc::Redfish { url, fingerprint, login } => Driver::Redfish(
                Redfish::open(url, fingerprint.clone(), &login.user, password).await?,
            ),
            Bmc::Ipmi { host, port, legacy_boot, login } => {
                Driver::Program(Program::ipmi(host, *port, *legacy_boot, &login.user, password))
            }
            Bmc::Command(words) => Driver::Program(Program::own(node, words, folder)),
        }))
    }

    /// For [`PowerAction::Status`], gives whether it is on, unless it is in between.
    async fn order(&self, order: PowerAction) -> Result<Option<bool>> {
        match &self.0 {
            Driver::Redfish(redfish) => redfish.order(order).await,
            Driver::Program(program) => program.order(order).await,
        }
    }

    /// Waits until the power is on or off, and as `wanted` if that says which.
    async fn settle(&self, wanted: Option<bool>) -> Result<bool> {
        let deadline = Instant::now() + SETTLE;
        while Instant::now() < deadline {
            if let Some(is_on) =
                self.order(PowerAction::Status).await?.filter(|it| wanted != Some(!it))
            {
                return Ok(is_on);
            }
            sleep(Duration::from_secs(1)).await;
        }
        bail!("its power has not changed after {} s", SETTLE.as_secs())
    }

    pub async fn is_on(&self) -> Result<bool> {
        self.settle(None).await
    }

    /// Some BMCs refuse to do what is done already, so that is not asked.
    pub async fn set(&self, on: bool) -> Result<()> {
        if self.is_on().await? != on {
            self.order(if on { PowerAction::On } else { PowerAction::Off }).await?;
            self.settle(Some(on)).await?;
        }
        Ok(())
    }

    /// Off and on is the one way to restart that every BMC has.
    pub async fn cycle(&self, from_network: bool) -> Result<()> {
        self.set(false).await?;
        if from_network {
            self.order(PowerAction::Netboot).await?;
        }
        self.set(true).await
    }
}
