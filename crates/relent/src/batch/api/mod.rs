//! What an adapter implements to put one batch API on the engine.

mod attempt;
mod closure;
mod entry_info;
mod error;
mod limits;
#[doc(hidden)]
mod look_ups;
mod results;

pub use attempt::Attempt;
pub(crate) use attempt::Figures;
pub use closure::{FromFn, from_fn};
pub use entry_info::EntryInfo;
pub(crate) use entry_info::OrderKey;
pub use error::{BatchError, Blame};
pub use limits::Limits;
pub(crate) use limits::Subject;
pub use look_ups::{Changed, KnownKeys, LookUp, LookUps};
pub use results::{match_by_id, match_failures};

use crate::InvalidSetting;

/// What became of one request: a result for each entry in order, or an error for the request as a whole.
pub type BatchResult<Output> = Result<Vec<Result<Output, BatchError>>, BatchError>;

/// One batch operation of one service.
///
/// The engine packs entries into requests, paces them, and sends again what failed. An adapter only says how
/// large a request may be, what each entry weighs, and what a reply means. It does not retry.
///
/// The [module's page](crate::batch) has an example, and [`from_fn`] makes an adapter of a closure.
pub trait BatchApi: Send + Sync + 'static {
    /// One item of a request.
    type Entry: Clone + Send + Sync + 'static;
    /// What the service says of an entry that succeeded, such as a message id. `()` if nothing.
    type Output: Clone + Send + 'static;

    /// The limits on one request. Each run reads them once.
    fn limits(&self) -> Limits;

    /// Notes an entry's size, cost and keys in `info`. By default every entry costs 1 and has no order.
    ///
    /// # Errors
    ///
    /// To fail the entry without a request, usually with [`BatchError::invalid`].
    fn describe(&self, entry: &Self::Entry, info: &mut EntryInfo) -> Result<(), BatchError> {
        let _ = (entry, info);
        Ok(())
    }

    /// Makes one request, and returns one result for each entry, in order. Write it as an `async fn`.
    ///
    /// [`BatchError`] says which error to return for what. With any other number of results, all the entries are in
    /// doubt. A reply that names its entries by id goes through [`match_by_id`], or
    /// [`match_failures`] if it names only those that failed.
    ///
    /// Calls run side by side on the caller's task, so it must not block. Its future may be dropped at a deadline.
    fn send(
        &self,
        entries: &[Self::Entry],
        attempt: &Attempt,
    ) -> impl Future<Output = BatchResult<Self::Output>> + Send;

    /// Runs before anything is sent.
    ///
    /// # Errors
    ///
    /// If a setting, such as a malformed name, would make every request fail.
    fn check(&self) -> Result<(), InvalidSetting> {
        Ok(())
    }

    /// A copy for one run, if the adapter keeps state that must not change under a run when another learns something.
    #[doc(hidden)]
    fn for_run(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    #[doc(hidden)]
    fn look_ups(&self) -> Option<&dyn LookUps> {
        None
    }

    /// The entry's partition key as text, for advice on a hot one.
    #[doc(hidden)]
    fn partition_name(&self, _entry: &Self::Entry) -> Option<String> {
        None
    }
}

/// An adapter that can read the reply to a request that the caller made, so that a writer can finish that request.
pub trait ReadReply<Reply>: BatchApi {
    /// What `reply` says of each of `entries`.
    ///
    /// # Errors
    ///
    /// If it cannot be the reply to these entries.
    fn read_reply(&self, entries: &[Self::Entry], reply: Reply) -> BatchResult<Self::Output>;
}
