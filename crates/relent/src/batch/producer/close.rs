//! Hands what a producer has left over to its sink.

use std::collections::VecDeque;

use crate::batch::api::{BatchError, Subject};
use crate::batch::engine::SINK_GRACE;
use crate::batch::metrics::Counters;
use crate::batch::report::Stop;
use crate::batch::settings::Sink;
use crate::batch::{Failure, Incomplete, StopReason};

/// Returns the account without the entries that the sink accepted.
pub(super) async fn sink_leftovers<T: Clone>(
    mut account: Incomplete<T>,
    sink: Sink<Failure<T>>,
    subject: Subject,
) -> Incomplete<T> {
    let parts = &mut *account.0;
    let before = Counters::of(&parts.report);
    let mut leftovers = VecDeque::from(std::mem::take(&mut parts.failures));
    while let Some(failure) = leftovers.front() {
        let delivery = tokio::time::timeout(SINK_GRACE, sink(failure.clone())).await;
        if let Err(error) = delivery.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            let detail = BatchError::new(crate::Class::Permanent).with_source(error);
            parts.stop = Some(Stop { reason: StopReason::SinkFailed, detail: Some(detail) });
            break;
        }
        parts.report.dead_lettered += 1;
        leftovers.pop_front();
    }
    parts.failures = leftovers.into();
    if parts.failures.is_empty() {
        parts.report.checkpoint = (parts.report.succeeded + parts.report.failed) as usize;
        parts.report.checkpoint_tag = parts.last_tag.take();
    }
    Counters::of(&parts.report).add_since(&before, &subject);
    account
}
