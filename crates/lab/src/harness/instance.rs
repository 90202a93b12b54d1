//! The real service in a child process, which can be killed, paused and measured.
//!
//! The child is this executable, running the code of `flashmart serve`. This lets the lab disable
//! mitigations for which `flashmart` has no setting.

use std::{collections::BTreeMap, net::SocketAddr};

use anyhow::Result;
use clap::{Args, ValueEnum};
use flashmart::{Settings, Variant};
use flashmart_stack::{Port, Process};

use super::ApiClient;
use crate::antipatterns::{self, Antipattern};

#[derive(Args)]
pub struct InstanceCommand {
    /// A `Variant`, as JSON.
    #[arg(long = "variant")]
    variant_json: String,
    /// Serves purchases with this deliberately incorrect implementation.
    #[arg(long)]
    antipattern: Option<Antipattern>,
    #[command(flatten)]
    settings: Settings,
}

impl InstanceCommand {
    pub async fn run(mut self) -> Result<()> {
        self.settings.variant = serde_json::from_str(&self.variant_json)?;
        match self.antipattern {
            Some(antipattern) => antipatterns::serve(antipattern, self.settings).await,
            None => flashmart::cli::serve(self.settings).await,
        }
    }
}

pub struct InstanceBuilder {
    admin_token: String,
    settings: BTreeMap<String, String>,
    variant: Variant,
    antipattern: Option<Antipattern>,
    port: Option<u16>,
}

impl InstanceBuilder {
    pub(super) fn new(admin_token: &str) -> Self {
        let (settings, variant) = Default::default();
        Self { admin_token: admin_token.into(), settings, variant, antipattern: None, port: None }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.insert(name.into(), value.to_string());
        self
    }

    pub fn variant(self, variant: Variant) -> Self {
        Self { variant, ..self }
    }

    /// With `Some`, purchases are served by that incorrect implementation.
    pub fn antipattern(self, antipattern: Option<Antipattern>) -> Self {
        Self { antipattern, ..self }
    }

    /// Listens on this port if it is free.
    pub fn prefer_port(self, port: u16) -> Self {
        Self { port: Some(port), ..self }
    }

    /// Returns once it is serving.
    pub async fn start(self) -> Result<Instance> {
        let port = Port::claim_or_reserve(self.port)?;
        let address = SocketAddr::from(([127, 0, 0, 1], port.number()));
        let antipattern = self.antipattern.and_then(|it| it.to_possible_value());
        let process = Process::builder(std::env::current_exe()?)
            .args(["instance", "--variant", &serde_json::to_string(&self.variant)?])
            .args(antipattern.map(|it| format!("--antipattern={}", it.get_name())))
            .env("FLASHMART_BIND", address.to_string())
            .env("RUST_LOG", "info");
        let process =
            self.settings.iter().fold(process, |process, (name, value)| process.env(name, value));
        Ok(Instance {
            process: process.ready_when_logged("\"listening\"").start().await?,
            api: ApiClient::new(address, &self.admin_token)?,
            address,
            _port: port,
        })
    }
}

/// Dropping it kills the process.
pub struct Instance {
    pub process: Process,
    pub address: SocketAddr,
    pub api: ApiClient,
    _port: Port,
}
