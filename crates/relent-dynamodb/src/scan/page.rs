//! Reads one page of a scan or a query, within the ceiling and with retries.

use std::error::Error;
use std::sync::Mutex;

use aws_sdk_dynamodb::operation::query::QueryOutput;
use aws_sdk_dynamodb::operation::query::builders::QueryFluentBuilder;
use aws_sdk_dynamodb::operation::scan::ScanOutput;
use aws_sdk_dynamodb::operation::scan::builders::ScanFluentBuilder;
use aws_sdk_dynamodb::types::{AttributeValue, ReturnConsumedCapacity};
use relent::Retry;
use relent::internal::{Bucket, lock};
use relent_sdk::AttemptInterceptor;
use tokio::time::{Instant, sleep_until};

use super::cursor::Position;
use crate::Item;

/// Under a ceiling a page should cost this many seconds of it. A whole page costs up to 256 units at once.
const PAGE_SECONDS: f64 = 0.25;
/// DynamoDB rounds a page's cost up to a unit. A smaller page would pay mostly for that, and so never learn to grow.
const MIN_PAGE_COST: f64 = 4.0;
/// What the first pages are sized by: an item of 4 KiB, read consistently.
const FIRST_ITEM_COST: f64 = 1.0;

#[derive(Debug, Clone)]
pub(super) enum Request {
    Scan(ScanFluentBuilder),
    Query(QueryFluentBuilder),
}

pub(super) struct Pages {
    pub(super) request: Request,
    pub(super) total_segments: u32,
    pub(super) retry: Retry,
    pub(super) ceiling: Option<Mutex<Ceiling>>,
}

pub(super) struct Ceiling {
    bucket: Bucket,
    /// The read units for each item of the latest page.
    item_cost: f64,
}

struct Page {
    items: Vec<Item>,
    last_key: Option<Item>,
    scanned: i32,
    units: Option<f64>,
}

impl Ceiling {
    pub(super) fn new(units_per_second: f64) -> Self {
        let page_cost = (units_per_second * PAGE_SECONDS).clamp(MIN_PAGE_COST, 256.0);
        Self {
            bucket: Bucket::new(units_per_second, page_cost, page_cost, Instant::now()),
            item_cost: FIRST_ITEM_COST,
        }
    }

    /// Pays for a page in advance. Returns when it may be read.
    fn reserve(&mut self, now: Instant) -> Instant {
        self.bucket.take(self.bucket.capacity(), now);
        self.bucket.ready_at(0.0, now)
    }

    fn page_size(&self) -> i32 {
        (self.bucket.capacity() / self.item_cost).max(1.0) as i32
    }

    fn settle(&mut self, page: &Page, now: Instant) {
        let Some(units) = page.units.filter(|units| *units > 0.0) else { return };
        self.bucket.take(units - self.bucket.capacity(), now);
        if page.scanned > 0 {
            self.item_cost = units / f64::from(page.scanned);
        }
    }
}

impl Pages {
    /// The items after `start`, and where the segment stands then.
    pub(super) async fn next(
        &self,
        segment: u32,
        start: Option<Item>,
    ) -> Result<(Vec<Item>, Position), Box<dyn Error + Send + Sync>> {
        if let Some(ceiling) = &self.ceiling {
            let due = lock(ceiling).reserve(Instant::now());
            // If it is interrupted, the call below says so.
            let _ = self.retry.until_interrupted(sleep_until(due)).await;
        }
        let limit = self.ceiling.as_ref().map(|ceiling| lock(ceiling).page_size());
        let page = self.read(segment, start.clone(), limit).await?;
        self.ceiling.iter().for_each(|ceiling| lock(ceiling).settle(&page, Instant::now()));

        let is_key_part = |value: &AttributeValue| value.is_s() || value.is_n() || value.is_b();
        match page.last_key.filter(|key| !key.is_empty()) {
            None => Ok((page.items, Position::Done)),
            Some(key) if key.values().all(is_key_part) && Some(&key) != start.as_ref() => {
                Ok((page.items, Position::After(key.into())))
            }
            Some(_) => Err("the reply's LastEvaluatedKey is not a key further on".into()),
        }
    }

    async fn read(
        &self,
        segment: u32,
        start: Option<Item>,
        limit: Option<i32>,
    ) -> Result<Page, Box<dyn Error + Send + Sync>> {
        // The two requests have these setters and fields in common, but no trait.
        macro_rules! read {
            ($request:expr, $output:ty) => {{
                let request = $request
                    .set_exclusive_start_key(start)
                    .return_consumed_capacity(ReturnConsumedCapacity::Total);
                let limit = limit.into_iter().chain(*request.get_limit()).min();
                let request = request.set_limit(limit);
                let send = |counter: AttemptInterceptor| {
                    // A reply with no list of items would pass for the end of the table.
                    let counter = counter
                        .requiring(|it| it.downcast_ref().is_none_or(|it: &$output| it.items.is_some()));
                    request.clone().customize().interceptor(counter).send()
                };
                let reply = relent_sdk::retry(&self.retry, send).await?;
                Page {
                    items: reply.items.unwrap_or_default(),
                    last_key: reply.last_evaluated_key,
                    scanned: reply.scanned_count,
                    units: reply.consumed_capacity.and_then(|consumed| consumed.capacity_units),
                }
            }};
        }
        Ok(match self.request.clone() {
            Request::Scan(scan) => {
                read!(scan.segment(segment as i32).total_segments(self.total_segments as i32), ScanOutput)
            }
            Request::Query(query) => read!(query, QueryOutput),
        })
    }
}
