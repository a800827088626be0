//! What the examples share: a simulator unless the user names an endpoint.

use anyhow::{Context, Result, ensure};
use aws_config::meta::region::RegionProviderChain;
use aws_config::{BehaviorVersion, SdkConfig};
use relent_testkit::{Faults, Wire};

#[derive(clap::Args)]
pub struct Target {
    /// A server in place of the simulator. Loopback gets dummy credentials, and any other host your own
    #[arg(long)]
    pub endpoint: Option<String>,
    /// The share of entries, from 0 to 1, to withhold from a simulator or a loopback server
    #[arg(long, default_value_t = 0.0)]
    pub withhold: f64,
}

impl Target {
    pub async fn config(&self, simulator: &Wire) -> Result<SdkConfig> {
        self.config_with(simulator, None).await
    }

    /// `faults` are injected too, on a simulator or a loopback server.
    pub async fn config_with(&self, simulator: &Wire, faults: Option<Faults>) -> Result<SdkConfig> {
        ensure!((0.0..=1.0).contains(&self.withhold), "--withhold takes a share from 0 to 1");
        let has_own_faults = faults.is_some();
        let faults = faults.unwrap_or_else(Faults::none).or(Faults::share_of_entries(self.withhold, 1));
        let Some(endpoint) = &self.endpoint else {
            simulator.inject("*", faults);
            return Ok(simulator.sdk_config());
        };
        let url = endpoint.parse::<http::Uri>().ok().filter(|url| url.scheme().is_some());
        let url = url.context("--endpoint takes a URL, such as http://127.0.0.1:4566")?;
        let loader = aws_config::defaults(BehaviorVersion::latest()).endpoint_url(endpoint);
        if !matches!(url.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            ensure!(self.withhold == 0.0, "--withhold breaks signatures, so it needs a loopback endpoint");
            ensure!(!has_own_faults, "faults are injected only in front of a loopback endpoint");
            return Ok(loader.load().await);
        }
        let injector = Wire::around(aws_smithy_http_client::Builder::new().build_http());
        injector.keep_data(false);
        injector.inject("*", faults);
        let region = aws_config::environment::EnvironmentVariableRegionProvider::new();
        let region = RegionProviderChain::first_try(region).or_else("us-east-1");
        Ok(loader.test_credentials().region(region).http_client(injector).load().await)
    }
}
