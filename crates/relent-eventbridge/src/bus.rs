//! The check that a bus exists.

use std::error::Error;
use std::fmt;

use aws_sdk_eventbridge::Client;
use aws_sdk_eventbridge::error::SdkError;
use aws_sdk_eventbridge::operation::describe_event_bus::DescribeEventBusError;
use relent::{Retry, RetryError};

/// Checks that a bus, given by name or ARN, exists. It needs the permission `events:DescribeEventBus`.
///
/// PutEvents accepts and drops the events for a bus that does not exist, so nothing else reveals a misspelt name.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let wire = relent_testkit::Wire::failing(relent_testkit::Fault::code("ResourceNotFoundException"));
/// # let client = aws_sdk_eventbridge::Client::new(&wire.sdk_config());
/// assert!(relent_eventbridge::check_bus(&client, "misspelt").await.unwrap_err().is_missing());
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If there is no such bus, or if the look-up failed.
pub async fn check_bus(client: &Client, bus: &str) -> Result<(), BusError> {
    let describe = |counter| client.describe_event_bus().name(bus).customize().interceptor(counter).send();
    match relent_sdk::retry(&Retry::new().idempotent(true), describe).await {
        Ok(_) => Ok(()),
        Err(source) => Err(BusError { bus: bus.to_owned(), source }),
    }
}

/// A bus that does not exist, or could not be looked up.
#[derive(Debug)]
pub struct BusError {
    bus: String,
    source: RetryError<SdkError<DescribeEventBusError>>,
}

impl BusError {
    /// Whether EventBridge said that there is no such bus.
    pub fn is_missing(&self) -> bool {
        self.source.code() == Some("ResourceNotFoundException")
    }
}

impl fmt::Display for BusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.is_missing() {
            true => write!(f, "there is no event bus called {}, so its events would be dropped", self.bus),
            false => write!(f, "the event bus {} could not be looked up", self.bus),
        }
    }
}

impl Error for BusError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.source)
    }
}
