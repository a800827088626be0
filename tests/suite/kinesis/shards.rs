//! The shard map.

use relent_kinesis::{Writer, put_all_with_backoff, record};
use relent_testkit::{Fault, Faults, Kinesis};

use crate::support::*;

/// With small shards, so that few records are enough to be throttled.
fn small_shards(shards: u32) -> (Kinesis, aws_sdk_kinesis::Client) {
    let (service, client) = kinesis(shards);
    service.set_shard_capacity("stream", 100, 1 << 20);
    (service, client)
}

#[tokio::test(start_paused = true)]
async fn shards_are_listed_only_once_throttled_and_once_for_all_clones() {
    let (service, client) = kinesis(2);
    service.reshard("stream", 4);
    service.set_shard_capacity("stream", 100, 1 << 20);
    service.set_page_size("stream", 2);
    let writer = Writer::new(&client, "stream");
    writer.put_all(records(100, 100)).await.unwrap();
    assert!(service.wire().requests("ListShards").is_empty());
    writer.put_all(records(2_000, 2_000)).await.unwrap();
    writer.clone().put_all(records(2_000, 2_000)).await.unwrap();
    assert_eq!(service.wire().requests("ListShards").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_hot_shard_is_named_and_does_not_hold_up_the_others() {
    let (service, client) = small_shards(4);
    let times = Seen::new();
    let (seen, began) = (times.clone(), tokio::time::Instant::now());
    let writer = Writer::new(&client, "stream")
        .on_stored(move |_, at| seen.push((at.shard_id().to_owned(), began.elapsed())));
    let input =
        (0..4_000).map(|index| record(if index % 4 == 0 { index.to_string() } else { "hot".into() }, "x"));
    let report = writer.put_all(input).await.unwrap();
    let hot =
        service.records("stream").into_iter().find(|record| record.partition_key() == Some("hot")).unwrap();
    assert_eq!(report.advice().unwrap().hot_shard(), Some(hot.shard_id()));
    let others_done =
        times.all().into_iter().filter(|(shard, _)| shard != hot.shard_id()).map(|(_, at)| at).max();
    assert!(others_done.unwrap() < report.elapsed() / 4, "{others_done:?} of {:?}", report.elapsed());
}

#[tokio::test(start_paused = true)]
async fn the_map_follows_resharding() {
    let (service, client) = small_shards(1);
    let run = tokio::spawn(put_all_with_backoff(&client, "stream", records(6_000, 6_000)));
    tokio::time::sleep(secs(5)).await;
    service.reshard("stream", 4);
    service.set_shard_capacity("stream", 100, 1 << 20);
    let report = run.await.unwrap().unwrap();
    assert_eq!(service.wire().requests("ListShards").len(), 2);
    assert!(report.elapsed() < secs(22), "{report}");
}

#[tokio::test(start_paused = true)]
async fn without_a_useful_map_the_stream_is_one_domain_and_is_not_asked_again() {
    for automatic in [false, true] {
        let (service, client) = small_shards(4);
        match automatic {
            true => service.distribute_automatically("stream"),
            false => {
                service.wire().inject("ListShards", Faults::always(Fault::code("AccessDeniedException")))
            }
        }
        let keys = if automatic { 1 } else { 8_000 };
        let report = put_all_with_backoff(&client, "stream", records(8_000, keys)).await.unwrap();
        assert_eq!(service.wire().requests("ListShards").len(), 1);
        assert!(report.elapsed() < secs(24) && report.attempts() < 10_000, "{report}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_only_shard_of_a_stream_is_not_called_hot() {
    let (_, client) = small_shards(1);
    let report = put_all_with_backoff(&client, "stream", records(2_000, 2_000)).await.unwrap();
    assert!(report.advice().unwrap().to_string().contains("more capacity"), "{report}");
}
