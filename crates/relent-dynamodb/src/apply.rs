//! Conditional puts, updates and deletes in bulk, with one call for each.

use std::fmt;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::delete_item::DeleteItemError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::{Delete, Put, TransactWriteItem, Update};
use relent::batch::{Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, Run, write_all_shared};
use relent::internal::{Blame, LookUps};
use relent_sdk::{ErrorCodes, send_batch};

use crate::Item;
use crate::item::key::KeySchema;
use crate::item::size::Size;
use crate::keys::Tables;
use crate::reply::{self, throttling_reason};

/// Each action has expressions of its own, so a bad one is that action's fault.
const CODES: ErrorCodes = reply::CODES.about_the_request(&["KMS key", "Invalid AWS region"]);
const ABOUT_AN_ACTION: &[&str] = &["Expression", "expression"];

/// Applies any number of conditional puts, updates and deletes, each by itself, with the defaults of [`ApplyActions`].
///
/// It is no transaction: an action whose condition fails does so alone. Calls that overlap in time, on clones of one
/// client, share the tables' keys and rates, and take turns.
///
/// ```
/// use aws_sdk_dynamodb::types::{AttributeValue, Put, TransactWriteItem};
/// use relent_dynamodb::{Cause, apply_all_with_backoff};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("users", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let create = |id: &str| {
///     let put = Put::builder().table_name("users").item("id", AttributeValue::S(id.to_owned()));
///     TransactWriteItem::builder().set_put(put.condition_expression("attribute_not_exists(id)").build().ok()).build()
/// };
/// let incomplete = apply_all_with_backoff(&client, ["ada", "bob", "ada"].map(create)).await.unwrap_err();
///
/// assert_eq!(incomplete.report().succeeded(), 2);
/// assert_eq!((incomplete.failures()[0].index(), incomplete.failures()[0].cause()), (2, Cause::ConditionFailed));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any action failed. It hands each of them back.
pub fn apply_all_with_backoff(
    client: &Client,
    actions: impl IntoIterator<Item = TransactWriteItem>,
) -> Run<'static, TransactWriteItem> {
    write_all_shared(client.config(), ApplyActions::new(client), actions)
}

/// The writer for [`ApplyActions`]: `ActionWriter::new(ApplyActions::new(&client))`.
pub type ActionWriter = relent::batch::Writer<ApplyActions>;

/// PutItem, UpdateItem and DeleteItem, for an [`ActionWriter`] or a [`Producer`](crate::Producer).
///
/// Actions on one key are applied in input order. A failed condition or an invalid action holds up no later one.
///
/// The unit of `max_rate` is a write unit. An update or a delete counts as one, because its cost depends on the size of
/// the stored item, which its key does not tell.
#[derive(Clone)]
#[must_use]
pub struct ApplyActions {
    client: Client,
    tables: Tables,
    idempotent: bool,
    skips_failed_conditions: bool,
}

/// What became of an action that succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was written.
    Applied,
    /// Its condition failed, under [`ApplyActions::skip_failed_conditions`].
    Skipped,
}

#[derive(Clone, Copy)]
enum Action<'a> {
    Put(&'a Put),
    Update(&'a Update),
    Delete(&'a Delete),
}

impl ApplyActions {
    /// For any table, since each action names its own.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            tables: Tables::new(client),
            idempotent: false,
            skips_failed_conditions: false,
        }
    }

    /// Declares that applying an action twice does no harm, so that one whose reply is lost is sent again.
    ///
    /// By default it is not, not even by the SDK. It then fails as [`NotIdempotent`](crate::Cause::NotIdempotent), and the
    /// later actions on its key as [`Blocked`](crate::Cause::Blocked). So a counter never counts twice.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent, ..self }
    }

    /// Counts an action whose condition fails as [skipped](crate::Report::skipped), and not as failed. It suits "write
    /// unless a newer version is there". Default: `false`.
    pub fn skip_failed_conditions(self, skip: bool) -> Self {
        Self { skips_failed_conditions: skip, ..self }
    }

    /// Names one table's partition key and sort key, which saves a DescribeTable.
    ///
    /// Without the key, and without permission to look it up, actions go one at a time.
    pub fn table_key(mut self, table: impl Into<String>, partition: &str, sort: Option<&str>) -> Self {
        self.tables.give_key(
            table.into(),
            KeySchema { partition: partition.to_owned(), sort: sort.map(str::to_owned) },
        );
        self
    }

    async fn call(&self, action: Action<'_>, attempt: &Attempt) -> Result<(), BatchError> {
        // The three requests have these setters in common, but no trait.
        macro_rules! send {
            ($request:expr, $action:ident, $error:ident) => {{
                let request = ($request.table_name(&$action.table_name))
                    .set_condition_expression($action.condition_expression.clone())
                    .set_expression_attribute_names($action.expression_attribute_names.clone())
                    .set_expression_attribute_values($action.expression_attribute_values.clone())
                    .set_return_values_on_condition_check_failure(
                        $action.return_values_on_condition_check_failure.clone(),
                    );
                let send = |counter: relent_sdk::AttemptInterceptor| {
                    request
                        .customize()
                        .interceptor(counter.reading_reasons(throttling_reason!($error)))
                        .send()
                };
                send_batch(attempt, &CODES, send).await.map(drop)
            }};
        }
        match action {
            Action::Put(put) => {
                send!(self.client.put_item().set_item(Some(put.item.clone())), put, PutItemError)
            }
            Action::Update(update) => {
                let request = self.client.update_item().set_key(Some(update.key.clone()));
                send!(request.update_expression(&update.update_expression), update, UpdateItemError)
            }
            Action::Delete(delete) => {
                send!(self.client.delete_item().set_key(Some(delete.key.clone())), delete, DeleteItemError)
            }
        }
    }
}

impl BatchApi for ApplyActions {
    type Entry = TransactWriteItem;
    type Output = Outcome;

    fn limits(&self) -> Limits {
        Limits::new("ApplyAction", 1).idempotent(self.idempotent).invalid_is_final().rate_hints(8.0, 1_000.0)
    }

    fn describe(&self, entry: &TransactWriteItem, info: &mut EntryInfo) -> Result<(), BatchError> {
        let action = Action::of(entry)?;
        let (table, item, values) = action.parts();
        info.capacity_key(table);
        let describe = |info: &mut EntryInfo| {
            let (size, values) = (Size::of(item)?, values.map(Size::of).transpose()?.unwrap_or_default());
            info.bytes(size.wire + values.wire)
                .memory(size.memory() + values.memory())
                .cost(size.write_units());
            size.check()?;
            self.tables.describe_key(table, item, !matches!(action, Action::Put(_)), info)
        };
        describe(info).map_err(BatchError::invalid)
    }

    async fn send(&self, entries: &[TransactWriteItem], attempt: &Attempt) -> BatchResult<Outcome> {
        let [entry] = entries else { return Err(BatchError::invalid("a request takes one action")) };
        let Err(error) = self.call(Action::of(entry)?, attempt).await else {
            return Ok(vec![Ok(Outcome::Applied)]);
        };
        let names_expression =
            error.message().is_some_and(|text| ABOUT_AN_ACTION.iter().any(|word| text.contains(word)));
        let result = match error.code() {
            Some("ConditionalCheckFailedException") if self.skips_failed_conditions => {
                attempt.count_skipped();
                Ok(Outcome::Skipped)
            }
            Some("ConditionalCheckFailedException") => Err(error.with_blame(Blame::Condition)),
            Some("ValidationException") if names_expression => Err(error.with_blame(Blame::AnEntry)),
            // It is about this one item, and no sign of an outage.
            Some("TransactionConflictException") => Err(error),
            _ => return Err(error),
        };
        Ok(vec![result])
    }

    fn for_run(&self) -> Option<Self> {
        Some(Self { tables: self.tables.for_run(), ..self.clone() })
    }

    fn look_ups(&self) -> Option<&dyn LookUps> {
        Some(&self.tables)
    }

    fn partition_name(&self, entry: &TransactWriteItem) -> Option<String> {
        let (table, item, _) = Action::of(entry).ok()?.parts();
        self.tables.partition_name(table, item)
    }
}

impl fmt::Debug for ApplyActions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApplyActions")
            .field("idempotent", &self.idempotent)
            .field("skip_failed_conditions", &self.skips_failed_conditions)
            .finish_non_exhaustive()
    }
}

impl<'a> Action<'a> {
    fn of(entry: &'a TransactWriteItem) -> Result<Self, BatchError> {
        match (&entry.put, &entry.update, &entry.delete, &entry.condition_check) {
            (Some(put), None, None, None) => Ok(Self::Put(put)),
            (None, Some(update), None, None) => Ok(Self::Update(update)),
            (None, None, Some(delete), None) => Ok(Self::Delete(delete)),
            _ => Err(BatchError::invalid("an action must be exactly one put, update or delete")),
        }
    }

    /// Its table, its item or key, and the values of its expressions.
    fn parts(self) -> (&'a str, &'a Item, Option<&'a Item>) {
        match self {
            Self::Put(it) => (&it.table_name, &it.item, it.expression_attribute_values.as_ref()),
            Self::Update(it) => (&it.table_name, &it.key, it.expression_attribute_values.as_ref()),
            Self::Delete(it) => (&it.table_name, &it.key, it.expression_attribute_values.as_ref()),
        }
    }
}
