//! A Lambda function that sends each message of an SQS batch to both SNS and Firehose, and reports those that either missed.
//!
//! It runs only inside Lambda, on a standard queue. Set `TOPIC_ARN` and `STREAM`, and turn on `ReportBatchItemFailures`.
//! `cargo test --example fan_out` runs the handler on the simulator.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use relent_firehose::{PutRecords, record};
use relent_sns::{Deadline, Incomplete, PublishMessages, Report, Writer, message};

/// Time to answer, after the writers have stopped.
const MARGIN: Duration = Duration::from_millis(500);

/// Made once, so that the rates they learn last from one invocation to the next.
struct Writers {
    topic: Writer<PublishMessages>,
    archive: Writer<PutRecords>,
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    std::env::var("AWS_LAMBDA_RUNTIME_API")
        .map_err(|_| "this runs in Lambda; try `cargo test --example fan_out`")?;
    let setting = |name: &str| std::env::var(name).map_err(|_| format!("set {name}"));
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    let writers = Writers::new(&config, &setting("TOPIC_ARN")?, &setting("STREAM")?);
    lambda_runtime::run(service_fn(|event| writers.handle(event))).await
}

impl Writers {
    fn new(config: &aws_config::SdkConfig, topic_arn: &str, stream: &str) -> Self {
        Self {
            topic: Writer::new(PublishMessages::new(&aws_sdk_sns::Client::new(config), topic_arn)),
            archive: Writer::new(PutRecords::new(&aws_sdk_firehose::Client::new(config), stream)),
        }
    }

    async fn handle(&self, event: LambdaEvent<SqsEvent>) -> Result<SqsBatchResponse, Error> {
        let deadline = Deadline::before(event.context.deadline(), MARGIN);
        let messages = event.payload.records.into_iter();
        let messages: Vec<(String, String)> =
            messages.map(|it| (it.body.unwrap_or_default(), it.message_id.unwrap_or_default())).collect();

        // Each entry is tagged with its message's id, which comes back with its failure.
        let to_topic = messages.iter().map(|(body, id)| (message(body), id.clone()));
        let to_archive = messages.iter().map(|(body, id)| (record(format!("{body}\n")), id.clone()));
        let (published, archived) = tokio::join!(
            self.topic.clone().deadline(deadline).write_all_tagged(to_topic),
            self.archive.clone().deadline(deadline).write_all_tagged(to_archive),
        );

        // SQS delivers these again, so the service that did get one will get it twice.
        let mut response = SqsBatchResponse::default();
        response
            .set_failures(failed_ids(&published).chain(failed_ids(&archived)).collect::<BTreeSet<&String>>());
        Ok(response)
    }
}

fn failed_ids<T>(outcome: &Result<Report, Incomplete<T>>) -> impl Iterator<Item = &String> {
    let incomplete = outcome.as_ref().err().inspect(|incomplete| eprintln!("{incomplete}"));
    incomplete.into_iter().flat_map(Incomplete::failures).filter_map(|failure| failure.tag())
}

#[cfg(test)]
mod tests {
    use std::time::{SystemTime, UNIX_EPOCH};

    use relent_testkit::{BatchServices, Fault, Faults};
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_message_that_either_service_missed_is_reported_once() {
        let services = BatchServices::new();
        services.wire().inject("PublishBatch", Faults::share_of_entries(0.3, 1));
        let archive_faults =
            Faults::script([Fault::RefuseEntries(vec![1, 3])]).or(Faults::always(Fault::Hang));
        services.wire().inject("PutRecordBatch", archive_faults);
        let writers =
            Writers::new(&services.wire().sdk_config(), "arn:aws:sns:us-east-1:000000000000:topic", "stream");

        // SNS refuses the empty ones.
        let bodies = [("a", "text"), ("b", ""), ("c", ""), ("d", "text"), ("e", "text")];
        let records = bodies.map(|(id, body)| json!({ "messageId": id, "body": body }));
        let mut context = lambda_runtime::Context::default();
        context.deadline = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64 + 30_000;
        let event = LambdaEvent::new(serde_json::from_value(json!({ "Records": records })).unwrap(), context);

        let response = serde_json::to_value(writers.handle(event).await.unwrap()).unwrap();
        let expected = ["b", "c", "d"].map(|id| json!({ "itemIdentifier": id }));
        assert_eq!(response, json!({ "batchItemFailures": expected }));
        assert_eq!(
            ["PublishBatch", "PutRecordBatch"].map(|operation| services.accepted(operation).len()),
            [3, 3]
        );
    }
}
