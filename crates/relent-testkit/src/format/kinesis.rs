//! Kinesis's batch replies.

use serde_json::{Value, json};

use crate::reply::Reply;

pub(crate) fn failed_record(code: &str) -> Value {
    json!({ "ErrorCode": code, "ErrorMessage": "the record was not accepted" })
}

pub(crate) fn records_reply(results: Vec<Value>) -> Reply {
    let failed = results.iter().filter(|result| result.get("ErrorCode").is_some()).count();
    let mut body = json!({ "FailedRecordCount": failed });
    body["Records"] = results.into();
    Reply::ok(body)
}
