//! A service's answer, in its protocol.

use std::time::Duration;

use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use serde_json::{Value, json};

use crate::format::batch::escape_xml;
use crate::request::Protocol;
use crate::{Request, fields, text};

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: SdkBody,
    /// The positions of the entries that were applied.
    pub(crate) applied: Vec<usize>,
    /// The time that the service takes.
    pub(crate) delay: Duration,
}

/// A simulated operation either answers or fails as a whole.
pub(crate) type Handled<T = Reply> = Result<T, Box<Reply>>;

impl Reply {
    pub(crate) fn new(status: u16, body: impl Into<SdkBody>) -> Self {
        Self { status, headers: Vec::new(), body: body.into(), applied: Vec::new(), delay: Duration::ZERO }
    }

    pub(crate) fn ok(body: Value) -> Self {
        Self::new(200, body.to_string())
    }

    pub(crate) fn error(protocol: Protocol, status: u16, code: &str) -> Self {
        Self::error_saying(protocol, status, code, "injected")
    }

    pub(crate) fn error_saying(protocol: Protocol, status: u16, code: &str, message: &str) -> Self {
        let xml = || {
            format!(
                "<Error><Type>Sender</Type><Code>{}</Code><Message>{}</Message></Error>",
                escape_xml(code),
                escape_xml(message)
            )
        };
        match protocol {
            Protocol::Query => Self::new(status, format!("<ErrorResponse>{}</ErrorResponse>", xml())),
            Protocol::S3 => Self::new(status, xml()),
            _ => Self::json_error(status, code, json!({ "message": message })),
        }
    }

    pub(crate) fn throttle(protocol: Protocol) -> Self {
        match protocol {
            Protocol::DynamoDb | Protocol::Kinesis => Self::error(protocol, 400, THROUGHPUT_EXCEEDED),
            Protocol::Query => Self::error(protocol, 400, "Throttling"),
            Protocol::Firehose => Self::error(protocol, 503, "ServiceUnavailableException"),
            Protocol::S3 => Self::error(protocol, 503, "SlowDown"),
            Protocol::OtherJson => Self::error(protocol, 429, "ThrottlingException"),
        }
    }

    pub(crate) fn json_error(status: u16, code: &str, mut body: Value) -> Self {
        body["__type"] = code.into();
        Self::new(status, body.to_string())
    }

    pub(crate) fn into_http(self) -> Result<HttpResponse, ConnectorError> {
        let status = self.status.try_into().map_err(|error| ConnectorError::user(Box::new(error)))?;
        let mut response = HttpResponse::new(status, self.body);
        for (name, value) in self.headers {
            response
                .headers_mut()
                .try_insert(name, value)
                .map_err(|error| ConnectorError::user(error.into()))?;
        }
        Ok(response)
    }
}

pub(crate) const THROUGHPUT_EXCEEDED: &str = "ProvisionedThroughputExceededException";

pub(crate) fn rejected(code: &str, message: impl Into<String>) -> Box<Reply> {
    Box::new(Reply::json_error(400, code, json!({ "message": message.into() })))
}

pub(crate) fn unsupported(protocol: Protocol, what: &str) -> Box<Reply> {
    let message = format!(
        "relent-testkit does not simulate {what}. Inject a Fault::Reply for it, or put Wire::around in front of LocalStack."
    );
    Box::new(Reply::error_saying(protocol, 400, "NotSimulated", &message))
}

/// Refuses a request with an option that would otherwise be ignored in silence. `understood` has names, and
/// `name=value` for an option of which only some values are understood.
pub(crate) fn refuse_other_options(request: &Request, understood: &str) -> Handled<()> {
    for (name, value) in fields(request.body()) {
        let with_value = format!("{name}={}", text(value));
        if !understood.split_whitespace().any(|option| option == name || option == with_value) {
            let has_values = understood.contains(&format!("{name}="));
            let what =
                format!("{} with {}", request.operation(), if has_values { &with_value } else { name });
            return Err(unsupported(request.protocol, &what));
        }
    }
    Ok(())
}

/// A `ValidationException` unless the rule `holds`.
pub(crate) fn validate(holds: bool, otherwise: &str) -> Handled<()> {
    if holds { Ok(()) } else { Err(rejected("ValidationException", otherwise)) }
}

/// DynamoDB's `ValidationException` for a bad item or key. Clients go by its first words.
pub(crate) fn invalid_item(why: &str) -> Box<Reply> {
    rejected("ValidationException", format!("One or more parameter values were invalid: {why}"))
}

pub(crate) fn validate_item(holds: bool, otherwise: &str) -> Handled<()> {
    if holds { Ok(()) } else { Err(invalid_item(otherwise)) }
}
