//! One call to the adapter. Whatever the adapter does, the call ends, and gives the entries back.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};

use super::scheduler::Request;
use crate::CancellationToken;
use crate::batch::api::{Attempt, BatchApi, BatchError, BatchResult, Figures};
use crate::internal::lock;
use crate::retry::call::{Call, CallRecord};

/// A call that has ended.
pub(super) struct Landed<A: BatchApi> {
    pub(super) request: Request,
    pub(super) entries: Vec<A::Entry>,
    pub(super) record: CallRecord,
    pub(super) figures: Figures,
    /// `None` if a deadline or a stop cut it off.
    pub(super) result: Option<BatchResult<A::Output>>,
}

pub(super) async fn fly<A: BatchApi>(
    api: Arc<A>,
    request: Request,
    entries: Vec<A::Entry>,
    call: Call,
    expire: CancellationToken,
) -> Landed<A> {
    let attempt = Attempt { call: call.clone(), figures: Arc::default() };
    let send = async {
        call.begin_unless_tracked();
        // An SDK call's future takes many kilobytes, which every future around it would hold and copy again.
        let send_boxed = async { Box::pin(api.send(&entries, &attempt)).await };
        tokio::select! {
            biased;
            result = AssertUnwindSafe(send_boxed).catch_unwind() => {
                result.unwrap_or_else(|_| {
                    call.note_doubt();
                    Err(BatchError::local("the adapter panicked while it sent the request"))
                })
            }
            () = hang(&call) => Err(BatchError::in_doubt("the attempt timed out")),
        }
    };
    let result = expire.run_until_cancelled(call.guard(send)).await.and_then(Result::ok);
    let result = result.map(|result| one_for_each(result, entries.len()));
    if let Some(result) = &result {
        call.conclude(result.as_ref().err().map(BatchError::verdict));
    }
    let figures = *lock(&attempt.figures);
    Landed { request, entries, record: call.close(Instant::now()), figures, result }
}

pub(super) fn one_for_each<O>(result: BatchResult<O>, entries: usize) -> BatchResult<O> {
    match result {
        Ok(results) if results.len() != entries => {
            Err(BatchError::in_doubt("the reply does not have one result for each entry"))
        }
        result => result,
    }
}

/// Completes once the adapter has spent a whole attempt time-out outside a client that applies the time-out itself.
async fn hang(call: &Call) {
    let Some(limit) = call.attempt_timeout(None) else { return std::future::pending().await };
    let mut client_calls = Some(0);
    loop {
        sleep(limit).await;
        let finished = call.finished_client_calls();
        if std::mem::replace(&mut client_calls, finished) == finished && finished.is_some() {
            return;
        }
    }
}
