//! Bytes that are equal exactly when DynamoDB holds two values equal: numbers by value, and sets and maps
//! in any order. They identify keys, and match the service's echo to what was sent.

use aws_sdk_dynamodb::types::AttributeValue;

use super::{Item, number};

pub(crate) fn of_item(item: &Item) -> Vec<u8> {
    let mut out = Vec::new();
    write_map(item.iter(), &mut out);
    out
}

pub(crate) fn write_map<'a>(
    attributes: impl Iterator<Item = (&'a String, &'a AttributeValue)>,
    out: &mut Vec<u8>,
) {
    write_unordered(b'M', attributes, out, |(name, value), out| {
        write_bytes(b'S', name.as_bytes(), out);
        write_value(value, out);
    });
}

#[inline(always)]
pub(crate) fn write_value(value: &AttributeValue, out: &mut Vec<u8>) {
    match value {
        AttributeValue::S(text) => write_bytes(b'S', text.as_bytes(), out),
        AttributeValue::N(text) => write_number(text, out),
        AttributeValue::B(blob) => write_bytes(b'B', blob.as_ref(), out),
        _ => write_non_key_value(value, out),
    }
}

/// It is apart so that `write_value`, which every key passes through, is not recursive and can be inlined.
fn write_non_key_value(value: &AttributeValue, out: &mut Vec<u8>) {
    match value {
        AttributeValue::Bool(flag) => out.push(if *flag { b'T' } else { b'F' }),
        AttributeValue::Ss(set) => write_unordered(b's', set, out, |text, out| out.extend(text.bytes())),
        AttributeValue::Ns(set) => write_unordered(b'n', set, out, |text, out| write_number(text, out)),
        AttributeValue::Bs(set) => write_unordered(b'b', set, out, |blob, out| out.extend(blob.as_ref())),
        AttributeValue::M(map) => write_map(map.iter(), out),
        AttributeValue::L(list) => {
            out.push(b'[');
            list.iter().for_each(|value| write_value(value, out));
            out.push(b']');
        }
        _ => out.push(b'0'),
    }
}

/// The length keeps ("a$", "b") apart from ("a", "$b").
#[inline]
fn write_bytes(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    let [a, b, c, d] = (bytes.len() as u32).to_be_bytes();
    out.extend([tag, a, b, c, d]);
    out.extend(bytes);
}

fn write_number(text: &str, out: &mut Vec<u8>) {
    out.push(b'N');
    if number::write_canonical(text, out).is_none() {
        write_bytes(b'?', text.as_bytes(), out);
    }
}

fn write_unordered<M>(
    tag: u8,
    members: impl IntoIterator<Item = M>,
    out: &mut Vec<u8>,
    write: impl Fn(M, &mut Vec<u8>),
) {
    let encode = |member: M| {
        let mut bytes = Vec::new();
        write(member, &mut bytes);
        bytes
    };
    let mut members: Vec<Vec<u8>> = members.into_iter().map(encode).collect();
    members.sort_unstable();
    out.push(tag);
    members.iter().for_each(|member| write_bytes(b',', member, out));
    out.push(b';');
}
