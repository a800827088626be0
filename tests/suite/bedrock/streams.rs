//! What the consumer of a stream sees.

use aws_sdk_bedrockruntime::types::{ConverseStreamOutput, Tool, ToolConfiguration, ToolSpecification};
use futures_util::StreamExt;
use relent::{Cause, Deadline};
use relent_bedrock::{CallError, Caller, ErrorKind, Event, Recovery};
use relent_testkit::{Fault, Faults};

use super::{max_tokens, message, simulated};
use crate::support::*;

const WHOLE: &str = "<one two three[tool]>";

fn broken(after_events: usize, exception: Option<&str>) -> Fault {
    Fault::BreakStream { after_events, exception: exception.map(str::to_owned) }
}

fn throttled(after_events: usize) -> Fault {
    broken(after_events, Some("throttlingException"))
}

fn show(event: &ConverseStreamOutput) -> &str {
    match event {
        ConverseStreamOutput::MessageStart(_) => "<",
        ConverseStreamOutput::ContentBlockDelta(event) => {
            event.delta().unwrap().as_text().map_or("", String::as_str)
        }
        ConverseStreamOutput::ContentBlockStart(_) => "[tool]",
        ConverseStreamOutput::MessageStop(_) => ">",
        _ => "",
    }
}

/// What was seen, and the attempts and lost tokens or the error.
async fn consume(caller: Caller) -> (String, Result<(u32, u64), CallError>) {
    let tool = Tool::ToolSpec(ToolSpecification::builder().name("tool").build().unwrap());
    let tools = ToolConfiguration::builder().tools(tool).build().unwrap();
    let stream = caller.converse_stream(move |request| {
        request.messages(message(10)).inference_config(max_tokens(50)).tool_config(tools.clone())
    });
    let mut items = tokio::spawn(stream.collect::<Vec<_>>()).await.unwrap();
    let end = items.pop().unwrap().map(|event| match event {
        Event::Done(account) => (account.attempts(), account.tokens_on_failed_attempts()),
        other => panic!("it ended with {other:?}"),
    });
    let seen = items.iter().map(|item| match item.as_ref().unwrap() {
        Event::Output(event) => show(event),
        Event::Restart => "|",
        other => panic!("{other:?} came before the end"),
    });
    (seen.collect(), end)
}

fn caller(script: impl IntoIterator<Item = Fault>) -> Caller {
    Caller::new(simulated(Faults::script(script)).1.estimator(|_| 10)).policy(attempts(4))
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_any_content_is_retried_unseen() {
    let (seen, end) = consume(caller([Fault::Throttle, throttled(1), broken(1, None)])).await;
    assert_eq!((seen.as_str(), end.unwrap()), (WHOLE, (4, 60)));
}

#[tokio::test(start_paused = true)]
async fn a_throttle_after_some_text_is_never_silently_replayed_not_even_on_a_fallback() {
    let caller = caller([Fault::Throttle, throttled(3)]).fallback(simulated(Faults::none()).1);
    let (seen, end) = consume(caller).await;
    let error = end.unwrap_err();
    assert_eq!(
        (seen.as_str(), error.kind(), error.cause()),
        ("<one two ", Some(ErrorKind::Throttled), Cause::NotIdempotent)
    );
    assert_eq!(error.delivered().iter().map(show).collect::<String>(), seen);
}

#[tokio::test(start_paused = true)]
async fn a_stream_with_no_message_stop_is_incomplete_and_one_with_no_usage_is_not() {
    let (seen, end) = consume(caller([broken(8, None)])).await;
    assert_eq!(
        (seen.as_str(), end.unwrap_err().kind()),
        ("<one two three[tool]", Some(ErrorKind::Incomplete))
    );
    let (seen, end) = consume(caller([broken(9, Some("internalServerException"))])).await;
    assert_eq!((seen.as_str(), end.unwrap()), (WHOLE, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_announced_once_before_text_or_a_tool_call_is_repeated() {
    let script = || [throttled(2), throttled(1), broken(7, Some("modelStreamErrorException"))];
    let (seen, end) = consume(caller(script()).recovery(Recovery::Restart)).await;
    assert_eq!((seen, end.unwrap()), (format!("<one |<one two three[tool]|{WHOLE}"), (4, 120)));
    let (seen, end) = consume(caller(script()).recovery(Recovery::Buffer)).await;
    assert_eq!((seen.as_str(), end.unwrap()), (WHOLE, (4, 120)));
}

#[tokio::test(start_paused = true)]
async fn an_invalid_prompt_inside_the_stream_is_not_sent_again() {
    let error = consume(caller([broken(0, Some("validationException"))])).await.1.unwrap_err();
    assert_eq!((error.kind(), error.account().attempts()), (Some(ErrorKind::Invalid), 1));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_or_a_stall_ends_a_stream_with_what_was_delivered() {
    let (seen, end) = consume(caller([]).deadline(Deadline::after(ms(60)))).await;
    let error = end.unwrap_err();
    assert_eq!((seen.as_str(), error.cause(), error.delivered().len()), ("<one ", Cause::Deadline, 2));
    let impatient = attempts(4).to_builder().attempt_timeout(ms(15)).build().unwrap();
    assert_eq!(
        consume(caller([]).policy(impatient)).await.1.unwrap_err().kind(),
        Some(ErrorKind::Unanswered)
    );
}

#[tokio::test(start_paused = true)]
async fn a_deadline_between_the_answers_end_and_its_usage_loses_nothing() {
    let (seen, end) = consume(caller([]).recovery(Recovery::Buffer).deadline(Deadline::after(ms(200)))).await;
    assert_eq!((seen.as_str(), end.unwrap()), (WHOLE, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_signal_before_the_first_byte_ends_the_stream() {
    let signal = relent::CancellationToken::new();
    let cancel = async {
        tokio::time::sleep(ms(2)).await;
        signal.cancel();
    };
    let ((seen, end), ()) = tokio::join!(consume(caller([]).cancel_on(signal.clone())), cancel);
    assert_eq!((seen.as_str(), end.unwrap_err().cause()), ("", Cause::Cancelled));
}

#[tokio::test(start_paused = true)]
async fn a_stalled_stream_ends_at_the_idle_limit_or_the_clients_time_out() {
    use aws_config::timeout::TimeoutConfig;
    let limits = [
        (TimeoutConfig::builder(), 300),
        (TimeoutConfig::builder().operation_attempt_timeout(secs(7)), 7),
        (TimeoutConfig::builder().read_timeout(secs(9)), 9),
    ];
    for (timeouts, expected) in limits {
        let (service, _) = simulated(Faults::script([Fault::StallStream { after_events: 3 }]));
        let config = service.wire().sdk_config().into_builder().timeout_config(timeouts.build()).build();
        let model = relent_bedrock::Model::new(&aws_sdk_bedrockruntime::Client::new(&config), super::MODEL);
        let quota = relent_bedrock::Quota::builder().max_in_flight(1).build().unwrap();
        let (caller, began) = (Caller::new(model.quota(quota)), tokio::time::Instant::now());
        let (seen, end) = consume(caller.clone()).await;
        assert_eq!((&*seen, end.is_err(), began.elapsed().as_secs()), ("<one two ", true, expected));
        assert_eq!(consume(caller).await.0, WHOLE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_dropped_at_message_stop_is_charged_what_it_used() {
    let quota = relent_bedrock::Quota::builder().tokens_per_minute(6_000).build().unwrap();
    let (caller, began) =
        (Caller::new(simulated(Faults::none()).1.quota(quota)), tokio::time::Instant::now());
    for _ in 0..20 {
        let stream = caller
            .converse_stream(|request| request.messages(message(10)).inference_config(max_tokens(4_000)));
        let is_stop = |event| matches!(event, Ok(Event::Output(ConverseStreamOutput::MessageStop(_))));
        assert!(stream.any(|event| std::future::ready(is_stop(event))).await);
    }
    assert!(began.elapsed() < secs(8), "{:?}", began.elapsed());
}
