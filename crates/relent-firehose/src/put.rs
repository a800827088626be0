//! PutRecordBatch.

use aws_sdk_firehose::Client;
use aws_sdk_firehose::operation::put_record_batch::PutRecordBatchOutput;
use aws_sdk_firehose::primitives::Blob;
use aws_sdk_firehose::types::Record;
use relent::Class;
use relent::batch::{
    Attempt, BatchApi, BatchError, BatchResult, EntryInfo, Limits, ReadReply, Run, write_all_shared,
};
use relent_sdk::{ErrorCodes, send_batch};

const MAX_RECORD_BYTES: usize = 1_024_000;
/// AWS says "4 MB", which is safe in either sense.
const MAX_REQUEST_BYTES: usize = 4_000_000;
const CODES: ErrorCodes = ErrorCodes::new()
    .throttling(&["ServiceUnavailableException"])
    .validation(&["InvalidArgumentException", "ValidationException"])
    .about_an_entry(&["at 'records.", "Records size exceeds"])
    .about_the_request(&["deliveryStreamName"]);

/// Puts any number of records on a Firehose stream, with the defaults of [`Writer`](crate::Writer).
///
/// Calls that overlap in time, on clones of one client and for one stream, share its rate and take turns.
///
/// ```
/// use relent_firehose::{put_all_with_backoff, record};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::BatchServices::new();
/// # let client = aws_sdk_firehose::Client::new(&service.wire().sdk_config());
/// // A record may have 1,000 KiB, so the second fails, and fails alone.
/// let records = [100, 2 << 20, 100].map(|bytes| record("x".repeat(bytes)));
/// let incomplete = put_all_with_backoff(&client, "logs", records).await.unwrap_err();
/// assert_eq!((incomplete.report().succeeded(), incomplete.failures()[0].index()), (2, 1));
/// # Ok(()) }
/// ```
///
/// # Errors
///
/// [`Incomplete`](crate::Incomplete), if any record failed. It hands each of them back.
pub fn put_all_with_backoff(
    client: &Client,
    stream: impl Into<String>,
    records: impl IntoIterator<Item = Record>,
) -> Run<'static, Record> {
    write_all_shared(client.config(), PutRecords::new(client, stream), records)
}

/// A record with this data.
pub fn record(data: impl Into<Vec<u8>>) -> Record {
    Record::builder().data(Blob::new(data.into())).build().expect("only the data is required")
}

/// PutRecordBatch, for a [`Writer`](crate::Writer). The unit of `max_rate` is a KiB.
#[derive(Debug, Clone)]
pub struct PutRecords {
    client: Client,
    stream: String,
}

/// A record that Firehose has stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    record_id: String,
}

impl Stored {
    /// The id that Firehose gave it.
    pub fn record_id(&self) -> &str {
        &self.record_id
    }
}

impl PutRecords {
    /// For one stream, by name.
    pub fn new(client: &Client, stream: impl Into<String>) -> Self {
        Self { client: client.clone(), stream: stream.into() }
    }
}

impl BatchApi for PutRecords {
    type Entry = Record;
    type Output = Stored;

    fn limits(&self) -> Limits {
        Limits::new("PutRecordBatch", 500).max_bytes(MAX_REQUEST_BYTES).idempotent(true).target(&*self.stream)
    }

    fn describe(&self, record: &Record, info: &mut EntryInfo) -> Result<(), BatchError> {
        let bytes = record.data.as_ref().len();
        // Of a stream's three quotas, the one on bytes binds for all but the tiniest records.
        info.bytes(bytes).cost(bytes as f64 / 1024.0);
        if bytes > MAX_RECORD_BYTES {
            return Err(BatchError::invalid("the record is larger than 1,000 KiB"));
        }
        Ok(())
    }

    async fn send(&self, records: &[Record], attempt: &Attempt) -> BatchResult<Stored> {
        let request = self
            .client
            .put_record_batch()
            .delivery_stream_name(&self.stream)
            .set_records(Some(records.to_vec()));
        let reply =
            send_batch(attempt, &CODES, |counter| request.customize().interceptor(counter).send()).await?;
        self.read_reply(records, reply)
    }
}

impl ReadReply<PutRecordBatchOutput> for PutRecords {
    fn read_reply(&self, _: &[Record], reply: PutRecordBatchOutput) -> BatchResult<Stored> {
        let results = reply.request_responses.into_iter().map(|result| {
            match (result.error_code.filter(|code| !code.is_empty()), result.record_id) {
                (Some(code), _) => {
                    Err(CODES.entry_error(&code, result.error_message.as_deref(), Class::MayHaveApplied))
                }
                (None, Some(record_id)) => Ok(Stored { record_id }),
                (None, None) => Err(BatchError::in_doubt("the result is neither a success nor an error")),
            }
        });
        Ok(results.collect())
    }
}
