//! TransactWriteItems under one idempotency token. The SDK makes a new token for each call, so a plain
//! loop round it can apply a transaction twice.

use std::error::Error;
use std::fmt;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::transact_write_items::builders::TransactWriteItemsFluentBuilder;
use aws_sdk_dynamodb::operation::transact_write_items::{TransactWriteItemsError, TransactWriteItemsOutput};
use aws_sdk_dynamodb::types::{CancellationReason, ReturnConsumedCapacity, TransactWriteItem};
use futures_util::future::BoxFuture;
use relent::{Cause, Class, Deadline, Retry, RetryError, Verdict};
use relent_sdk::internal::TOKEN_LIFETIME;

/// Applies `actions` as one transaction, at most once, with the defaults of [`Transaction`].
///
/// ```
/// use aws_sdk_dynamodb::types::{AttributeValue, Put, TransactWriteItem};
/// use relent_dynamodb::transact_with_backoff;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # service.create_table("orders", "id", None);
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// let put = Put::builder().table_name("orders").item("id", AttributeValue::S("a".into()));
/// let create = TransactWriteItem::builder().put(put.condition_expression("attribute_not_exists(id)").build()?).build();
/// transact_with_backoff(&client, [create.clone()]).await?;
/// assert_eq!(transact_with_backoff(&client, [create]).await.unwrap_err().failed_condition(), Some(0));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`TransactionError`], at once if a condition failed.
pub fn transact_with_backoff(
    client: &Client,
    actions: impl IntoIterator<Item = TransactWriteItem>,
) -> BoxFuture<'static, Result<TransactWriteItemsOutput, TransactionError>> {
    Transaction::new(client, actions).send()
}

/// One TransactWriteItems, retried while conflicts or throttling alone cancel it.
///
/// Every attempt carries the same idempotency token, so a lost reply cannot apply it twice. It gives up
/// after nine minutes, before the token expires.
#[must_use]
pub struct Transaction {
    request: TransactWriteItemsFluentBuilder,
    retry: Retry,
}

impl Transaction {
    /// A transaction of up to 100 `actions`, with a random token.
    pub fn new(client: &Client, actions: impl IntoIterator<Item = TransactWriteItem>) -> Self {
        let request = client.transact_write_items().set_transact_items(Some(actions.into_iter().collect()));
        let token = format!("{:032x}", rand::random::<u128>());
        Self { request: request.client_request_token(token), retry: Retry::new() }
    }

    /// Sends it.
    ///
    /// # Errors
    ///
    /// [`TransactionError`], at once if a condition failed.
    pub fn send(self) -> BoxFuture<'static, Result<TransactWriteItemsOutput, TransactionError>> {
        Box::pin(async move {
            let limits = self.retry.idempotent(true).at_latest(Deadline::after(TOKEN_LIFETIME));
            let send = |interceptor| self.request.clone().customize().interceptor(interceptor).send();
            relent_sdk::retry_with(&limits, classify, send).await.map_err(TransactionError)
        })
    }

    /// Uses your token, of up to 36 characters, to be idempotent across processes too. Its earlier uses
    /// are not known here, so keep them within its ten minutes yourself.
    pub fn client_request_token(mut self, token: impl Into<String>) -> Self {
        self.request = self.request.client_request_token(token);
        self
    }

    /// Asks for the units used, which the output then has. Default: `false`.
    pub fn return_consumed_capacity(mut self, wanted: bool) -> Self {
        self.request =
            self.request.set_return_consumed_capacity(wanted.then_some(ReturnConsumedCapacity::Total));
        self
    }

    relent::retry_setters!(retry);
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("retry", &self.retry).finish_non_exhaustive()
    }
}

fn classify(error: &SdkError<TransactWriteItemsError>) -> Verdict {
    let verdict = relent_sdk::classify(error);
    let codes = || reasons(error).iter().filter_map(CancellationReason::code).filter(|code| *code != "None");
    let is_throttle = |code: &str| matches!(code, "ThrottlingError" | "ProvisionedThroughputExceeded");
    let class = if codes().next().is_none() {
        verdict.class()
    } else if !codes().all(|code| is_throttle(code) || code == "TransactionConflict") {
        Class::Permanent
    } else if codes().any(is_throttle) {
        Class::Throttled
    } else {
        Class::Transient
    };
    Verdict::new(class, verdict.retry_after())
}

fn reasons(error: &SdkError<TransactWriteItemsError>) -> &[CancellationReason] {
    match error.as_service_error() {
        Some(TransactWriteItemsError::TransactionCanceledException(error)) => error.cancellation_reasons(),
        _ => &[],
    }
}

/// A transaction that was given up. Its [`source`](Error::source) is the last attempt's `SdkError`.
pub struct TransactionError(RetryError<SdkError<TransactWriteItemsError>>);

impl TransactionError {
    /// The index of the first action whose condition failed.
    pub fn failed_condition(&self) -> Option<usize> {
        self.cancellation_reasons().iter().position(|reason| reason.code() == Some("ConditionalCheckFailed"))
    }

    /// If the last attempt was cancelled, one reason for each action.
    pub fn cancellation_reasons(&self) -> &[CancellationReason] {
        self.last_error().map_or(&[], reasons)
    }

    /// Why there was no further attempt.
    pub fn cause(&self) -> Cause {
        self.0.cause()
    }

    /// The attempts made, the SDK's included.
    pub fn attempts(&self) -> u32 {
        self.0.attempts()
    }

    /// Whether any attempt, not only the last, may have taken effect.
    pub fn may_have_applied(&self) -> bool {
        self.0.may_have_applied()
    }

    /// The latest error, if any call came back.
    pub fn last_error(&self) -> Option<&SdkError<TransactWriteItemsError>> {
        self.0.last_error()
    }

    /// Takes the latest error.
    pub fn into_last_error(self) -> Option<SdkError<TransactWriteItemsError>> {
        self.0.into_last_error()
    }
}

impl fmt::Display for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)?;
        match (self.failed_condition(), self.last_error().and_then(ProvideErrorMetadata::code)) {
            (Some(index), _) => write!(f, "; the condition of action {index} failed"),
            (None, code) => code.map_or(Ok(()), |code| write!(f, " ({code})")),
        }
    }
}

// A cancellation reason can hold an item.
impl fmt::Debug for TransactionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TransactionError({self})")
    }
}

impl Error for TransactionError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}
