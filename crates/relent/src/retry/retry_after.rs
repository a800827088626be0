//! The wait that a server asks for in its headers.

use std::time::{Duration, SystemTime};

/// The longer of `Retry-After` (seconds or a date) and `x-amz-retry-after` (milliseconds).
pub fn retry_after<'a>(header: impl Fn(&'static str) -> Option<&'a str>) -> Option<Duration> {
    let date = |text: &str| httpdate::parse_http_date(text).ok();
    let standard = header("retry-after").map(str::trim).and_then(|text| {
        // A date is on the server's clock, which may differ from ours.
        let now = || header("date").and_then(date).unwrap_or_else(SystemTime::now);
        text.parse().ok().map(Duration::from_secs).or_else(|| date(text)?.duration_since(now()).ok())
    });
    let amazon = header("x-amz-retry-after").and_then(|text| text.trim().parse().ok());
    standard.max(amazon.map(Duration::from_millis))
}
