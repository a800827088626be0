//! Finding the table's key, and noticing when it is not what the writer believes.

use relent_dynamodb::{StopReason, Writer, write_all_with_backoff};
use relent_testkit::{Fault, Faults};

use crate::support::*;

fn pairs() -> impl Iterator<Item = aws_sdk_dynamodb::types::WriteRequest> {
    (0..200).map(|index| relent_dynamodb::put([("pk", s(index % 10)), ("sk", n(index))]))
}

#[tokio::test(start_paused = true)]
async fn coalescing_by_half_of_the_key_is_refused() {
    let (service, client) = dynamodb();
    service.create_table("pairs", "pk", Some("sk"));
    let writer = Writer::new(&client, "pairs").key("pk", None).coalesce(true);
    let incomplete = writer.write_all(pairs()).await.unwrap_err();
    assert_eq!(incomplete.stop_reason(), Some(StopReason::InvalidSetting));
    assert!(incomplete.to_string().contains("not the table's key"), "{incomplete}");
    assert_eq!((incomplete.failures().len(), service.items("pairs").len()), (200, 0));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_cannot_be_checked_is_trusted_only_if_the_check_is_denied() {
    for (fault, written) in [(Fault::code("AccessDeniedException"), 1), (Fault::ServerError, 3)] {
        let (service, client) = dynamodb();
        service.wire().inject("DescribeTable", Faults::always(fault));
        let writer = Writer::new(&client, "table").key("pk", None).coalesce(true);
        writer.write_all([put("k", 1), put("k", 2), put("k", 3)]).await.unwrap();
        assert_eq!(
            (service.history("table").len(), &service.items("table")[0]["v"]["N"]),
            (written, &"3".into())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_writer_notices_that_its_table_was_made_again() {
    let (service, client) = dynamodb();
    let writer = Writer::new(&client, "table").coalesce(true);
    writer.write_all(puts(60)).await.unwrap();

    service.create_table("table", "pk", Some("sk"));
    writer.write_all(pairs()).await.unwrap();
    assert_eq!(service.items("table").len(), 200);

    service.create_table("table", "id", None);
    writer.write_all((0..60).map(|index| relent_dynamodb::put([("id", n(index))]))).await.unwrap();
    assert_eq!(service.items("table").len(), 60);
}

#[tokio::test(start_paused = true)]
async fn a_look_up_that_fails_for_a_moment_is_made_again() {
    let (service, client) = dynamodb();
    service.wire().inject("DescribeTable", Faults::during(ms(0)..ms(300), Fault::ServerError));
    let report = write_all_with_backoff(&client, "table", puts(20_000)).await.unwrap();
    // One batch at a time would take 8 s.
    assert!(report.elapsed() < secs(2) && service.items("table").len() == 20_000, "{report}");
}

#[tokio::test(start_paused = true)]
async fn runs_that_start_together_share_one_look_up() {
    let (service, client) = dynamodb();
    let writer = Writer::new(&client, "table");
    futures_util::future::try_join_all((0..500).map(|_| writer.write_all(puts(26)))).await.unwrap();
    assert_eq!(service.wire().requests("DescribeTable").len(), 1);
}
