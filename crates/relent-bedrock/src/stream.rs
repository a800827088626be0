//! Streams that never repeat content without saying so.

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use aws_sdk_bedrockruntime::error::SdkError;
use aws_sdk_bedrockruntime::operation::converse_stream::builders::ConverseStreamFluentBuilder;
use aws_sdk_bedrockruntime::types::ConverseStreamOutput;
use aws_sdk_bedrockruntime::types::error::ConverseStreamOutputError;
use aws_smithy_types::event_stream::RawMessage;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use relent::internal::{Call, lock};
use relent_sdk::internal::interceptor;
use tokio::sync::mpsc;

use crate::chain::Attempted;
use crate::error::Failure;
use crate::estimate::prompt_of;
use crate::{Account, CallError, Caller, Deadline, ErrorKind, Model};

/// A model that reasons first can be silent for minutes.
const DEFAULT_IDLE_LIMIT: Duration = Duration::from_secs(300);
const USAGE_WAIT: Duration = Duration::from_secs(2);

/// What a stream does when it fails after it has yielded content. Before that, it is retried unseen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// End with an error that holds what was [delivered](CallError::delivered).
    #[default]
    Fail,
    /// Try again, and yield [`Event::Restart`] before the new answer.
    Restart,
    /// Yield nothing until an answer is complete, so that every retry is unseen.
    Buffer,
}

/// An item of [`Caller::converse_stream`].
#[derive(Clone)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every item is an `Output`, and a box would hinder matching"
)]
pub enum Event {
    /// The service's own event.
    Output(ConverseStreamOutput),
    /// Discard all output so far, tool calls too: a new answer follows. Only under [`Recovery::Restart`].
    Restart,
    /// The answer is complete. This is the last item.
    Done(Account),
}

impl Caller {
    /// Calls ConverseStream. `fill_in` is given each model's request, with its id set, and adds the rest.
    ///
    /// The stream ends with [`Event::Done`] or an error. It does its work only while it is polled, so drain or
    /// drop it: one that is set aside keeps its place in the [`Quota`](crate::Quota), and holds up later calls.
    pub fn converse_stream<'a>(
        &self,
        fill_in: impl Fn(ConverseStreamFluentBuilder) -> ConverseStreamFluentBuilder + Send + Sync + 'a,
    ) -> BoxStream<'a, Result<Event, CallError>> {
        let ((consumer, mut events), caller) = (mpsc::channel(1), self.clone());
        let work = async move {
            let relay = Relay {
                consumer,
                recovery: caller.recovery,
                deadline: caller.retry.current_deadline(),
                delivered: Mutex::default(),
            };
            let prepare = |model: &Model| {
                let request = fill_in(model.client.converse_stream().model_id(&*model.id));
                (model.tokens_to_reserve(prompt_of!(request)), (request, model.client_timeout()))
            };
            let last = match caller
                .run_chain("ConverseStream", prepare, |(request, limit), call| {
                    relay.attempt(request, limit, call)
                })
                .await
            {
                Ok((held, account)) => {
                    for event in held {
                        relay.send(Ok(Event::Output(event))).await;
                    }
                    Ok(Event::Done(account))
                }
                Err(error) => {
                    Err(CallError { delivered: std::mem::take(&mut lock(&relay.delivered)), ..error })
                }
            };
            relay.send(last).await;
        };
        let work = work.into_stream().filter_map(|()| async { None });
        stream::select(stream::poll_fn(move |context| events.poll_recv(context)), work).boxed()
    }
}

struct Relay {
    consumer: mpsc::Sender<Result<Event, CallError>>,
    recovery: Recovery,
    deadline: Option<Deadline>,
    /// Since the last restart.
    delivered: Mutex<Vec<ConverseStreamOutput>>,
}

impl Relay {
    /// Returns the events of a complete answer that are still to be delivered.
    async fn attempt(
        &self,
        request: ConverseStreamFluentBuilder,
        client_timeout: Option<Duration>,
        call: Call,
    ) -> Attempted<Vec<ConverseStreamOutput>> {
        let mut patience = call.idle_limit(client_timeout, DEFAULT_IDLE_LIMIT);
        let mut reply =
            request.customize().interceptor(interceptor(call)).send().await.map_err(Failure::of_request)?;
        let (mut held, mut usage) = (Vec::new(), None);
        let (mut has_content, mut is_live, mut is_complete) = (false, false, false);
        let failure = loop {
            let event = match tokio::time::timeout(patience, reply.stream.recv()).await {
                Ok(Ok(Some(event))) => event,
                Ok(Ok(None)) => break Failure::new(ErrorKind::Incomplete, None),
                Ok(Err(error)) => break failure_in_stream(error),
                Err(_) => break Failure::new(ErrorKind::Unanswered, None),
            };
            let is_content = event.is_content_block_start() || event.is_content_block_delta();
            has_content |= is_content;
            if event.is_message_stop() {
                // Only the usage is to come, which is not worth losing the answer to a deadline.
                let time_left = self.deadline.map_or(Duration::MAX, Deadline::remaining);
                (is_complete, patience) = (true, USAGE_WAIT.min(time_left / 2));
            }
            usage = event.as_metadata().ok().and_then(|metadata| metadata.usage.clone()).or(usage);
            held.push(event);
            if !is_live && (is_content || is_complete) && self.recovery != Recovery::Buffer {
                is_live = true;
                self.discard_earlier_answer().await;
            }
            // The end of the answer waits for its usage, so a consumer that stops there leaves the quota settled.
            if is_live && !is_complete {
                for event in held.drain(..) {
                    self.send(Ok(Event::Output(event.clone()))).await;
                    lock(&self.delivered).push(event);
                }
            }
        };
        if is_complete {
            return Ok((held, usage));
        }
        let was_refused = !has_content && matches!(failure.kind, ErrorKind::Throttled | ErrorKind::Invalid);
        Err(Failure {
            used_tokens: !was_refused,
            is_final: is_live && self.recovery == Recovery::Fail,
            ..failure
        })
    }

    async fn discard_earlier_answer(&self) {
        if !lock(&self.delivered).is_empty() {
            self.send(Ok(Event::Restart)).await;
            lock(&self.delivered).clear();
        }
    }

    async fn send(&self, item: Result<Event, CallError>) {
        // The receiver is dropped only together with this future.
        let _ = self.consumer.send(item).await;
    }
}

fn failure_in_stream(error: SdkError<ConverseStreamOutputError, RawMessage>) -> Failure {
    let kind = match error.as_service_error() {
        Some(ConverseStreamOutputError::ThrottlingException(_)) => ErrorKind::Throttled,
        Some(ConverseStreamOutputError::ValidationException(_)) => ErrorKind::Invalid,
        Some(_) => ErrorKind::Transient,
        None => ErrorKind::Incomplete,
    };
    Failure::new(kind, Some(Box::new(error)))
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Output(_) => f.write_str("Output(..)"),
            Self::Restart => f.write_str("Restart"),
            Self::Done(account) => f.debug_tuple("Done").field(account).finish(),
        }
    }
}
