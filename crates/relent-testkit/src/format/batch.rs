//! The batch requests and replies of SQS, SNS, Firehose, EventBridge and S3.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Fault, Request, list, text};

const SNS_MEMBER: &str = "PublishBatchRequestEntries.member.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Service {
    Sqs,
    Sns,
    Firehose,
    EventBridge,
    S3,
}

impl Service {
    pub(crate) fn of(operation: &str) -> Option<Self> {
        match operation {
            "SendMessageBatch" | "DeleteMessageBatch" | "ChangeMessageVisibilityBatch" => Some(Self::Sqs),
            "PublishBatch" => Some(Self::Sns),
            "PutRecordBatch" => Some(Self::Firehose),
            "PutEvents" => Some(Self::EventBridge),
            "DeleteObjects" => Some(Self::S3),
            _ => None,
        }
    }

    /// The field of a request's body that lists its entries.
    pub(crate) fn list_name(self) -> &'static str {
        if self == Self::Firehose { "Records" } else { "Entries" }
    }

    /// The request's body, less the entries that `fault` withholds.
    pub(crate) fn without_withheld(self, raw: &[u8], request: &Request, fault: &Fault) -> String {
        let passed: Vec<usize> =
            (0..request.entry_count()).filter(|position| !fault.withholds(*position)).collect();
        match self {
            Self::Sns => {
                let renumbered =
                    form_urlencoded::parse(raw).filter_map(|(name, value)| match sns_field(&name) {
                        Some((position, field)) => {
                            let number = passed.binary_search(&position).ok()? + 1;
                            Some((format!("{SNS_MEMBER}{number}.{field}"), value))
                        }
                        None => Some((name.into_owned(), value)),
                    });
                form_urlencoded::Serializer::new(String::new()).extend_pairs(renumbered).finish()
            }
            Self::S3 => {
                let mut xml = String::from_utf8_lossy(raw).into_owned();
                let objects = s3_objects(&xml, |object| object.range());
                let withheld =
                    objects.into_iter().enumerate().filter(|(position, _)| fault.withholds(*position));
                withheld.rev().for_each(|(_, range)| xml.replace_range(range, ""));
                xml
            }
            _ => {
                let (mut body, entries) = (request.body().clone(), request.entries());
                body[self.list_name()] = passed.iter().map(|position| entries[*position].clone()).collect();
                body.to_string()
            }
        }
    }

    /// The reply to a request with no entries, were there such a thing.
    pub(crate) fn empty_reply(self) -> &'static str {
        match self {
            Self::Sns => {
                "<PublishBatchResponse><PublishBatchResult></PublishBatchResult></PublishBatchResponse>"
            }
            Self::S3 => "<DeleteResult></DeleteResult>",
            _ => "{}",
        }
    }

    /// Adds the entries that `fault` fails to the reply for those that it let through.
    pub(crate) fn with_failures(self, reply: &str, request: &Request, fault: &Fault) -> String {
        let (throttled, internal) = match self {
            Self::Sqs => ("RequestThrottled", "InternalError"),
            Self::Sns => ("Throttled", "InternalError"),
            Self::Firehose => ("ServiceUnavailableException", "InternalFailure"),
            Self::EventBridge => ("ThrottlingException", "InternalFailure"),
            Self::S3 => ("SlowDown", "InternalError"),
        };
        let code = |position: usize| match fault.fails_record(position) {
            true => Some(internal),
            false => fault.withholds(position).then_some(throttled),
        };
        let entries = request.entries();
        let failed =
            entries.iter().enumerate().filter_map(|(position, entry)| Some((*entry, code(position)?)));
        let mut json = serde_json::from_str(reply).ok().filter(Value::is_object).unwrap_or_default();
        let (results, count) = match self {
            Self::Sqs => {
                let injected = failed
                    .map(|(entry, code)| json!({ "Id": entry["Id"], "Code": code, "SenderFault": false }));
                json["Failed"] = list(&json["Failed"]).iter().cloned().chain(injected).collect();
                return json.to_string();
            }
            Self::Sns => {
                let member = |(entry, code): (&Value, &str)| {
                    format!(
                        "<member>{}<Code>{code}</Code><SenderFault>false</SenderFault></member>",
                        element(entry, "Id")
                    )
                };
                let members: String = failed.map(member).collect();
                return match reply.contains("</Failed>") {
                    true => insert_before(reply, "</Failed>", &members),
                    false => {
                        insert_before(reply, "</PublishBatchResult>", &format!("<Failed>{members}</Failed>"))
                    }
                };
            }
            Self::S3 => {
                let error = |(entry, code): (&Value, &str)| {
                    format!(
                        "<Error>{}{}<Code>{code}</Code></Error>",
                        element(entry, "Key"),
                        element(entry, "VersionId")
                    )
                };
                return insert_before(reply, "</DeleteResult>", &failed.map(error).collect::<String>());
            }
            Self::Firehose => ("RequestResponses", "FailedPutCount"),
            Self::EventBridge => ("Entries", "FailedEntryCount"),
        };
        let mut real = list(&json[results]).iter();
        let result = |position: usize| {
            let real = if fault.withholds(position) { None } else { real.next().cloned() };
            code(position).map(|code| json!({ "ErrorCode": code, "ErrorMessage": "injected" })).or(real)
        };
        let all: Vec<Value> = (0..entries.len()).filter_map(result).collect();
        json[count] = all.iter().filter(|result| result.get("ErrorCode").is_some()).count().into();
        json[results] = all.into();
        json.to_string()
    }
}

/// The entries of SNS's form, each as an object of its fields.
pub(crate) fn sns_entries(raw: &[u8]) -> Value {
    let mut entries: BTreeMap<usize, Value> = BTreeMap::new();
    for (name, value) in form_urlencoded::parse(raw) {
        if let Some((position, field)) = sns_field(&name) {
            entries.entry(position).or_default()[field] = value.into();
        }
    }
    entries.into_values().collect()
}

/// The objects of S3's XML, each as an object of its fields. There are none if it is malformed.
pub(crate) fn s3_entries(raw: &[u8]) -> Value {
    let fields = |object: roxmltree::Node<'_, '_>| -> Value {
        object.children().map(|field| (field.tag_name().name(), field.text().unwrap_or_default())).collect()
    };
    s3_objects(&String::from_utf8_lossy(raw), fields).into()
}

/// One field of an entry as XML, or nothing if the entry lacks it.
pub(crate) fn element(entry: &Value, name: &str) -> String {
    entry.get(name).map(|value| format!("<{name}>{}</{name}>", escape_xml(text(value)))).unwrap_or_default()
}

pub(crate) fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\r', "&#13;")
}

fn s3_objects<T>(xml: &str, read: impl Fn(roxmltree::Node<'_, '_>) -> T) -> Vec<T> {
    let Ok(document) = roxmltree::Document::parse(xml) else { return Vec::new() };
    document.descendants().filter(|node| node.tag_name().name() == "Object").map(read).collect()
}

fn sns_field(name: &str) -> Option<(usize, &str)> {
    let (number, field) = name.strip_prefix(SNS_MEMBER)?.split_once('.')?;
    Some((number.parse::<usize>().ok()?.checked_sub(1)?, field))
}

fn insert_before(xml: &str, closing_tag: &str, addition: &str) -> String {
    xml.replacen(closing_tag, &format!("{addition}{closing_tag}"), 1)
}
