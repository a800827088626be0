//! A simulated DynamoDB.

mod batch;
mod scan;
mod single;
mod table;
mod transact;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::time::Instant;

use self::table::Table;
use crate::reply::{Handled, refuse_other_options, rejected, unsupported, validate};
use crate::wire::Simulator;
use crate::{Request, Wire, lock};

const WRITE_OPTIONS: &str = "TableName Item Key ConditionExpression ExpressionAttributeNames ExpressionAttributeValues \
    ReturnValues=NONE ReturnValues=ALL_OLD ReturnValuesOnConditionCheckFailure ReturnConsumedCapacity ReturnItemCollectionMetrics";
/// What is understood of the operations that have many options.
const OPTIONS: [(&str, &str); 4] = [
    ("PutItem", WRITE_OPTIONS),
    ("DeleteItem", WRITE_OPTIONS),
    (
        "GetItem",
        "TableName Key ConsistentRead ProjectionExpression ExpressionAttributeNames ReturnConsumedCapacity",
    ),
    (
        "Scan",
        "TableName Segment TotalSegments Limit ExclusiveStartKey Select ConsistentRead ProjectionExpression \
         ExpressionAttributeNames ReturnConsumedCapacity",
    ),
];

/// A simulated DynamoDB. Its clones are the same service.
///
/// It answers BatchWriteItem, BatchGetItem, TransactWriteItems, PutItem, GetItem, DeleteItem, Scan,
/// CreateTable and DescribeTable, within the real limits on counts, sizes, keys and numbers. Of expressions
/// it knows projections of whole attributes, `attribute_exists` and `attribute_not_exists`; for any other operation,
/// option or expression it answers `NotSimulated`, and names it. Unprocessed items come back reordered, with their numbers normalised.
///
/// ```
/// use aws_sdk_dynamodb::{Client, types::AttributeValue};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let service = relent_testkit::DynamoDb::new();
/// service.create_table("orders", "id", None);
/// let client = Client::new(&service.wire().sdk_config());
/// client.put_item().table_name("orders").item("id", AttributeValue::S("a".into())).send().await?;
/// assert_eq!(service.items("orders")[0]["id"]["S"], "a");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct DynamoDb {
    wire: Wire,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    tables: BTreeMap<String, Table>,
    /// The transactions that were applied, by idempotency token.
    tokens: HashMap<String, (Instant, Value)>,
}

impl DynamoDb {
    /// A service with no tables.
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        Self { wire: Wire::to_simulator(state.clone()), state }
    }

    /// The wire to it, for its client's configuration, faults and the log.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// Adds an empty table of unlimited capacity. Its keys may be of any key type.
    pub fn create_table(&self, name: &str, partition_key: &str, sort_key: Option<&str>) {
        let keys = [Some(partition_key), sort_key].into_iter().flatten().map(|name| (name.to_owned(), None));
        lock(&self.state).tables.insert(name.to_owned(), Table::new(keys.collect()));
    }

    /// Limits writes, other than transactions, to this many units a second, and each partition key to 1,000, both with one
    /// second of burst. It may be changed in mid-run.
    ///
    /// # Panics
    ///
    /// If there is no such table.
    pub fn set_write_capacity(&self, table: &str, units_per_second: u32) {
        self.with_table(table, |table| table.set_write_capacity(f64::from(units_per_second)));
    }

    /// The items of a table, in DynamoDB's JSON.
    ///
    /// # Panics
    ///
    /// If there is no such table.
    pub fn items(&self, table: &str) -> Vec<Value> {
        self.with_table(table, |table| table.items.values().cloned().collect())
    }

    /// Every write that a table has applied, in order, as a `PutRequest` or a `DeleteRequest`.
    ///
    /// # Panics
    ///
    /// If there is no such table.
    pub fn history(&self, table: &str) -> Vec<Value> {
        self.with_table(table, |table| table.history.clone())
    }

    fn with_table<T>(&self, name: &str, action: impl FnOnce(&mut Table) -> T) -> T {
        action(
            lock(&self.state)
                .tables
                .get_mut(name)
                .unwrap_or_else(|| panic!("there is no table called {name}")),
        )
    }
}

impl Default for DynamoDb {
    fn default() -> Self {
        Self::new()
    }
}

impl State {
    fn table(&mut self, name_or_arn: &str) -> Handled<&mut Table> {
        let name = name_or_arn.split_once(":table/").map_or(name_or_arn, |(_, name)| name);
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
        validate(
            (3..=255).contains(&name.len()) && name.chars().all(is_allowed),
            "the table name is malformed",
        )?;
        self.tables.get_mut(name).ok_or_else(|| rejected("ResourceNotFoundException", "no such table"))
    }
}

impl Simulator for State {
    fn handle(&mut self, request: &Request, keep_data: bool) -> Handled {
        let body = request.body();
        if let Some((_, understood)) = OPTIONS.iter().find(|(operation, _)| *operation == request.operation())
        {
            refuse_other_options(request, understood)?;
        }
        match request.operation() {
            "BatchWriteItem" => self.batch_write(request, keep_data),
            "BatchGetItem" => self.batch_get(request),
            "TransactWriteItems" => self.transact(body),
            "PutItem" | "DeleteItem" => self.write_item(body),
            "GetItem" => self.get_item(body),
            "Scan" => self.scan(body),
            "CreateTable" => self.create_table(body),
            "DescribeTable" => self.describe_table(body),
            other => Err(unsupported(request.protocol, other)),
        }
    }
}
