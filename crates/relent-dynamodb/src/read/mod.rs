//! Batch reads.

mod adapter;
mod projection;
mod results;

use std::fmt;
use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::Client;
use futures_util::future::BoxFuture;
use relent::batch::Writer;
use relent::internal::{SharedWriter, lock};

use self::adapter::BatchGet;
use self::projection::Projection;
pub use self::results::{IncompleteReads, Lookup, Reads};
use crate::Item;

/// Reads any number of keys from `table`, a name or an ARN, with the defaults of [`Reader`].
///
/// Calls that overlap in time, on clones of one client and for one table, share its rate, and take turns.
///
/// ```
/// use aws_sdk_dynamodb::types::AttributeValue;
/// use relent_dynamodb::{Item, Lookup, get_all_with_backoff};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let key = |id: &str| Item::from([("id".to_owned(), AttributeValue::S(id.into()))]);
/// # relent_dynamodb::write_all_with_backoff(&client, "orders", [relent_dynamodb::put(key("a"))]).await?;
/// // A key may not be empty. The others are read all the same.
/// let reads = get_all_with_backoff(&client, "orders", [key("a"), key("b"), key("")]).await.unwrap_err();
/// let lookups: Vec<_> = reads.lookups().collect();
/// assert!(matches!(lookups[..], [Lookup::Found(_), Lookup::Absent, Lookup::Failed(_)]));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`IncompleteReads`], if any key failed. It keeps what was read.
pub fn get_all_with_backoff(
    client: &Client,
    table: impl Into<String>,
    keys: impl IntoIterator<Item = Item>,
) -> BoxFuture<'static, Result<Reads, IncompleteReads>> {
    let shared = SharedWriter::get(client.config(), BatchGet::new(client, &table.into()));
    let run = Reader { inner: shared.writer().clone() }.get_all(keys);
    shared.during(run)
}

/// Reads batches at the rate that the table accepts, and asks again only for the unprocessed keys.
///
/// A failed request's [`source`](std::error::Error::source) downcasts to `SdkError<BatchGetItemError>`.
///
/// ```
/// use aws_sdk_dynamodb::types::AttributeValue;
/// use relent_dynamodb::{Item, Reader};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let key = |id: &str| Item::from([("id".to_owned(), AttributeValue::S(id.into()))]);
/// # relent_dynamodb::write_all_with_backoff(&client, "orders", [relent_dynamodb::put(key("a"))]).await?;
/// let reader = Reader::new(&client, "orders").consistent_read(true).projection("#id", &[("#id", "id")]);
/// assert_eq!(reader.get_all([key("a")]).await?.into_items(), [Some(key("a"))]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Reader {
    inner: Writer<BatchGet>,
}

impl Reader {
    /// A reader for one table, by name or ARN.
    pub fn new(client: &Client, table: impl Into<String>) -> Self {
        Self { inner: Writer::new(BatchGet::new(client, &table.into())) }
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
        let items = Arc::new(Mutex::new(vec![None; keys.len()]));
        let found = items.clone();
        let run = self.inner.clone().on_output(move |index, item| lock(&found)[index] = item).write_all(keys);
        Box::pin(async move {
            let outcome = run.await;
            Reads::new(std::mem::take(&mut lock(&items)), outcome)
        })
    }

    /// Asks for strongly consistent reads. Default: `false`.
    pub fn consistent_read(mut self, consistent: bool) -> Self {
        self.inner.api_mut().consistent = consistent;
        self
    }

    /// Reads only what a `ProjectionExpression` names. `names` are its `#placeholders`, if it has any.
    ///
    /// It need not include the key.
    pub fn projection(mut self, expression: impl Into<String>, names: &[(&str, &str)]) -> Self {
        let names = names.iter().map(|(placeholder, name)| (placeholder.to_string(), name.to_string()));
        self.inner.api_mut().projection =
            Some(Arc::new(Projection { expression: expression.into(), names: names.collect() }));
        self
    }

    /// Asks for the units used, and sums them in the report's `consumed_capacity`. Default: `false`.
    pub fn return_consumed_capacity(mut self, wanted: bool) -> Self {
        self.inner.api_mut().consumed_capacity = wanted;
        self
    }

    /// Audits the client under this reader's policy and deadline, with no network and no credentials.
    ///
    /// # Errors
    ///
    /// If an interceptor of the client ends the call first.
    pub async fn audit(&self) -> Result<crate::Audit, crate::AuditError> {
        Ok(crate::audit(&self.inner.api().client).await?.under_writer(&self.inner))
    }

    relent::forward_setters!(unit: "The unit is a key.");
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("table", &self.inner.api().table)
            .field("settings", &self.inner)
            .finish()
    }
}
