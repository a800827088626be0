//! A classifier for callers of API Gateway and other HTTP APIs. It needs the feature `http`.

use ::http::{HeaderMap, StatusCode};

use crate::retry::retry_after::retry_after;
use crate::{Class, Verdict};

/// Classifies a failed response, with its `Retry-After` (seconds or a date) as the least delay.
///
/// | Status | Class |
/// |---|---|
/// | 429, or 503 with `Retry-After` | `Throttled` |
/// | 408, 425 | `Transient` |
/// | Other 5xx, except 501 and 505 | `MayHaveApplied`: a gateway cannot know what its back end did |
/// | Anything else | `Permanent` |
///
/// ```
/// let response = http::Response::builder().status(429).header("retry-after", "3").body(())?;
/// let verdict = relent::http::classify(response.status(), response.headers());
/// assert_eq!(verdict.class(), relent::Class::Throttled);
/// assert_eq!(verdict.retry_after(), Some(std::time::Duration::from_secs(3)));
/// # Ok::<(), http::Error>(())
/// ```
pub fn classify(status: StatusCode, headers: &HeaderMap) -> Verdict {
    let retry_after = retry_after(|name| headers.get(name)?.to_str().ok());
    let class = match status.as_u16() {
        429 => Class::Throttled,
        503 if retry_after.is_some() => Class::Throttled,
        408 | 425 => Class::Transient,
        501 | 505 => Class::Permanent,
        500..600 => Class::MayHaveApplied,
        _ => Class::Permanent,
    };
    Verdict::new(class, retry_after)
}
