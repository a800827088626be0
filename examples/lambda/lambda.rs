//! A Lambda function that stores a batch of SQS messages within its remaining time.
//!
//! It runs only inside Lambda, or an emulator of its runtime API. Set `TABLE` to a table keyed by the string `id`,
//! and turn on `ReportBatchItemFailures`. `cargo test --example lambda` runs the handler on the simulator.

use std::time::Duration;

use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use aws_sdk_dynamodb::types::AttributeValue;
use lambda_runtime::{Error, LambdaEvent, service_fn};
use relent_dynamodb::{Deadline, Writer, put};

/// Time to answer, after the writer has stopped.
const MARGIN: Duration = Duration::from_millis(500);

#[tokio::main]
async fn main() -> Result<(), Error> {
    std::env::var("AWS_LAMBDA_RUNTIME_API")
        .map_err(|_| "this runs in Lambda; try `cargo test --example lambda`")?;
    let table = std::env::var("TABLE").map_err(|_| "set TABLE to the table's name")?;
    let config = aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await;
    // Made once, so that the rate it learns lasts from one invocation to the next.
    let writer = Writer::new(&aws_sdk_dynamodb::Client::new(&config), table).key("id", None);
    lambda_runtime::run(service_fn(|event| handle(&writer, event))).await
}

async fn handle(writer: &Writer, event: LambdaEvent<SqsEvent>) -> Result<SqsBatchResponse, Error> {
    let messages = event.payload.records;
    let id = |index: usize| messages[index].message_id.clone().unwrap_or_default();
    let items = messages.iter().enumerate().map(|(index, message)| {
        let body = message.body.clone().unwrap_or_default();
        put([("id", AttributeValue::S(id(index))), ("body", AttributeValue::S(body))])
    });
    let writer = writer.clone().deadline(Deadline::before(event.context.deadline(), MARGIN));

    let mut response = SqsBatchResponse::default();
    if let Err(incomplete) = writer.write_all(items).await {
        eprintln!("{incomplete}");
        // SQS delivers these again. Putting an item twice does no harm.
        incomplete.failures().iter().for_each(|failure| response.add_failure(id(failure.index())));
    }
    Ok(response)
}

#[cfg(test)]
mod tests {
    use std::time::{SystemTime, UNIX_EPOCH};

    use relent_testkit::{DynamoDb, Fault, Faults};
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn what_is_not_stored_in_time_is_reported_before_the_invocation_ends() {
        let service = DynamoDb::new();
        service.create_table("table", "id", None);
        service
            .wire()
            .inject("*", Faults::script([Fault::RefuseEntries(vec![1])]).or(Faults::always(Fault::Hang)));
        let writer = Writer::new(&aws_sdk_dynamodb::Client::new(&service.wire().sdk_config()), "table");
        let records = ["a", "b", "c"].map(|id| json!({ "messageId": id, "body": "text" }));
        let mut context = lambda_runtime::Context::default();
        context.deadline = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64 + 30_000;
        let event = LambdaEvent::new(serde_json::from_value(json!({ "Records": records })).unwrap(), context);

        let began = tokio::time::Instant::now();
        let response = serde_json::to_value(handle(&writer, event).await.unwrap()).unwrap();
        assert_eq!(response, json!({ "batchItemFailures": [{ "itemIdentifier": "b" }] }));
        assert_eq!(service.items("table").len(), 2);
        assert!((20_000..=29_501).contains(&began.elapsed().as_millis()));
    }
}
