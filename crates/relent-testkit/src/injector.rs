//! Takes entries out of a request to a real server, and puts them into the reply as refused.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use aws_smithy_runtime_api::client::http::{HttpConnector, SharedHttpConnector};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use serde_json::{Value, json};

use crate::format::batch::Service;
use crate::format::dynamodb::add_unprocessed;
use crate::format::kinesis::{failed_record, records_reply};
use crate::format::value::key_text;
use crate::reply::{Reply, THROUGHPUT_EXCEEDED};
use crate::{Fault, Request, fields, list, lock, text};

#[derive(Clone, Default)]
pub(crate) struct Injector {
    key_names: Arc<Mutex<HashMap<String, Vec<String>>>>,
}

impl Injector {
    pub(crate) async fn forward(
        &self,
        server: &SharedHttpConnector,
        http: HttpRequest,
        request: &Request,
    ) -> Result<Reply, ConnectorError> {
        let touches_entries = matches!(request.fault, Fault::RefuseEntries(_) | Fault::FailRecords { .. });
        // DynamoDB rejects a request that repeats a key. Withholding the repeat would hide that.
        let fault = match touches_entries && !self.repeats_a_key(server, &http, request).await? {
            true => &request.fault,
            false => &Fault::None,
        };
        let passed: Vec<usize> =
            (0..request.entry_count()).filter(|position| !fault.withholds(*position)).collect();
        let (service, raw) = (Service::of(request.operation()), http.body().bytes().unwrap_or_default());
        let reply = match fault {
            Fault::None => send(server, http, None).await?,
            _ if passed.is_empty() => Reply::new(200, service.map_or("{}", Service::empty_reply)),
            _ => {
                let body = match service {
                    Some(service) => service.without_withheld(raw, request, fault),
                    None => without_withheld(request.body(), fault).to_string(),
                };
                send(server, http, Some(body)).await?
            }
        };
        if reply.status != 200 {
            return Ok(reply);
        }
        let reply = match (fault, service, request.body().get("Records")) {
            (Fault::None, ..) => reply,
            (_, Some(service), _) => {
                let real = String::from_utf8_lossy(reply.body.bytes().unwrap_or_default());
                Reply::new(200, service.with_failures(&real, request, fault))
            }
            (.., Some(_)) => splice_records(json_body(&reply), request.entry_count(), fault),
            (.., None) => splice_unprocessed(json_body(&reply), request.body(), fault),
        };
        Ok(Reply { applied: passed, ..reply })
    }

    async fn repeats_a_key(
        &self,
        server: &SharedHttpConnector,
        http: &HttpRequest,
        request: &Request,
    ) -> Result<bool, ConnectorError> {
        for (table, entries) in fields(&request.body()["RequestItems"]) {
            let names = self.key_names(server, http, table).await?;
            let mut seen = HashSet::new();
            for entry in list(entries.get("Keys").unwrap_or(entries)) {
                let item = entry
                    .pointer("/PutRequest/Item")
                    .or(entry.pointer("/DeleteRequest/Key"))
                    .unwrap_or(entry);
                if !seen.insert(names.iter().map(|name| key_text(&item[name])).collect::<Vec<_>>()) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    async fn key_names(
        &self,
        server: &SharedHttpConnector,
        http: &HttpRequest,
        table: &str,
    ) -> Result<Vec<String>, ConnectorError> {
        if let Some(names) = lock(&self.key_names).get(table) {
            return Ok(names.clone());
        }
        let mut describe =
            http.try_clone().ok_or_else(|| ConnectorError::user("the body is a stream".into()))?;
        describe.headers_mut().insert("x-amz-target", "DynamoDB_20120810.DescribeTable");
        let description =
            json_body(&send(server, describe, Some(json!({ "TableName": table }).to_string())).await?);
        let schema = list(&description["Table"]["KeySchema"]);
        let names: Vec<String> = schema.iter().map(|key| text(&key["AttributeName"]).to_owned()).collect();
        if !names.is_empty() {
            lock(&self.key_names).insert(table.to_owned(), names.clone());
        }
        Ok(names)
    }
}

async fn send(
    server: &SharedHttpConnector,
    mut http: HttpRequest,
    body: Option<String>,
) -> Result<Reply, ConnectorError> {
    if let Some(body) = body {
        http.headers_mut().insert("content-length", body.len().to_string());
        *http.body_mut() = SdkBody::from(body);
    }
    let mut response = server.call(http).await?;
    let body = ByteStream::new(response.take_body())
        .collect()
        .await
        .map_err(|error| ConnectorError::io(error.into()))?;
    let headers =
        response.headers().iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    Ok(Reply { headers, ..Reply::new(response.status().as_u16(), body.to_vec()) })
}

fn json_body(reply: &Reply) -> Value {
    reply
        .body
        .bytes()
        .and_then(|bytes| serde_json::from_slice(bytes).ok())
        .filter(Value::is_object)
        .unwrap_or_default()
}

fn without_withheld(body: &Value, fault: &Fault) -> Value {
    let mut body = body.clone();
    let mut positions = 0..;
    let mut thin = |entries: &mut Value| {
        let entries = entries.as_array_mut()?;
        entries.retain(|_| positions.next().is_some_and(|position| !fault.withholds(position)));
        entries.first().map(drop)
    };
    if let Some(tables) = body.get_mut("RequestItems").and_then(Value::as_object_mut) {
        tables.retain(|_, table| thin(if table.is_array() { table } else { &mut table["Keys"] }).is_some());
    }
    body.get_mut("Records").and_then(thin);
    body
}

fn splice_unprocessed(mut reply: Value, request: &Value, fault: &Fault) -> Reply {
    let tables = fields(&request["RequestItems"]);
    let entries = tables.flat_map(|(name, table)| {
        list(table.get("Keys").unwrap_or(table)).iter().map(move |entry| (name, entry))
    });
    for (_, (table, entry)) in entries.enumerate().filter(|(position, _)| fault.withholds(*position)) {
        add_unprocessed(&mut reply, request, table, entry.clone());
    }
    Reply::ok(reply)
}

fn splice_records(reply: Value, count: usize, fault: &Fault) -> Reply {
    let mut results = list(&reply["Records"]).iter();
    let result = |position: usize| {
        let real = if fault.withholds(position) { None } else { results.next() };
        match real {
            _ if fault.fails_record(position) => failed_record("InternalFailure"),
            Some(real) => real.clone(),
            None => failed_record(THROUGHPUT_EXCEEDED),
        }
    };
    records_reply((0..count).map(result).collect())
}
