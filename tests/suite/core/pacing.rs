//! Services that are not a steady token bucket, and callers who share a writer. The benchmark has the bounds over
//! generated conditions.

use std::time::Duration;

use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use md5::{Digest, Md5};
use relent::Deadline;
use relent_dynamodb::{Writer, write_all_with_backoff};
use relent_kinesis::{Producer, record};
use relent_testkit::{Capacity, Fault, Faults, Limiter, Request};
use tokio::time::{Instant, sleep};

use super::limited_table::*;
use crate::support::*;

const PUT: &str = "PutRecords";

#[tokio::test(start_paused = true)]
async fn fixed_windows_are_nearly_filled() {
    let (_, _, writer) = table(Limiter::new().total(Capacity::windows(500.0, secs(1))));
    assert_within(&writer.write_all(pairs(0..15_000)).await.unwrap(), 29.0 * 1.15, 1.15);
}

#[tokio::test(start_paused = true)]
async fn the_ends_of_small_windows_are_not_taken_for_throttles_that_come_at_any_rate() {
    let mut sends = 0;
    for rate in (5..15).map(f64::from) {
        let (service, _, writer) = table(Limiter::new().total(Capacity::windows(rate, secs(1))));
        service.wire().set_round_trip(ms(10));
        let report = writer.write_all(pairs(0..600)).await.unwrap();
        assert!(report.elapsed().as_secs_f64() < (600.0 / rate - 1.0) * 1.15, "{rate}: {report}");
        sends += service.wire().requests(WRITE).iter().map(Request::entry_count).sum::<usize>();
    }
    // Single runs vary much, so the bound is on all ten: 1.27 sends for each entry.
    assert!(sends < 7_620, "{sends}");
}

#[tokio::test(start_paused = true)]
async fn routers_that_run_dry_together_do_not_leave_the_rate_far_below_their_capacity() {
    let (service, _, writer) = table(Limiter::new().total(Capacity::routers(300.0, 3, secs(3))));
    service.wire().set_round_trip(ms(30));
    assert_within(&writer.write_all(pairs(0..7_500)).await.unwrap(), 30.0, 1.25);
}

#[tokio::test(start_paused = true)]
async fn a_steep_fall_in_capacity_is_not_taken_for_a_dip() {
    for (round_trip, seconds, sends) in [(20, 15.0, 1.06), (100, 18.0, 1.18), (300, 28.0, 1.35)] {
        let (service, _, writer) = table(Limiter::new().total(bucket(800.0).then(secs(5), 80.0)));
        service.wire().set_round_trip(ms(round_trip));
        assert_within(&writer.write_all(pairs(0..5_500)).await.unwrap(), seconds, sends);
    }
}

#[tokio::test(start_paused = true)]
async fn a_table_of_five_units_is_not_hammered() {
    let (_, _, writer) = table(Limiter::new().total(bucket(5.0)));
    assert_within(&writer.write_all(pairs(0..300)).await.unwrap(), 59.0 * 1.1, 1.25);
}

#[tokio::test(start_paused = true)]
async fn one_full_partition_is_not_taken_for_throttles_that_come_at_any_rate() {
    let (_, _, writer) = table(Limiter::new().partitions("pk", 64, bucket(10.0)));
    let is_in_first = |key: &usize| Md5::digest(key.to_string())[0] < 4;
    let (mut first, mut others) = ((0..).filter(is_in_first), (0..).filter(|key| !is_in_first(key)));
    // Every key differs, so none is hot.
    let keys = (0..6_000).filter_map(|index| if index % 10 == 0 { first.next() } else { others.next() });
    let input: Vec<WriteRequest> = keys.map(|key| pair(key, 0)).collect();
    assert_within(&writer.write_all(input).await.unwrap(), 59.0 * 1.15, 1.1);
}

#[tokio::test(start_paused = true)]
async fn a_crowd_of_independent_writers_on_a_small_table_stores_everything() {
    let (service, client, _) = table(Limiter::new().total(bucket(25.0)));
    let run = |number: usize| {
        let policy = relent::Policy::builder().seed(number as u64).build().unwrap();
        let writer = Writer::new(&client, "table").key("pk", Some("sk")).policy(policy);
        writer.write_all(pairs(number * 100..(number + 1) * 100))
    };
    let (_, observed) = service.wire().observe(async { try_join_all((0..32).map(run)).await.unwrap() }).await;
    let sends: usize = observed.requests().iter().map(Request::entry_count).sum();
    assert!(sends < 8_500 && observed.elapsed() < secs(146), "{sends} in {:?}", observed.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_few_throttles_that_come_at_any_rate_do_not_slow_small_runs_to_a_crawl() {
    let (service, client) = kinesis(4);
    service.wire().keep_data(false);
    service.wire().set_round_trip(ms(200));
    service.wire().inject(PUT, Faults::share_of_entries(0.03, 1));
    let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
    let (began, input) = (Instant::now(), records(20_000, 20_000));
    let run = async |chunk: &[_]| drop(writer.put_all(chunk.to_vec()).await.unwrap());
    stream::iter(input.chunks(7)).for_each_concurrent(300, run).await;
    // The shards need 4 s.
    assert!(began.elapsed() < secs(10), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_service_that_throttles_half_at_any_rate_is_not_taken_for_a_tiny_one() {
    for seed in 1..=3 {
        let (table, _, writer) = table(Limiter::new());
        table.wire().inject(WRITE, Faults::share_of_entries(0.5, seed));
        assert_within(&writer.write_all(pairs(0..2_000)).await.unwrap(), 25.0, 2.1);

        let (stream, client) = kinesis(2);
        stream.wire().inject(PUT, Faults::share_of_entries(0.5, seed));
        let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
        assert_within(&writer.put_all(records(2_000, 2_000)).await.unwrap(), 25.0, 2.1);
    }
}

#[tokio::test(start_paused = true)]
async fn large_entries_that_are_throttled_by_chance_do_not_wear_the_rate_away() {
    let large =
        |key: usize| relent_dynamodb::put([("pk", s(key)), ("sk", s(0)), ("v", s("x".repeat(30_000)))]);
    let mut total = Duration::ZERO;
    for seed in 1..=8 {
        let (service, _, writer) = table(Limiter::new().total(bucket(3_000.0)));
        service.wire().set_round_trip(ms(10));
        service.wire().inject(WRITE, Faults::share_of_entries(0.25, seed));
        total += writer.write_all((0..400).map(large)).await.unwrap().elapsed();
    }
    // The table needs 3 s, and it takes a few more to see that the throttles are by chance.
    assert!(total / 8 < secs(8), "{total:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_table_is_not_hammered_once_throttles_at_any_rate_have_ended() {
    let (service, _, writer) = table(Limiter::new().total(bucket(1_000.0)));
    service.wire().set_round_trip(ms(10));
    service.wire().inject(WRITE, Faults::share_of_entries(0.5, 1));
    writer.write_all(pairs(0..8_000)).await.unwrap();
    service.wire().inject(WRITE, Faults::none());
    assert_within(&writer.write_all(pairs(0..15_000)).await.unwrap(), 14.0 * 1.15, 1.1);
}

#[tokio::test(start_paused = true)]
async fn internal_failures_slow_a_writer_down() {
    let (service, client) = kinesis(1);
    let failing = Fault::FailRecords { positions: (0..500).collect(), stored: false };
    service.wire().inject(PUT, Faults::during(secs(2)..secs(12), failing.clone()));
    let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
    writer.put_all(records(8_000, 8_000)).await.unwrap();
    let requests = service.wire().requests(PUT);
    let failed = requests.iter().filter(|request| *request.fault() == failing).map(Request::entry_count);
    assert!(failed.sum::<usize>() < 1_000);
}

#[tokio::test(start_paused = true)]
async fn one_huge_record_that_the_stream_refuses_holds_up_no_shard() {
    let (service, client) = kinesis(4);
    service.wire().keep_data(false);
    let mut input = records(20_000, 20_000);
    input[9_000] = record("huge", vec![0; 8 << 20]);
    let writer = relent_kinesis::Writer::new(&client, "stream").policy(attempts(20));
    let incomplete = writer.put_all(input).await.unwrap_err();
    assert!(
        incomplete.failures().len() == 1 && incomplete.report().elapsed() < ms(4_800),
        "{}",
        incomplete.report()
    );
}

#[tokio::test(start_paused = true)]
async fn a_producers_other_records_flow_while_some_hang() {
    let (service, client) = kinesis(2);
    service.wire().inject(PUT, Faults::during(secs(1)..ms(1_300), Fault::Hang));
    let producer =
        Producer::spawn(relent_kinesis::Writer::new(&client, "stream"), Seen::new().sink()).unwrap();
    for chunk in records(5_000, 5_000).chunks(10) {
        chunk.iter().for_each(|record| drop(producer.try_send(record.clone()).unwrap()));
        sleep(ms(10)).await;
    }
    assert!(service.records("stream").len() > 4_600, "{}", service.records("stream").len());
    assert_eq!(producer.shutdown(Deadline::after(secs(60))).await.unwrap().succeeded(), 5_000);
}

#[tokio::test(start_paused = true)]
async fn a_moment_in_which_requests_hang_does_not_take_up_every_call() {
    let (service, _, writer) = table(Limiter::new().total(bucket(2_000.0)));
    service.wire().inject(WRITE, Faults::during(secs(3)..ms(3_400), Fault::Hang));
    let run = tokio::spawn(writer.max_in_flight(16).write_all(pairs(0..20_000)));
    sleep(secs(12)).await;
    let stored: usize = service.wire().requests(WRITE).iter().map(|request| request.applied().len()).sum();
    assert!(stored > 19_600, "{stored}");
    assert_eq!(run.await.unwrap().unwrap().succeeded(), 20_000);
}

#[tokio::test(start_paused = true)]
async fn calls_that_hung_until_the_sdk_retried_them_do_not_slow_the_rest() {
    let (service, _, writer) = table(Limiter::new());
    service.wire().set_round_trip(ms(200));
    service.wire().inject(WRITE, Faults::during(ms(2_500)..ms(3_000), Fault::Hang));
    // Every call hangs for 30 s, and the rest takes a few seconds.
    let report = writer.write_all(pairs(0..40_000)).await.unwrap();
    assert!(report.sdk_retries() >= 20 && report.elapsed() < secs(40), "{report:?}");
}

#[tokio::test(start_paused = true)]
async fn one_line_calls_that_overlap_share_a_pacer_and_leave_nothing_behind() {
    let (service, client, _) = table(Limiter::new().total(bucket(500.0)));
    let call =
        |number: usize| write_all_with_backoff(&client.clone(), "table", pairs(number * 5..number * 5 + 5));
    let (_, observed) =
        service.wire().observe(async { try_join_all((0..3_000).map(call)).await.unwrap() }).await;
    let sends: usize = observed.requests().iter().map(Request::entry_count).sum();
    assert!(sends < 16_500 && observed.elapsed() < secs(31), "{sends} in {:?}", observed.elapsed());
    assert_eq!(observed.only("DescribeTable").requests().len(), 1);

    // A writer that knew the rate, or the key, would not send this at once or ask for the key.
    service.wire().limit(WRITE, Limiter::new());
    write_all_with_backoff(&client, "table", pairs(0..60)).await.unwrap();
    write_all_with_backoff(&client, "table", pairs(0..60)).await.unwrap();
    assert_eq!(service.wire().requests("DescribeTable").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn runs_that_wait_on_one_writer_go_in_order_and_are_each_polled_a_few_times() {
    let (_, _, writer) = table(Limiter::new().total(bucket(1_000.0)));
    let (began, polls) = (Instant::now(), Seen::new());
    let tasks = (0..2_000).map(|number| {
        let (mut run, polls) = (writer.write_all(pairs(number * 5..number * 5 + 5)), polls.clone());
        tokio::spawn(std::future::poll_fn(move |context| {
            polls.push(());
            run.as_mut().poll(context).map(|outcome| outcome.map(|_| began.elapsed()).unwrap())
        }))
    });
    let large = tokio::spawn(writer.write_all(pairs(100_000..100_500)));
    let times: Vec<Duration> = try_join_all(tasks).await.unwrap();
    assert!(polls.len() < 2_000 * 10, "{} polls", polls.len());
    // A run with a throttled entry queues again, so a few are late.
    let late = times.windows(2).filter(|pair| pair[0] > pair[1] + ms(100)).count();
    assert!(late < 200 && large.await.unwrap().unwrap().elapsed() < secs(11), "{late}");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_not_polled_does_not_block_the_others_on_its_writer() {
    let (_, _, writer) = table(Limiter::new().total(bucket(100.0)));
    let mut parked = writer.write_all(pairs(0..1_000));
    assert!(tokio::time::timeout(secs(2), &mut parked).await.is_err());
    assert_within(&writer.write_all(pairs(1_000..1_300)).await.unwrap(), 5.0, 1.2);
    parked.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn keys_that_a_reply_had_no_room_for_go_again_at_once_and_spend_no_attempt() {
    let (service, client) = dynamodb();
    let large = (0..100).map(|index| relent_dynamodb::put([("pk", s(index)), ("v", s("x".repeat(320_000)))]));
    write_all_with_backoff(&client, "table", large).await.unwrap();
    let reader = relent_dynamodb::Reader::new(&client, "table").policy(attempts(1));
    let reads = reader.get_all((0..100).map(key)).await.unwrap();
    assert_eq!(service.wire().requests("BatchGetItem")[0].applied().len(), 52);
    assert_eq!((reads.report().elapsed(), reads.report().throttled()), (ms(20), 0));
}

#[tokio::test(start_paused = true)]
async fn new_shards_do_not_start_from_a_rate_that_is_an_hour_old() {
    let (service, client) = kinesis(1);
    service.wire().inject(PUT, Faults::script([Fault::RefuseEntries((0..9).collect())]));
    let writer = relent_kinesis::Writer::new(&client, "stream");
    writer.put_all(records(10, 10)).await.unwrap();
    sleep(secs(3_600)).await;
    service.reshard("stream", 4);
    for _ in 0..30 {
        let report = writer.put_all(records(100, 100)).await.unwrap();
        assert!(report.elapsed() <= ms(20), "{report}");
        sleep(ms(100)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_items_with_many_small_maps_is_held_by_its_size_in_memory() {
    let (service, _, writer) = table(Limiter::new());
    service.wire().inject(WRITE, Faults::always(Fault::Hang));
    let small_map = || AttributeValue::M([("a".to_owned(), n(1))].into());
    let item = |index| {
        relent_dynamodb::put([
            ("pk", s(index)),
            ("sk", s(0)),
            ("v", AttributeValue::L(vec![small_map(); 100])),
        ])
    };
    let mut input = stream::iter(0..).map(item);
    let writer = writer.max_buffered(usize::MAX, 4 << 20).deadline(Deadline::after(secs(1)));
    // Each map's table takes 340 bytes, and its strings two allocations.
    let held = writer.write_stream(&mut input).await.unwrap_err().failures().len();
    assert!((2 << 20..6 << 20).contains(&(held * 100 * 450)), "{held}");
}

#[tokio::test(start_paused = true)]
async fn a_limiter_throttles_reads_and_single_writes_too() {
    let (service, client) = dynamodb();
    for operation in ["BatchGetItem", "PutItem"] {
        service.wire().limit(operation, Limiter::new().total(bucket(5.0)));
    }
    let reads = relent_dynamodb::get_all_with_backoff(&client, "table", (0..30).map(key)).await.unwrap();
    assert!(reads.report().elapsed() > secs(4), "{}", reads.report());
    let put = || client.put_item().table_name("table").set_item(Some(key("k"))).send();
    join_all((0..6).map(|_| put())).await;
    assert_eq!(service.wire().requests("PutItem")[5].fault(), &Fault::Throttle);
}
