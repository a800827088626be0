//! A stream's name or ARN.

use relent::InvalidSetting;

/// The values of a request's `StreamName` and `StreamARN`.
pub(crate) fn name_or_arn(stream: &str) -> (Option<String>, Option<String>) {
    if stream.starts_with("arn:") { (None, Some(stream.to_owned())) } else { (Some(stream.to_owned()), None) }
}

/// The service calls a bad name a `ValidationException`, which would have every batch split to no purpose.
pub(crate) fn check_name(stream: &str) -> Result<(), InvalidSetting> {
    let in_arn = stream.strip_prefix("arn:").and_then(|arn| arn.split_once(":stream/"));
    let name = in_arn.map_or(stream, |(_, name)| name);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    match (1..=128).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => {
            Err(InvalidSetting("a stream name is 1 to 128 of a-z, A-Z, 0-9, '_', '.' and '-', or an ARN"))
        }
    }
}
