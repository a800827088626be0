//! A scan or a query as a stream that can be resumed.

mod cursor;
mod page;

use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::operation::scan::builders::ScanFluentBuilder;
use aws_sdk_dynamodb::types::Select;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use relent::batch::SourceFailed;
use relent::internal::{BoxError, DEFAULT_ATTEMPT_TIMEOUT};
use relent::{AfterSdk, Retry};

pub use self::cursor::{Cursor, ParseCursorError};
use self::cursor::{Position, Source};
use self::page::{Ceiling, Pages, Request};
use crate::Item;

const DEFAULT_SEGMENTS: u32 = 8;
/// DynamoDB's limit.
const MAX_TOTAL_SEGMENTS: u32 = 1_000_000;
/// Each can hold a page of 1 MB in memory.
const MAX_OWN_SEGMENTS: usize = 1_024;

/// Reads a table in parallel segments, as a stream of items, each with a [`Cursor`] to resume from.
///
/// Each page is retried by itself. If one fails for good, the stream gives a [`ScanError`] and ends. That error stops a
/// writer, which never takes it for a bad row.
///
/// Give the cursor to a writer as each entry's tag, and save the report's
/// [`checkpoint_tag`](crate::Report::checkpoint_tag). Unlike a count of rows, it stays true while the table changes.
///
/// ```
/// use futures_util::TryStreamExt;
/// use relent_dynamodb::{Cursor, Scan, Writer, put};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let service = relent_testkit::DynamoDb::new();
/// # ["orders", "orders_v2"].iter().for_each(|table| service.create_table(table, "id", None));
/// # let client = aws_sdk_dynamodb::Client::new(&service.wire().sdk_config());
/// # let row = |id: u32| put([("id", aws_sdk_dynamodb::types::AttributeValue::N(id.to_string()))]);
/// # relent_dynamodb::write_all_with_backoff(&client, "orders", (0..100).map(row)).await?;
/// # let saved: Option<String> = None;
/// let from: Option<Cursor> = saved.map(|text| text.parse()).transpose()?;
/// let rows = Scan::new(&client, "orders").max_rate(500).resume(from).into_stream();
///
/// let writer = Writer::new(&client, "orders_v2").on_progress(|report| {
///     if let Some(cursor) = report.checkpoint_tag::<Cursor>() {
///         println!("resume from {cursor}");
///     }
/// });
/// let report = writer.write_stream_tagged(&mut rows.map_ok(|(item, cursor)| (put(item), cursor))).await?;
/// assert_eq!(report.succeeded(), 100);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Scan {
    request: Request,
    total_segments: u32,
    own_segments: Option<Range<u32>>,
    max_rate: Option<u32>,
    from: Option<Cursor>,
    retry: Retry,
}

impl Scan {
    /// A scan of a whole table, by name or ARN.
    pub fn new(client: &Client, table: impl Into<String>) -> Self {
        Self::from_request(client.scan().table_name(table))
    }

    /// A scan with the options of your own request, such as an index, a filter, a projection or consistent reads.
    ///
    /// Its `limit` bounds a page. Its segment and start key are not used.
    pub fn from_request(request: ScanFluentBuilder) -> Self {
        Self::reading(Request::Scan(request), DEFAULT_SEGMENTS)
    }

    /// The same for a query, such as one for the keys of a partition that is to be deleted. A query has one segment.
    pub fn from_query(request: QueryFluentBuilder) -> Self {
        Self::reading(Request::Query(request), 1)
    }

    /// Divides the table into this many segments, which are read side by side. Default: 8.
    pub fn segments(self, total: u32) -> Self {
        Self { total_segments: total, ..self }
    }

    /// Reads only these of the [`segments`](Self::segments), at most 1,024, so that several workers can share a table.
    pub fn only(self, segments: Range<u32>) -> Self {
        Self { own_segments: Some(segments), ..self }
    }

    /// Consumes no more than this many read units a second on average, over all of its segments.
    ///
    /// Without it a scan reads as fast as its stream is pulled, which can throttle live traffic on a small table.
    pub fn max_rate(self, read_units_per_second: u32) -> Self {
        Self { max_rate: Some(read_units_per_second), ..self }
    }

    /// Goes on from a cursor of an earlier scan with the same table, index and segments. `None` starts afresh.
    pub fn resume(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { from: cursor.into(), ..self }
    }

    relent::retry_setters!(retry);

    /// The items, in no order between segments. It reads only as it is pulled, and holds a page for each segment.
    pub fn into_stream(self) -> BoxStream<'static, Result<(Item, Cursor), ScanError>> {
        let source = self.source();
        let table = source.table.clone();
        let failed =
            move |error: BoxError| ScanError { table: table.clone(), source: SourceFailed::new(error) };
        let cursor = match self.first_cursor(source) {
            Ok(cursor) => cursor,
            Err(why) => return stream::iter([Err(failed(why.into()))]).boxed(),
        };
        let pages = Arc::new(self.into_pages());
        let segments =
            cursor.0.segments.iter().map(|(number, at)| segment(pages.clone(), *number, at.clone()).boxed());
        // `try_unfold` ends at the first error, and drops the other segments' requests.
        let pages =
            stream::try_unfold((stream::select_all(segments), cursor), async |(mut pages, mut cursor)| {
                let Some((number, items, position)) = pages.try_next().await? else {
                    return Ok::<_, BoxError>(None);
                };
                let before = cursor.clone();
                cursor.advance(number, position);
                let items = stream::iter(items).map(move |item| Ok::<_, BoxError>((item, before.clone())));
                Ok(Some((items, (pages, cursor))))
            });
        pages.try_flatten().map_err(failed).boxed()
    }

    fn reading(request: Request, total_segments: u32) -> Self {
        Self { request, total_segments, own_segments: None, max_rate: None, from: None, retry: Retry::new() }
    }

    fn source(&self) -> Source {
        let (table, index, total_segments) = match &self.request {
            Request::Scan(scan) => (scan.get_table_name(), scan.get_index_name(), Some(self.total_segments)),
            Request::Query(query) => (query.get_table_name(), query.get_index_name(), None),
        };
        Source { table: table.clone().unwrap_or_default(), index: index.clone(), total_segments }
    }

    fn first_cursor(&self, source: Source) -> Result<Cursor, String> {
        let own = self.own_segments.clone().unwrap_or(0..self.total_segments);
        let (select, most_segments) = match &self.request {
            Request::Scan(scan) => (scan.get_select(), MAX_TOTAL_SEGMENTS),
            Request::Query(query) => (query.get_select(), 1),
        };
        let why = match &self.from {
            _ if *select == Some(Select::Count) => "Select::Count gives no items to stream",
            _ if self.max_rate == Some(0) => "max_rate must be above zero",
            _ if !(1..=most_segments).contains(&self.total_segments) => {
                "a scan has 1 to 1,000,000 segments, and a query has one"
            }
            _ if own.is_empty() || own.end > self.total_segments => {
                "`only` must name some of the scan's segments"
            }
            _ if own.len() > MAX_OWN_SEGMENTS => {
                "one scan reads at most 1,024 segments: share them out with `only`"
            }
            None => return Ok(Cursor::at_start(source, own)),
            Some(Cursor(saved))
                if (&saved.source.table, &saved.source.index) != (&source.table, &source.index) =>
            {
                let Source { table, index, .. } = &saved.source;
                return Err(format!(
                    "the cursor is for {table}{}",
                    index.as_ref().map(|it| format!(", index {it}")).unwrap_or_default()
                ));
            }
            Some(Cursor(saved)) if saved.source != source || !saved.segments.keys().copied().eq(own) => {
                "the cursor is for other segments"
            }
            Some(cursor) => return Ok(cursor.clone()),
        };
        Err(why.to_owned())
    }

    fn into_pages(self) -> Pages {
        // A page is safe to read again, and a failed one ends the whole scan, so server errors are outlasted.
        let policy = self.retry.current_policy().clone().or_after_sdk(AfterSdk::RetryTransient);
        Pages {
            request: self.request,
            total_segments: self.total_segments,
            retry: self.retry.policy(policy.or_attempt_timeout(DEFAULT_ATTEMPT_TIMEOUT)).idempotent(true),
            ceiling: self.max_rate.map(|rate| Mutex::new(Ceiling::new(rate.into()))),
        }
    }
}

/// The pages of one segment: its number, the items, and where it stands after them.
fn segment(
    pages: Arc<Pages>,
    number: u32,
    from: Position,
) -> impl Stream<Item = Result<(u32, Vec<Item>, Position), BoxError>> {
    stream::try_unfold(from, move |position| {
        let pages = pages.clone();
        async move {
            let start = match position {
                Position::Start => None,
                Position::After(key) => Some(key.into()),
                Position::Done => return Ok(None),
            };
            let (items, position) = pages.next(number, start).await?;
            Ok(Some(((number, items, position.clone()), position)))
        }
    })
}

impl fmt::Debug for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan")
            .field("table", &self.source().table)
            .field("segments", &self.total_segments)
            .field("only", &self.own_segments)
            .field("max_rate", &self.max_rate)
            .finish_non_exhaustive()
    }
}

/// A [`Scan`] that ended before the end of its table. Its [sources](Error::source) say why.
///
/// A writer knows it through `anyhow` or any error that has it as a source. Turned into a string, it passes for a bad row.
#[derive(Debug)]
pub struct ScanError {
    table: String,
    source: SourceFailed,
}

impl fmt::Display for ScanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} could not be read to its end", self.table)
    }
}

impl Error for ScanError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.source)
    }
}
