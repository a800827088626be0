//! The SDK-aware retry, on single operations.

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::interceptors::BeforeTransmitInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::{BoxError, SdkError};
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use relent::{AfterSdk, Breaker, Budget, Cause, Class, Deadline, Retry, RetryError};
use relent_testkit::{Fault, Faults, Wire};
use tokio::time::Instant;

use crate::support::*;

async fn put_item(client: &Client, limits: &Retry) -> Result<(), RetryError<SdkError<PutItemError>>> {
    let request = client.put_item().table_name("table").set_item(Some(key("k")));
    relent_sdk::retry(limits, |counter| request.clone().customize().interceptor(counter).send())
        .await
        .map(drop)
}

fn failing(fault: Fault, retries: RetryConfig) -> (Wire, Client) {
    let wire = Wire::failing(fault);
    let client = dynamodb_client(&wire, retries);
    (wire, client)
}

fn persistent(limit: u32) -> Retry {
    let policy = attempts(limit).to_builder().after_sdk(AfterSdk::RetryTransient).build().unwrap();
    Retry::new().policy(policy).idempotent(true)
}

#[tokio::test(start_paused = true)]
async fn our_attempts_and_the_sdks_add_up_to_the_limit() {
    for (ours, sdks, expected) in
        [(5, 5, vec![1, 2, 3, 4, 5]), (2, 5, vec![1, 2]), (5, 2, vec![1, 2, 1, 2, 1])]
    {
        for mode in [RetryConfig::standard(), RetryConfig::adaptive()] {
            let (wire, client) = failing(Fault::ServerError, mode.with_max_attempts(sdks));
            let error = put_item(&client, &persistent(ours)).await.unwrap_err();
            let sent: Vec<_> = wire.requests("*").iter().map(|request| request.sdk_attempt()).collect();
            assert_eq!(
                (sent, error.attempts(), error.cause()),
                (expected.clone(), ours, Cause::AttemptsExhausted)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_keeps_the_adaptive_limiter_at_work() {
    let mut elapsed = Vec::new();
    for mode in [RetryConfig::standard(), RetryConfig::adaptive()] {
        let (_, client) = failing(Fault::Throttle, mode);
        let began = Instant::now();
        for _ in 0..5 {
            put_item(&client, &persistent(1)).await.unwrap_err();
        }
        elapsed.push(began.elapsed());
    }
    assert!(elapsed[0].is_zero() && elapsed[1] > secs(1), "{elapsed:?}");
}

#[tokio::test(start_paused = true)]
async fn not_even_the_sdk_resends_what_may_have_applied_unless_it_is_idempotent() {
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::script([Fault::RefuseConnection, Fault::Throttle, Fault::LoseReply]));
    let error = put_item(&client, &Retry::new()).await.unwrap_err();
    assert_eq!((error.cause(), error.attempts(), error.may_have_applied()), (Cause::NotIdempotent, 3, true));
    assert_eq!(service.history("table").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_ends_by_the_deadline_with_the_outcome_unknown() {
    let (_, client) = failing(Fault::Hang, RetryConfig::standard());
    let began = Instant::now();
    let error = put_item(&client, &Retry::new().deadline(Deadline::after(secs(9)))).await.unwrap_err();
    assert_eq!((error.cause(), error.may_have_applied(), began.elapsed()), (Cause::Deadline, true, secs(9)));
}

#[tokio::test(start_paused = true)]
async fn an_empty_retry_quota_is_named_as_the_cause() {
    let (_, client) = failing(Fault::ServerError, RetryConfig::standard());
    let mut causes = Vec::new();
    for _ in 0..60 {
        causes.push(put_item(&client, &Retry::new().idempotent(true)).await.unwrap_err().cause());
    }
    assert_eq!((causes[0], causes[59]), (Cause::SdkGaveUp, Cause::SdkQuotaEmpty));
    let incomplete = relent_dynamodb::write_all_with_backoff(&client, "table", puts(1)).await.unwrap_err();
    assert!(incomplete.to_string().contains("retry quota is empty"), "{incomplete}");
}

#[tokio::test(start_paused = true)]
async fn the_sdks_operation_time_out_is_not_mistaken_for_an_empty_quota() {
    let (wire, _) = failing(Fault::ServerError, RetryConfig::standard());
    let config = aws_sdk_dynamodb::config::Builder::from(&wire.sdk_config())
        .retry_config(RetryConfig::standard().with_max_attempts(15))
        .timeout_config(TimeoutConfig::builder().operation_timeout(ms(100)).build());
    let error =
        put_item(&Client::from_conf(config.build()), &Retry::new().idempotent(true)).await.unwrap_err();
    assert_eq!((error.cause(), error.attempts() as usize), (Cause::SdkGaveUp, wire.requests("*").len()));
}

#[tokio::test(start_paused = true)]
async fn the_shorter_attempt_time_out_holds() {
    for (ours, clients) in [(1, 5), (5, 1)] {
        let (wire, _) = failing(Fault::Hang, RetryConfig::standard());
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(secs(clients)).build();
        let client = Client::new(&wire.sdk_config().into_builder().timeout_config(timeouts).build());
        let policy = attempts(1).to_builder().attempt_timeout(secs(ours)).build().unwrap();
        let began = Instant::now();
        put_item(&client, &Retry::new().policy(policy)).await.unwrap_err();
        assert_eq!(began.elapsed(), secs(1));
    }
}

#[tokio::test(start_paused = true)]
async fn the_sdks_retries_are_paid_from_the_budget() {
    let (wire, client) = failing(Fault::Throttle, RetryConfig::standard().with_max_attempts(3));
    let error = put_item(&client, &Retry::new().budget(Budget::new(4))).await.unwrap_err();
    assert_eq!((error.cause(), wire.requests("*").len()), (Cause::BudgetEmpty, 5));
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_the_sdks_quota_forbids_costs_no_budget() {
    let (wire, client) = failing(Fault::ServerError, RetryConfig::standard());
    let budget = Budget::new(1_000);
    for _ in 0..60 {
        put_item(&client, &Retry::new().idempotent(true).budget(budget.clone())).await.unwrap_err();
    }
    assert_eq!(1_000 - budget.remaining() as usize, wire.requests("*").len() - 60);
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_keeps_calls_off_the_wire() {
    let (wire, client) = failing(Fault::ServerError, RetryConfig::disabled());
    let limits = persistent(9).breaker(Breaker::builder().min_calls(3).build().unwrap());
    assert_eq!(put_item(&client, &limits).await.unwrap_err().cause(), Cause::BreakerOpen);
    assert_eq!(wire.requests("*").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_drops_the_interceptor_is_not_multiplied() {
    let (wire, client) = failing(Fault::Throttle, RetryConfig::standard().with_max_attempts(3));
    let request = client.put_item().table_name("table").set_item(Some(key("k")));
    relent_sdk::retry(&persistent(5), |_| request.clone().send()).await.unwrap_err();
    assert_eq!(wire.requests("*").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn any_sdk_error_is_classified() {
    for (fault, class) in [
        (Fault::Throttle, Class::Throttled),
        (Fault::code("KMSThrottlingException"), Class::Throttled),
        (Fault::reply(429, ""), Class::Throttled),
        (Fault::RefuseConnection, Class::Transient),
        (Fault::code("RequestTimeout"), Class::Transient),
        (Fault::ServerError, Class::MayHaveApplied),
        (Fault::reply(200, "<html>"), Class::MayHaveApplied),
        (Fault::LoseReply, Class::MayHaveApplied),
        (Fault::code("AccessDeniedException"), Class::Permanent),
        (Fault::code("NeverHeardOfIt"), Class::Permanent),
    ] {
        let (_, client) = failing(fault.clone(), RetryConfig::disabled());
        let error = client.list_tables().send().await.unwrap_err();
        assert_eq!(relent_sdk::classify(&error).class(), class, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_service_is_told_the_lowered_limit() {
    #[derive(Debug)]
    struct Header(std::sync::mpsc::Sender<String>);
    impl Intercept for Header {
        fn name(&self) -> &'static str {
            "header"
        }

        fn read_before_transmit(
            &self,
            context: &BeforeTransmitInterceptorContextRef<'_>,
            _: &RuntimeComponents,
            _: &mut ConfigBag,
        ) -> Result<(), BoxError> {
            Ok(self.0.send(context.request().headers().get("amz-sdk-request").unwrap().to_owned())?)
        }
    }
    let (header, headers) = std::sync::mpsc::channel();
    let (_, client) = failing(Fault::Throttle, RetryConfig::standard().with_max_attempts(9));
    let client = Client::from_conf(client.config().to_builder().interceptor(Header(header)).build());
    put_item(&client, &persistent(2)).await.unwrap_err();
    assert_eq!(headers.try_iter().filter(|header| header.ends_with("max=2")).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_connect_time_out_leaves_no_doubt_so_any_call_is_retried() {
    // A listener whose queue is full ignores new connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (address, _listener) = (socket.local_addr().unwrap(), socket.listen(1).unwrap());
    let _queued: Vec<_> =
        std::iter::from_fn(|| std::net::TcpStream::connect_timeout(&address, ms(50)).ok()).collect();

    let (wire, config) = real_server(&format!("http://{address}"));
    let error = put_item(&aws_sdk_dynamodb::Client::new(&config), &Retry::new()).await.unwrap_err();
    assert_eq!((error.cause(), error.may_have_applied()), (Cause::SdkGaveUp, false));
    assert!(format!("{error:?}").contains("HTTP connect") && wire.requests("*").len() == 4, "{error:?}");
}

#[tokio::test(start_paused = true)]
async fn a_conflict_with_a_transaction_is_retried() {
    let (service, client) = dynamodb();
    service.wire().inject("*", Faults::script(vec![Fault::code("TransactionConflictException"); 5]));
    put_item(&client, &Retry::new()).await.unwrap();
    assert_eq!(service.history("table").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_empty_reply_is_not_taken_for_a_write() {
    let (_, client) = failing(Fault::reply(200, ""), RetryConfig::standard());
    let error = put_item(&client, &Retry::new()).await.unwrap_err();
    assert_eq!((error.cause(), error.may_have_applied()), (Cause::NotIdempotent, true));
}

#[tokio::test(start_paused = true)]
async fn the_longest_attempt_time_out_is_none() {
    let (service, client) = dynamodb();
    service.wire().set_round_trip(secs(100));
    let policy = attempts(1).to_builder().attempt_timeout(std::time::Duration::MAX).build().unwrap();
    put_item(&client, &Retry::new().policy(policy.clone())).await.unwrap();
    relent_dynamodb::Writer::new(&client, "table").policy(policy).write_all(puts(1)).await.unwrap();
    assert_eq!(service.history("table").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_can_be_told_not_to_count_throttles() {
    for (counts, cause) in [(false, Cause::AttemptsExhausted), (true, Cause::BreakerOpen)] {
        let (_, client) = failing(Fault::Throttle, RetryConfig::disabled());
        let breaker = Breaker::builder().min_calls(3).count_throttles(counts).build().unwrap();
        assert_eq!(put_item(&client, &persistent(9).breaker(breaker)).await.unwrap_err().cause(), cause);
    }
}
