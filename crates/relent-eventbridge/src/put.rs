//! PutEvents.

use aws_sdk_eventbridge::Client;
use aws_sdk_eventbridge::operation::put_events::PutEventsOutput;
use aws_sdk_eventbridge::types::PutEventsRequestEntry as Event;
use relent::Class;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, write_all_shared,
};
use relent_sdk::{ErrorCodes, send_batch};

/// AWS says "less than 1MB". If it means a million bytes, a request that is too large is split.
const MAX_BYTES: usize = 1 << 20;
/// What an event's `time` adds to its size.
const TIME_BYTES: usize = 14;
const CODES: ErrorCodes = ErrorCodes::new()
    .invalid_entry(&["InvalidArgument", "MalformedDetail"])
    .validation(&["ValidationException"])
    .about_an_entry(&["at 'entries.", "Total size of the entries"]);

/// Puts any number of events, with the defaults of [`Writer`](crate::Writer).
///
/// Events for a bus that does not exist succeed, and are lost: see [`check_bus`](crate::check_bus). Calls that overlap
/// in time, on clones of one client, share its rate and take turns.
///
/// ```
/// use aws_sdk_eventbridge::types::PutEventsRequestEntry;
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_eventbridge::Client::new(&service.wire().sdk_config());
/// // A detail must be a JSON object, so the second event fails, and fails alone.
/// let event = |detail| PutEventsRequestEntry::builder().source("shop").detail_type("paid").detail(detail).build();
/// let incomplete = relent_eventbridge::put_all_with_backoff(&client, ["{}", "paid"].map(event)).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].code()), (1, Some("MalformedDetail")));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any event failed. It hands each of them back.
pub fn put_all_with_backoff(
    client: &Client,
    entries: impl IntoIterator<Item = Event>,
) -> Run<'static, Event> {
    write_all_shared(client.config(), PutEvents::new(client), entries)
}

/// PutEvents, for a [`Writer`](crate::Writer). The unit of `max_rate` is an event.
#[derive(Debug, Clone)]
pub struct PutEvents {
    client: Client,
}

/// An event that EventBridge has accepted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Accepted {
    event_id: String,
}

impl Accepted {
    /// The id that EventBridge gave it.
    pub fn event_id(&self) -> &str {
        &self.event_id
    }
}

impl PutEvents {
    /// For any bus, since each event names its own.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone() }
    }
}

impl BatchApi for PutEvents {
    type Entry = Event;
    type Output = Accepted;

    fn limits(&self) -> Limits {
        Limits::new("PutEvents", 10).max_bytes(MAX_BYTES).idempotent(true)
    }

    fn describe(&self, event: &Event, info: &mut EntryInfo) -> Result<(), BatchError> {
        let texts =
            [&event.source, &event.detail_type, &event.detail].into_iter().flatten().chain(event.resources());
        info.bytes(texts.map(String::len).sum::<usize>() + event.time.map_or(0, |_| TIME_BYTES));
        Ok(())
    }

    async fn send(&self, events: &[Event], attempt: &Attempt) -> BatchResult<Accepted> {
        let request = self.client.put_events().set_entries(Some(events.to_vec()));
        let reply =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        self.read_reply(events, reply)
    }
}

impl ReadReply<PutEventsOutput> for PutEvents {
    fn read_reply(&self, _: &[Event], reply: PutEventsOutput) -> BatchResult<Accepted> {
        let results = reply.entries.into_iter().flatten().map(|result| {
            match (result.error_code.filter(|code| !code.is_empty()), result.event_id) {
                (Some(code), _) => {
                    Err(CODES.entry_error(&code, result.error_message.as_deref(), Class::Permanent))
                }
                (None, Some(event_id)) => Ok(Accepted { event_id }),
                (None, None) => Err(BatchError::in_doubt("the result is neither a success nor an error")),
            }
        });
        Ok(results.collect())
    }
}
