//! One request as it reached the wire.

use std::sync::Arc;
use std::time::Duration;

use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use serde_json::{Value, json};

use crate::format::batch::{Service, s3_entries, sns_entries};
use crate::{Fault, fields, list};

/// One request as it reached the wire, and what became of it.
#[derive(Debug, Clone)]
pub struct Request {
    operation: String,
    pub(crate) protocol: Protocol,
    path: String,
    sent_at: Duration,
    sdk_attempt: u32,
    body: Arc<Value>,
    entry_count: usize,
    pub(crate) bytes: usize,
    pub(crate) fault: Fault,
    pub(crate) applied: Vec<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    DynamoDb,
    Kinesis,
    Firehose,
    S3,
    /// A form in, XML out.
    Query,
    OtherJson,
}

impl Request {
    pub(crate) fn parse(http: &HttpRequest, sent_at: Duration) -> Self {
        let bytes = http.body().bytes().unwrap_or_default();
        let header = |name: &str| http.headers().get(name).unwrap_or_default();
        let path = http.uri().splitn(4, '/').nth(3).unwrap_or_default();
        let json = || serde_json::from_slice(bytes).unwrap_or_default();
        let (protocol, operation, body) = if header("content-type").contains("x-www-form-urlencoded") {
            let mut form: Value = form_urlencoded::parse(bytes).collect();
            if form["Action"] == "PublishBatch" {
                form["Entries"] = sns_entries(bytes);
            }
            (Protocol::Query, crate::text(&form["Action"]).to_owned(), form)
        } else if header("authorization").contains("/s3/aws4_request") {
            let (operation, body) = s3_request(http.method(), path, bytes);
            (Protocol::S3, operation.to_owned(), body)
        } else {
            let (service, operation) =
                header("x-amz-target").rsplit_once('.').unwrap_or(("", rest_operation(path)));
            let protocols = [
                ("DynamoDB", Protocol::DynamoDb),
                ("Kinesis", Protocol::Kinesis),
                ("Firehose", Protocol::Firehose),
            ];
            let protocol = protocols.into_iter().find(|(name, _)| service.starts_with(name));
            (protocol.map_or(Protocol::OtherJson, |(_, protocol)| protocol), operation.to_owned(), json())
        };
        let attempt =
            header("amz-sdk-request").split(';').find_map(|part| part.trim().strip_prefix("attempt="));
        Self {
            entry_count: entries(&operation, &body).count(),
            operation,
            protocol,
            path: path.to_owned(),
            sent_at,
            sdk_attempt: attempt.and_then(|number| number.parse().ok()).unwrap_or(1),
            bytes: bytes.len(),
            body: Arc::new(body),
            fault: Fault::None,
            applied: Vec::new(),
        }
    }

    pub(crate) fn without_body(&self) -> Self {
        Self { body: Arc::default(), ..self.clone() }
    }

    /// Its name, such as `BatchWriteItem`. For a REST service that is not simulated here, the last part of
    /// its path.
    pub fn operation(&self) -> &str {
        &self.operation
    }

    /// The path of its URL, without the first slash.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The time from the wire's creation until it was sent.
    pub fn sent_at(&self) -> Duration {
        self.sent_at
    }

    /// Which attempt of its SDK call it was, from 1.
    pub fn sdk_attempt(&self) -> u32 {
        self.sdk_attempt
    }

    /// Its JSON body, or a form's fields as an object.
    pub fn body(&self) -> &Value {
        &self.body
    }

    /// The entries of a batch, by position. DynamoDB's tables come in the order of their names. SNS's and S3's entries are
    /// objects of their fields, such as `Message` and `Key`.
    pub fn entries(&self) -> Vec<&Value> {
        entries(&self.operation, &self.body).collect()
    }

    /// The number of [`entries`](Self::entries), even where bodies are not kept.
    pub fn entry_count(&self) -> usize {
        self.entry_count
    }

    /// The fault that was injected.
    pub fn fault(&self) -> &Fault {
        &self.fault
    }

    /// The positions of the entries that the service applied, whether or not the client heard so.
    pub fn applied(&self) -> &[usize] {
        &self.applied
    }
}

fn entries<'a>(operation: &str, body: &'a Value) -> impl Iterator<Item = &'a Value> + use<'a> {
    let tables =
        fields(&body["RequestItems"]).flat_map(|(_, table)| list(table.get("Keys").unwrap_or(table)));
    tables.chain(list(&body[Service::of(operation).map_or("Records", Service::list_name)]))
}

fn s3_request<'a>(method: &str, path: &'a str, bytes: &[u8]) -> (&'a str, Value) {
    let (resource, query) = path.split_once('?').unwrap_or((path, ""));
    let query: Value = form_urlencoded::parse(query.as_bytes()).collect();
    if method == "POST" && query.get("delete").is_some() {
        ("DeleteObjects", json!({ "Entries": s3_entries(bytes) }))
    } else if query["x-id"] == "DeleteObject" {
        let key = resource.split_once('/').map_or("", |(_, key)| key);
        let key = form_urlencoded::parse(key.as_bytes()).next().map(|(key, _)| key);
        ("DeleteObject", json!({ "Key": key, "VersionId": query["versionId"] }))
    } else {
        (rest_operation(path), Value::Null)
    }
}

fn rest_operation(path: &str) -> &str {
    match path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default() {
        "converse" => "Converse",
        "converse-stream" => "ConverseStream",
        "invoke" if path.starts_with("model/") => "InvokeModel",
        "Execute" => "ExecuteStatement",
        last => last,
    }
}
