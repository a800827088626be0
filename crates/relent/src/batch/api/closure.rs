//! An adapter made of closures.

use std::fmt;

use futures_util::future::BoxFuture;

use super::{Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits};

type SendFn<E, O> = Box<dyn Fn(Vec<E>, Attempt) -> BoxFuture<'static, BatchResult<O>> + Send + Sync>;
type DescribeFn<E> = Box<dyn Fn(&E, &mut EntryInfo) -> Result<(), BatchError> + Send + Sync>;

/// Makes an adapter from a closure that does what [`BatchApi::send`] does.
///
/// ```
/// use relent::Class;
/// use relent::batch::{BatchError, Limits, Writer, from_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// // This service takes the first three entries of each request, and throttles the rest.
/// let api = from_fn(Limits::new("Store", 10), |rows: Vec<u32>, _| async move {
///     let result = |position| if position < 3 { Ok(()) } else { Err(BatchError::new(Class::Throttled)) };
///     Ok((0..rows.len()).map(result).collect())
/// });
/// let report = Writer::new(api).write_all(0..20).await?;
/// assert!(report.succeeded() == 20 && report.throttled() > 0);
/// # Ok(()) }
/// ```
pub fn from_fn<E, O, F>(
    limits: Limits,
    send: impl Fn(Vec<E>, Attempt) -> F + Send + Sync + 'static,
) -> FromFn<E, O>
where
    F: Future<Output = BatchResult<O>> + Send + 'static,
{
    let send: SendFn<E, O> = Box::new(move |entries, attempt| Box::pin(send(entries, attempt)));
    FromFn { limits, send, describe: Box::new(|_, _| Ok(())) }
}

/// The adapter that [`from_fn`] makes, for entries of type `E` with outputs of type `O`.
#[must_use]
pub struct FromFn<E, O> {
    limits: Limits,
    send: SendFn<E, O>,
    describe: DescribeFn<E>,
}

impl<E, O> FromFn<E, O> {
    /// Adds a closure that does what [`BatchApi::describe`] does.
    pub fn with_describe(
        self,
        describe: impl Fn(&E, &mut EntryInfo) -> Result<(), BatchError> + Send + Sync + 'static,
    ) -> Self {
        Self { describe: Box::new(describe), ..self }
    }
}

impl<E: Clone + Send + Sync + 'static, O: Clone + Send + 'static> BatchApi for FromFn<E, O> {
    type Entry = E;
    type Output = O;

    fn limits(&self) -> Limits {
        self.limits.clone()
    }

    fn describe(&self, entry: &E, info: &mut EntryInfo) -> Result<(), BatchError> {
        (self.describe)(entry, info)
    }

    async fn send(&self, entries: &[E], attempt: &Attempt) -> BatchResult<O> {
        (self.send)(entries.to_vec(), attempt.clone()).await
    }
}

impl<E, O> fmt::Debug for FromFn<E, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FromFn").field("limits", &self.limits).finish_non_exhaustive()
    }
}
