//! A table's name.

use relent::InvalidSetting;

/// A table's name, whether it is given as such or as an ARN.
pub(crate) fn bare_name(table: &str) -> &str {
    table.rsplit_once('/').map_or(table, |(_, name)| name)
}

/// The service calls a bad name a `ValidationException`, which would have every batch split to no purpose.
pub(crate) fn check_name(table: &str) -> Result<(), InvalidSetting> {
    let name =
        table.strip_prefix("arn:").and_then(|arn| arn.split_once(":table/")).map_or(table, |arn| arn.1);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    match (3..=255).contains(&name.len()) && name.bytes().all(is_allowed) {
        true => Ok(()),
        false => {
            Err(InvalidSetting("a table name is 3 to 255 of a-z, A-Z, 0-9, '_', '.' and '-', or an ARN"))
        }
    }
}
