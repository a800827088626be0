//! The public face of batch reads.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use futures_util::future::BoxFuture;
use relent::internal::{Options, run_all};

use crate::projection::Projection;
use crate::read::{BatchGet, Source};
use crate::table::key_identity;
use crate::{IncompleteReads, Item, Reads};

/// Reads any number of keys from `table`, a name or an ARN, with the defaults of [`Reader`].
///
/// # Errors
///
/// [`IncompleteReads`], if any key failed. It keeps what was read.
pub fn get_all_with_backoff(
    client: &Client,
    table: impl Into<String>,
    keys: impl IntoIterator<Item = Item>,
) -> BoxFuture<'static, Result<Reads, IncompleteReads>> {
    Reader::new(client, table).get_all(keys)
}

/// Reads batches at the rate that the table accepts, and asks again only for the unprocessed keys.
///
/// A failed request's [`source`](std::error::Error::source) downcasts to `SdkError<BatchGetItemError>`.
#[derive(Clone)]
#[must_use]
pub struct Reader {
    source: Source,
    options: Options<Item>,
}

impl Reader {
    /// A reader for one table, by name or ARN.
    pub fn new(client: &Client, table: impl Into<String>) -> Self {
        let (client, table) = (client.clone(), table.into().into());
        let source = Source { client, table, consistent: false, projection: None, consumed_capacity: false };
        let mut options = Options::default();
        options.coalesce = true;
        Self { source, options }
    }

    /// Reads all of `keys`, which it collects at once. A key may come more than once.
    ///
    /// # Errors
    ///
    /// [`IncompleteReads`], if any key failed. It keeps what was read.
    pub fn get_all(
        &self,
        keys: impl IntoIterator<Item = Item>,
    ) -> BoxFuture<'static, Result<Reads, IncompleteReads>> {
        let keys: Vec<Item> = keys.into_iter().collect();
        let identities = keys.iter().map(|key| key_identity(key).ok()).collect();
        let service = BatchGet { source: self.source.clone(), found: HashMap::new() };
        let run = run_all(service, self.options.clone(), keys);
        Box::pin(async move {
            let (service, outcome) = run.await;
            Reads::assemble(identities, service.found, outcome)
        })
    }

    /// Asks for strongly consistent reads. Default: `false`.
    pub fn consistent_read(mut self, consistent: bool) -> Self {
        self.source.consistent = consistent;
        self
    }

    /// Reads only what a `ProjectionExpression` names. `names` are its `#placeholders`, if it has any.
    ///
    /// It need not include the key.
    pub fn projection(mut self, expression: impl Into<String>, names: &[(&str, &str)]) -> Self {
        let names = names.iter().map(|(placeholder, name)| (placeholder.to_string(), name.to_string()));
        self.source.projection =
            Some(Arc::new(Projection { expression: expression.into(), names: names.collect() }));
        self
    }

    /// Asks for the units used, and sums them in the report's `consumed_capacity`. Default: `false`.
    pub fn return_consumed_capacity(mut self, wanted: bool) -> Self {
        self.source.consumed_capacity = wanted;
        self
    }

    /// Audits the client under this reader's policy and deadline, with no network and no credentials.
    ///
    /// # Errors
    ///
    /// If an interceptor of the client ends the call first.
    pub async fn audit(&self) -> Result<crate::Audit, crate::AuditError> {
        Ok(crate::audit(&self.source.client).await?.under_batch_run(&self.options.retry))
    }

    relent::batch_setters!(unit: "The unit is a key.");
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("table", &self.source.table).field("options", &self.options).finish()
    }
}
