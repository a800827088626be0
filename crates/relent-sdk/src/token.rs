//! Keeps one idempotency token over the SDK calls of one operation.
//!
//! The SDK fills in a missing token once for each call. Its own retries reuse it, but a second call would get a
//! new one, and the service would apply the operation again. An interceptor sees an input of any operation only
//! through `Debug`, so the token is found there: it is the field that the SDK changes from `None`.

use std::time::Duration;

use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::Input;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use relent::Deadline;

/// DynamoDB remembers a token for ten minutes. The rest is a margin for a request on its way.
#[doc(hidden)]
pub const TOKEN_LIFETIME: Duration = Duration::from_secs(9 * 60);

#[derive(Debug, Default)]
pub(crate) struct TokenKeeper {
    /// The input of the call that may have been applied, or else of the latest, and when its token expires.
    earlier: Option<(String, Deadline)>,
    is_in_doubt: bool,
    /// The input of this call before the SDK filled it in.
    as_given: Option<String>,
    /// This call's token, and the earlier one to send in its place.
    replacement: Option<(String, String)>,
}

impl TokenKeeper {
    /// A call may have been applied, so later ones must carry its token.
    pub(crate) fn keep(&mut self) {
        self.is_in_doubt = true;
    }

    /// When another call would no longer be recognised by the token that is kept.
    pub(crate) fn expires(&self) -> Option<Deadline> {
        self.earlier.as_ref().filter(|_| self.is_in_doubt).map(|(_, expires)| *expires)
    }

    pub(crate) fn read_given_input(&mut self, input: &Input) {
        self.as_given = self.expires().map(|_| format!("{input:?}"));
    }

    pub(crate) fn read_filled_input(&mut self, input: &Input, components: &RuntimeComponents) {
        let takes_token = components
            .interceptors_ref()
            .any(|interceptor| interceptor.name() == "IdempotencyTokenInterceptor");
        if !takes_token {
            return;
        }
        let filled = format!("{input:?}");
        match (self.as_given.take(), &self.earlier) {
            (Some(given), Some((earlier, _))) => {
                self.replacement = filled_field(&given, &filled)
                    .and_then(|field| Some((value_of(field, &filled)?, value_of(field, earlier)?)));
            }
            _ => self.earlier = Some((filled, Deadline::after(TOKEN_LIFETIME))),
        }
    }

    /// Puts the earlier token wherever the protocol carries it. Both are UUIDs, so no length changes.
    pub(crate) fn restore(&mut self, request: &mut HttpRequest) -> Result<(), BoxError> {
        let Some((new, kept)) = self.replacement.take().filter(|(new, kept)| new.len() == kept.len()) else {
            return Ok(());
        };
        let body = request.body().bytes().unwrap_or_default();
        if let Some(at) = body.windows(new.len()).position(|window| window == new.as_bytes()) {
            *request.body_mut() =
                SdkBody::from([&body[..at], kept.as_bytes(), &body[at + new.len()..]].concat());
        }
        let header =
            request.headers().iter().find(|(_, value)| *value == new).map(|(name, _)| name.to_owned());
        if let Some(name) = header {
            request.headers_mut().try_insert(name, kept.clone())?;
        }
        Ok(request.set_uri(request.uri().replace(&new, &kept))?)
    }
}

/// The name of the first field that differs between two `Debug` texts, if it was `None` in the first.
fn filled_field<'a>(given: &'a str, filled: &str) -> Option<&'a str> {
    let same = given.bytes().zip(filled.bytes()).take_while(|(a, b)| a == b).count();
    let (before, after) = given.split_at_checked(same)?;
    before.strip_suffix(": ").filter(|_| after.starts_with("None"))?.rsplit(' ').next()
}

/// `Debug` escapes the quotes in a caller's text, so that cannot pass for the field.
fn value_of(field: &str, input: &str) -> Option<String> {
    let (_, rest) = input.rsplit_once(&format!(" {field}: Some(\""))?;
    rest.split_once('"').map(|(value, _)| value.to_owned()).filter(|value| !value.is_empty())
}
