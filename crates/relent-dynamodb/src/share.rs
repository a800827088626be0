//! A ceiling given as a share of a table's provisioned capacity.

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::operation::describe_table::DescribeTableError;
use relent::{Retry, RetryError};

/// Looks up what `table` has provisioned now, and returns `share` of it, from above 0 to 1, as rates for `max_rate`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # service.set_write_capacity("orders", 2_000);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let quarter = relent_dynamodb::capacity_share(&client, "orders", 0.25).await?;
/// let writer = relent_dynamodb::Writer::new(&client, "orders").max_rate(quarter.write_units());
/// assert_eq!(quarter.write_units(), 500);
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// If the table is on demand, if `share` is out of range, or if DescribeTable fails.
pub async fn capacity_share(client: &Client, table: &str, share: f64) -> Result<CapacityShare, ShareError> {
    if !(share > 0.0 && share <= 1.0) {
        return Err(ShareError::OutOfRange(share));
    }
    let describe =
        |counter| client.describe_table().table_name(table).customize().interceptor(counter).send();
    let reply = relent_sdk::retry(&Retry::new().idempotent(true), describe).await;
    let description = reply.map_err(|source| ShareError::LookUp { table: table.to_owned(), source })?.table;
    let own = description.as_ref().and_then(|table| table.provisioned_throughput());
    // A table on demand reports zeros.
    let Some(writes) = own.and_then(|own| own.write_capacity_units).filter(|units| *units > 0) else {
        return Err(ShareError::NotProvisioned { table: table.to_owned() });
    };
    let indexes = description.iter().flat_map(|table| table.global_secondary_indexes());
    let index_writes = indexes.filter_map(|index| index.provisioned_throughput()?.write_capacity_units);
    let part = |units: i64| ((units as f64 * share) as u32).max(1);
    Ok(CapacityShare {
        read_units: part(own.and_then(|own| own.read_capacity_units).unwrap_or(0)),
        write_units: part(index_writes.filter(|units| *units > 0).fold(writes, i64::min)),
    })
}

/// Part of a table's provisioned capacity, in units a second. Each is at least 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CapacityShare {
    read_units: u32,
    write_units: u32,
}

impl CapacityShare {
    /// For a [`Scan`](crate::Scan) of the table itself.
    pub fn read_units(&self) -> u32 {
        self.read_units
    }

    /// For a writer. If a global index has less capacity than the table, it is the share of that, since an index that
    /// falls behind throttles the table.
    ///
    /// A delete costs as much as the item that it removes, which its key does not tell. A writer counts it as one unit.
    pub fn write_units(&self) -> u32 {
        self.write_units
    }
}

/// Why [`capacity_share`] has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ShareError {
    /// The share is not above 0 and at most 1.
    #[error("a share of capacity is above 0 and at most 1, not {0}")]
    OutOfRange(f64),
    /// The table is on demand.
    #[error(
        "the table {table} is on demand, so it has no capacity to take a share of: give max_rate in units a second"
    )]
    #[non_exhaustive]
    NotProvisioned {
        /// Its name.
        table: String,
    },
    /// DescribeTable failed.
    #[error("the capacity of the table {table} could not be looked up")]
    #[non_exhaustive]
    LookUp {
        /// Its name.
        table: String,
        /// The call's error.
        source: RetryError<SdkError<DescribeTableError>>,
    },
}
