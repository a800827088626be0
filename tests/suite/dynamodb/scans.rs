//! Scans and queries as streams.

use std::collections::BTreeSet;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, ScalarAttributeType, Select};
use futures_util::{StreamExt, TryStreamExt};
use relent_dynamodb::{Cursor, Item, Scan, StopReason, Writer, delete, write_all_with_backoff};
use relent_testkit::{DynamoDb, Fault, Faults};
use tokio::time::Instant;

use crate::support::*;

async fn filled(count: usize) -> (DynamoDb, Client) {
    let (service, client) = dynamodb();
    write_all_with_backoff(&client, "table", puts(count)).await.unwrap();
    (service, client)
}

fn in_pages(client: &Client) -> Scan {
    Scan::from_request(client.scan().table_name("table").limit(10))
}

fn number(item: &Item) -> usize {
    item["v"].as_n().unwrap().parse().unwrap()
}

async fn numbers(scan: Scan) -> Vec<usize> {
    let mut numbers: Vec<usize> =
        scan.into_stream().map_ok(|(item, _)| number(&item)).try_collect().await.unwrap();
    numbers.sort();
    numbers
}

async fn why_not(scan: Scan) -> String {
    format!("{:#}", anyhow::Error::new(scan.into_stream().next().await.unwrap().unwrap_err()))
}

#[tokio::test(start_paused = true)]
async fn each_page_is_retried_by_itself_and_an_empty_reply_is_not_the_end() {
    let (service, client) = filled(500).await;
    let faults =
        [Fault::Throttle, Fault::ServerError, Fault::LoseReply, Fault::Hang, Fault::reply(200, "{}")]
            .into_iter()
            .zip(1..);
    service.wire().inject(
        "Scan",
        faults
            .fold(Faults::none(), |all, (fault, seed)| all.or(Faults::share_of_requests(0.08, fault, seed))),
    );
    assert_eq!(numbers(in_pages(&client)).await, Vec::from_iter(0..500));
    let requests = service.wire().requests("Scan");
    assert!(
        requests.iter().filter(|request| *request.fault() == Fault::None).count() <= 58
            && requests.len() > 65
    );
}

#[tokio::test(start_paused = true)]
async fn workers_share_a_table_by_segments() {
    let (_, client) = filled(300).await;
    let (first, second) = tokio::join!(
        numbers(in_pages(&client).segments(5).only(0..2)),
        numbers(in_pages(&client).segments(5).only(2..5))
    );
    assert!(!first.is_empty() && first.len() + second.len() == 300);
    assert_eq!(first.into_iter().chain(second).collect::<BTreeSet<_>>().len(), 300);
}

#[tokio::test(start_paused = true)]
async fn a_scan_stays_under_its_ceiling_in_read_units_and_close_to_it() {
    let (service, client) = dynamodb();
    let row = |pk: usize| relent_dynamodb::put([("pk", s(pk)), ("v", n(pk)), ("pad", s("x".repeat(8_150)))]);
    write_all_with_backoff(&client, "table", (0..1_000).map(row)).await.unwrap();
    let began = Instant::now();
    assert_eq!(numbers(Scan::new(&client, "table").max_rate(50)).await.len(), 1_000);
    assert!((secs(19)..secs(23)).contains(&began.elapsed()), "{:?}", began.elapsed());
    assert!(
        service.wire().requests("Scan").iter().all(|request| request.body()["Limit"].as_u64().unwrap() <= 13)
    );
}

#[tokio::test(start_paused = true)]
async fn a_low_ceiling_is_spent_on_rows_and_not_on_rounding_up_tiny_pages() {
    let (service, client) = dynamodb();
    let row = |pk: usize| relent_dynamodb::put([("pk", s(pk)), ("v", n(pk)), ("pad", s("x".repeat(85)))]);
    write_all_with_backoff(&client, "table", (0..4_000).map(row)).await.unwrap();
    // The table is about 100 units, or 50 if reads need not be consistent.
    for (is_consistent, rate, least_seconds) in [(true, 1, 100), (true, 5, 20), (false, 2, 25)] {
        let scan = Scan::from_request(client.scan().table_name("table").consistent_read(is_consistent));
        let (began, pages_before) = (Instant::now(), service.wire().requests("Scan").len());
        assert_eq!(numbers(scan.max_rate(rate)).await.len(), 4_000);
        let pages = service.wire().requests("Scan").len() - pages_before;
        let expected = secs(least_seconds) * 9 / 10..secs(least_seconds) * 3 / 2;
        assert!(expected.contains(&began.elapsed()) && pages < 50, "{:?}, {pages} pages", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_source_stops_the_copy_and_its_cursor_resumes_on_a_table_that_has_changed() {
    let (service, client) = filled(600).await;
    service.create_table("copy", "pk", None);
    service.wire().inject(WRITE, Faults::share_of_entries(0.3, 1));
    let mut pages = 0..30;
    service
        .wire()
        .inject("Scan", Faults::from_fn(move |_| pages.next().map_or(Fault::ServerError, |_| Fault::None)));
    let bad_rows = Seen::new();
    let writer = Writer::new(&client, "copy").dead_letter_input_errors(bad_rows.sink());
    let rows = |from: Option<Cursor>| {
        let rows = in_pages(&client).resume(from).into_stream().map_err(anyhow::Error::new);
        rows.map_ok(|(item, cursor)| (relent_dynamodb::put(item), cursor))
    };
    let incomplete = writer.write_stream_tagged(&mut rows(None)).await.unwrap_err();
    assert_eq!(
        (incomplete.stop_reason(), bad_rows.len(), service.items("copy").len()),
        (Some(StopReason::InputError), 0, 300)
    );
    let saved = incomplete.report().checkpoint_tag::<Cursor>().unwrap().to_string();
    assert!(format!("{:#}", anyhow::Error::new(incomplete)).contains("InternalServerError"));

    // A count of rows would now skip as many as were deleted.
    service.wire().inject("Scan", Faults::none());
    let copied = service.items("copy");
    write_all_with_backoff(
        &client,
        "table",
        copied.iter().step_by(2).map(|item| delete(key(item["pk"]["S"].as_str().unwrap()))),
    )
    .await
    .unwrap();
    let report = writer.write_stream_tagged(&mut rows(Some(saved.parse().unwrap()))).await.unwrap();
    assert!(service.items("copy").len() == 600 && report.succeeded() <= 310, "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_saved_cursor_opens_and_is_refused_for_another_scan_or_version() {
    let (_, client) = filled(10).await;
    let saved = r#"{"version":1,"source":{"table":"table","index":null,"total_segments":1},"segments":{"0":{"after":{"pk":{"S":"6"}}}}}"#;
    let cursor: Cursor = saved.parse().unwrap();
    assert_eq!((cursor.to_string(), format!("{cursor:?}").contains('6')), (saved.to_owned(), false));
    assert_eq!(numbers(in_pages(&client).segments(1).resume(cursor.clone())).await, [7, 8, 9]);
    assert!(saved.replace(":1,", ":2,").parse::<Cursor>().unwrap_err().to_string().contains("version 2"));
    assert!("7".parse::<Cursor>().unwrap_err().to_string().contains("not a scan's cursor"));

    for (scan, expected) in [
        (in_pages(&client).resume(cursor.clone()), "other segments"),
        (Scan::new(&client, "other").segments(1).resume(cursor), "the cursor is for table"),
        (in_pages(&client).segments(0), "1 to 1,000,000"),
        (in_pages(&client).only(7..9), "`only`"),
        (in_pages(&client).segments(5_000), "at most 1,024"),
        (in_pages(&client).max_rate(0), "max_rate"),
        (Scan::from_request(client.scan().table_name("table").select(Select::Count)), "no items"),
        (Scan::new(&client, "absent"), "ResourceNotFoundException"),
    ] {
        let why = why_not(scan).await;
        assert!(why.contains(expected), "{why}");
    }
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn a_query_deletes_a_partition_and_resumes_from_a_binary_key() {
    let client = Client::new(&real_server(LOCALSTACK).1);
    let table =
        create_table(&client, &[("pk", ScalarAttributeType::S), ("sk", ScalarAttributeType::B)]).await;
    let row = |number: u8| [("pk", s(number % 2)), ("sk", AttributeValue::B(vec![0xff, number].into()))];
    write_all_with_backoff(&client, &table, (0..120).map(row).map(relent_dynamodb::put)).await.unwrap();
    let query = client
        .query()
        .table_name(&table)
        .key_condition_expression("pk = :pk")
        .expression_attribute_values(":pk", s(0));
    let deletes = |from: Option<Cursor>| {
        let keys = Scan::from_query(query.clone().limit(7)).max_rate(1_000).resume(from).into_stream();
        keys.map_ok(|(key, cursor)| (delete(key), cursor))
    };
    let writer = Writer::new(&client, &table);
    let report = writer.write_stream_tagged(&mut deletes(None).take(25)).await.unwrap();
    let saved = report.checkpoint_tag::<Cursor>().unwrap().to_string();
    assert_eq!(writer.write_stream_tagged(&mut deletes(saved.parse().ok())).await.unwrap().succeeded(), 35);
    let left = scan(&client, &table).await;
    assert!(left.len() == 60 && left.iter().all(|item| item["pk"] == s(1)));
}
