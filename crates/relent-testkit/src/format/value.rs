//! The rules for attribute values, in DynamoDB's JSON.

use std::collections::HashSet;

use bigdecimal::{BigDecimal, Zero};
use serde_json::{Value, json};

use crate::reply::{Handled, invalid_item, validate_item};
use crate::{fields, list, text};

/// Checks an item, and returns its stored size.
pub(crate) fn item_size(item: &Value) -> Handled<usize> {
    let size = map_size(item, 0)?;
    validate_item(size <= 400 * 1024, "the item is too large")?;
    Ok(size)
}

fn map_size(map: &Value, depth: usize) -> Handled<usize> {
    fields(map).map(|(name, value)| Ok(name.len() + value_size(value, depth)?)).sum()
}

pub(crate) fn value_size(value: &Value, depth: usize) -> Handled<usize> {
    validate_item(depth < 32, "the item is nested too deeply")?;
    let (kind, inner) = fields(value).next().ok_or_else(|| invalid_item("an empty value"))?;
    Ok(match kind.as_str() {
        "S" => text(inner).len(),
        "B" => text(inner).trim_end_matches('=').len() * 3 / 4,
        "N" => (number(text(inner))?.digits() as usize).div_ceil(2) + 1,
        "M" => 3 + fields(inner).count() + map_size(inner, depth + 1)?,
        "L" => {
            3 + list(inner)
                .iter()
                .map(|value| Ok(1 + value_size(value, depth + 1)?))
                .sum::<Handled<usize>>()?
        }
        "SS" | "NS" | "BS" => {
            let members: Vec<Value> =
                list(inner).iter().map(|member| json!({ &kind[..1]: member })).collect();
            let distinct: HashSet<String> = members.iter().map(key_text).collect();
            validate_item(
                !members.is_empty() && distinct.len() == members.len(),
                "a set is empty or repeats a member",
            )?;
            members.iter().map(|member| value_size(member, depth)).sum::<Handled<usize>>()?
        }
        _ => 1,
    })
}

fn number(text: &str) -> Handled<BigDecimal> {
    let parsed = text.parse::<BigDecimal>().ok().filter(|_| !text.contains('_'));
    let number = parsed.ok_or_else(|| invalid_item("not a number"))?.normalized();
    let magnitude = (number.digits() as i64).saturating_sub(number.fractional_digit_count()) - 1;
    let fits = number.is_zero() || number.digits() <= 38 && (-130..=125).contains(&magnitude);
    validate_item(fits, "a number has more than 38 digits or is out of range")?;
    Ok(number)
}

fn plain_number(value: &Value) -> Value {
    number(text(value)).map_or_else(|_| value.clone(), |number| number.to_plain_string().into())
}

/// Text that is equal for equal key values.
pub(crate) fn key_text(value: &Value) -> String {
    match fields(value).next() {
        Some((kind, inner)) if kind == "N" => format!("N{}", text(&plain_number(inner))),
        Some((kind, inner)) => format!("{kind}{}", text(inner)),
        None => String::new(),
    }
}

/// An item as the service gives it back: numbers normalised, and sets in another order.
pub(crate) fn normalised(item: &Value) -> Value {
    fields(item).map(|(name, value)| (name, normalised_value(value))).collect()
}

fn normalised_value(value: &Value) -> Value {
    let normalise = |(kind, inner): (&String, &Value)| {
        let inner = match kind.as_str() {
            "N" => plain_number(inner),
            "NS" => list(inner).iter().rev().map(plain_number).collect(),
            "SS" | "BS" => list(inner).iter().rev().cloned().collect(),
            "L" => list(inner).iter().map(normalised_value).collect(),
            "M" => normalised(inner),
            _ => inner.clone(),
        };
        (kind.clone(), inner)
    };
    fields(value).map(normalise).collect()
}
