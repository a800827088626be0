//! The simulated batch operations of SQS, SNS, Firehose, EventBridge and S3.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::format::batch::{Service, element};
use crate::format::data_bytes;
use crate::reply::{Handled, Reply, unsupported};
use crate::wire::Simulator;
use crate::{Request, Wire, fields, lock, text};

/// Simulates the batch operations of five services, on one wire. Its clones are the same service.
///
/// | Service | Operations | Refuses |
/// |---|---|---|
/// | SQS | SendMessageBatch, DeleteMessageBatch, ChangeMessageVisibilityBatch | A body with a control character, an empty receipt handle, a FIFO message with no group |
/// | SNS | PublishBatch | An empty message, a FIFO message with no group |
/// | Firehose | PutRecordBatch | A record of over 1,000 KiB |
/// | EventBridge | PutEvents | A detail that is no JSON object |
/// | S3 | DeleteObjects, DeleteObject | Malformed XML, a key of over 1,024 bytes |
///
/// Each also enforces its limits on a request's entries, bytes and ids. Every queue, topic, stream, bus and bucket exists.
/// It only records what it accepts, so nothing can be received or listed, and nothing is deduplicated. To throttle it, give
/// its wire a [`Limiter`](crate::Limiter).
#[derive(Debug, Clone)]
pub struct BatchServices {
    wire: Wire,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    accepted: HashMap<String, Vec<Value>>,
    count: u64,
}

impl BatchServices {
    /// Services that have accepted nothing yet.
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        Self { wire: Wire::to_simulator(state.clone()), state }
    }

    /// The wire to them, for each client's configuration, faults and the log.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// The [entries](Request::entries) that one operation has accepted, in the order that it did so.
    pub fn accepted(&self, operation: &str) -> Vec<Value> {
        crate::operations::check_name(operation);
        lock(&self.state).accepted.get(operation).cloned().unwrap_or_default()
    }
}

impl Default for BatchServices {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulator for State {
    fn handle(&mut self, request: &Request, keep_data: bool) -> Handled {
        let operation = request.operation();
        if operation == "DeleteObject" {
            self.accepted
                .entry(operation.to_owned())
                .or_default()
                .extend(keep_data.then(|| request.body().clone()));
            return Ok(Reply::new(204, ""));
        }
        let service = Service::of(operation).ok_or_else(|| unsupported(request.protocol, operation))?;
        if let Some((code, message)) = fault_of_request(service, request) {
            return Ok(Reply::error_saying(request.protocol, 400, code, message));
        }
        let (mut results, mut applied) = (Vec::new(), Vec::new());
        for (position, entry) in
            request.entries().into_iter().enumerate().filter(|(at, _)| !request.fault.withholds(*at))
        {
            let fault = fault_of_entry(service, entry);
            if fault.is_none() {
                self.count += 1;
                applied.push(position);
                self.accepted
                    .entry(operation.to_owned())
                    .or_default()
                    .extend(keep_data.then(|| entry.clone()));
            }
            results.push((entry, fault.map_or(Ok(format!("id-{}", self.count)), Err)));
        }
        let reply = service.with_failures(&write_reply(service, results), request, &request.fault);
        Ok(Reply { applied, ..Reply::new(200, reply) })
    }
}

/// The code and the message with which the whole request is rejected.
fn fault_of_request(service: Service, request: &Request) -> Option<(&'static str, &'static str)> {
    let (body, entries) = (request.body(), request.entries());
    let (max_entries, max_bytes, code, message) = match service {
        Service::Sqs => (10, 1 << 20, "AWS.SimpleQueueService.BatchRequestTooLong", "the batch is too long"),
        Service::Sns => (10, 256 << 10, "BatchRequestTooLong", "the batch is too long"),
        Service::Firehose => (500, 4 << 20, "InvalidArgumentException", "Records size exceeds 4 MB limit"),
        Service::EventBridge => {
            (10, 1 << 20, "ValidationException", "Total size of the entries is over the limit")
        }
        Service::S3 => (1_000, usize::MAX, "MalformedXML", "the XML is not well-formed"),
    };
    let ids: HashSet<&str> = entries.iter().filter_map(|entry| entry["Id"].as_str()).collect();
    let is_fifo = text(&body["QueueUrl"]).ends_with(".fifo") || text(&body["TopicArn"]).ends_with(".fifo");
    let is_message = |entry: &Value| entry.get("MessageBody").or(entry.get("Message")).is_some();
    let invalid = if service == Service::Sns { "InvalidParameter" } else { "InvalidParameterValue" };
    if !(1..=max_entries).contains(&entries.len()) {
        Some((
            if service == Service::S3 { code } else { "TooManyEntriesInBatchRequest" },
            "no entries, or too many",
        ))
    } else if entries.iter().map(|entry| size(entry)).sum::<usize>() > max_bytes {
        Some((code, message))
    } else if service == Service::Firehose && entries.iter().any(|entry| size(entry) > 1_024_000) {
        Some(("ValidationException", "Value at 'records.1.member.data' is too long"))
    } else if !ids.is_empty() && ids.len() < entries.len() {
        Some(("BatchEntryIdsNotDistinct", "two entries have one id"))
    } else if is_fifo
        && entries.iter().any(|entry| is_message(entry) && entry.get("MessageGroupId").is_none())
    {
        Some((invalid, "The request must contain the parameter MessageGroupId."))
    } else if service == Service::Sns && entries.iter().any(|entry| text(&entry["Message"]).is_empty()) {
        Some((invalid, "Invalid parameter: Empty message"))
    } else {
        None
    }
}

/// The code with which this entry alone fails.
fn fault_of_entry(service: Service, entry: &Value) -> Option<&'static str> {
    let is_object = |json: &str| serde_json::from_str(json).is_ok_and(|json: Value| json.is_object());
    match service {
        Service::Sqs if entry["ReceiptHandle"] == "" => Some("ReceiptHandleIsInvalid"),
        Service::Sqs if text(&entry["MessageBody"]).contains(|c: char| c < ' ' && !"\t\n\r".contains(c)) => {
            Some("InvalidMessageContents")
        }
        Service::EventBridge if !is_object(text(&entry["Detail"])) => Some("MalformedDetail"),
        Service::S3 if text(&entry["Key"]).len() > 1_024 => Some("KeyTooLongError"),
        _ => None,
    }
}

/// What counts against the limit on a request. SNS's attributes are left out.
fn size(entry: &Value) -> usize {
    let texts =
        ["MessageBody", "Message", "Source", "DetailType", "Detail"].map(|name| text(&entry[name]).len());
    let attribute = |(name, value): (&String, &Value)| {
        name.len()
            + text(&value["DataType"]).len()
            + text(&value["StringValue"]).len()
            + data_bytes(&value["BinaryValue"])
    };
    texts.iter().sum::<usize>()
        + data_bytes(&entry["Data"])
        + fields(&entry["MessageAttributes"]).map(attribute).sum::<usize>()
}

/// Each result is the id that the entry was given, or an error code.
fn write_reply(service: Service, results: Vec<(&Value, Result<String, &str>)>) -> String {
    let by_position = |id_name: &str| -> Value {
        let result = |(_, result): &(&Value, Result<String, &str>)| match result {
            Ok(id) => json!({ id_name: id }),
            Err(code) => json!({ "ErrorCode": code, "ErrorMessage": "the entry is not valid" }),
        };
        results.iter().map(result).collect()
    };
    // The services that name entries promise no order, so these come in reverse.
    let successes =
        || results.iter().rev().filter_map(|(entry, result)| Some((*entry, result.as_ref().ok()?)));
    let failures =
        || results.iter().rev().filter_map(|(entry, result)| Some((*entry, *result.as_ref().err()?)));
    match service {
        Service::Firehose => json!({ "RequestResponses": by_position("RecordId") }).to_string(),
        Service::EventBridge => json!({ "Entries": by_position("EventId") }).to_string(),
        Service::Sqs => {
            let successful = successes()
                .map(|(entry, id)| json!({ "Id": entry["Id"], "MessageId": id, "MD5OfMessageBody": "" }));
            let failed = failures().map(|(entry, code)| {
                json!({ "Id": entry["Id"], "Code": code, "Message": "the entry is not valid", "SenderFault": true })
            });
            json!({ "Successful": successful.collect::<Value>(), "Failed": failed.collect::<Value>() })
                .to_string()
        }
        Service::Sns => {
            let members = successes().map(|(entry, id)| {
                format!("<member>{}<MessageId>{id}</MessageId></member>", element(entry, "Id"))
            });
            let result = format!(
                "<PublishBatchResult><Successful>{}</Successful></PublishBatchResult>",
                members.collect::<String>()
            );
            format!("<PublishBatchResponse>{result}</PublishBatchResponse>")
        }
        Service::S3 => {
            let name = |entry: &Value| element(entry, "Key") + &element(entry, "VersionId");
            let deleted = successes().map(|(entry, _)| format!("<Deleted>{}</Deleted>", name(entry)));
            let errors = failures().map(|(entry, code)| {
                format!(
                    "<Error>{}<Code>{code}</Code><Message>the entry is not valid</Message></Error>",
                    name(entry)
                )
            });
            format!("<DeleteResult>{}</DeleteResult>", deleted.chain(errors).collect::<String>())
        }
    }
}
