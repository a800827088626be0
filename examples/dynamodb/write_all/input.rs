//! The lines of the input, one at a time, and the item on each.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use flate2::read::MultiGzDecoder;
use relent_dynamodb::{Item, put};
use serde_json::{Value, json};

/// An item has at most 400 KiB, which JSON's escapes can make six times as long.
const MAX_LINE_BYTES: usize = 8 << 20;
const IS_ARRAY: &str =
    "it is one JSON array, and must have one object on each line: `jq -c '.[]'` converts it";

pub type Lines = Box<dyn Iterator<Item = Result<Line>> + Send>;

/// A line that is not blank.
pub struct Line {
    /// Its place among such lines, from 0, which is its index in the run.
    pub index: usize,
    /// As an editor shows it.
    pub number: usize,
    pub text: String,
}

pub fn generated(key: &str) -> Lines {
    let key = key.to_owned();
    Box::new((0..5_000).map(move |index: usize| {
        let text = json!({ &key: index.to_string(), "square": index * index }).to_string();
        Ok(Line { index, number: index + 1, text })
    }))
}

pub fn open(path: &Path) -> Result<Lines> {
    let file = File::open(path)?;
    let is_zipped = path.extension().is_some_and(|extension| extension == "gz");
    let bytes: Box<dyn Read + Send> =
        if is_zipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut reader = BufReader::new(bytes);
    let texts =
        (1..).map_while(move |number: usize| Some((number, read_line(&mut reader, number).transpose()?)));
    let texts = texts.filter(|(_, text)| !text.as_ref().is_ok_and(|text| text.trim().is_empty()));
    let mut lines =
        texts.enumerate().map(|(index, (number, text))| Ok(Line { index, number, text: text? })).peekable();

    let first: Option<Line> = lines.next().transpose()?;
    if let Some(Line { text, .. }) = first.as_ref().filter(|line| line.text.trim_start().starts_with('[')) {
        let goes_on = serde_json::from_str::<Value>(text).is_err_and(|error| error.is_eof());
        ensure!(!goes_on && lines.peek().is_some(), IS_ARRAY);
    }
    Ok(Box::new(first.map(Ok).into_iter().chain(lines)))
}

fn read_line(reader: &mut impl BufRead, number: usize) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    let length = reader.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?;
    if length > MAX_LINE_BYTES {
        ensure!(number > 1 || !bytes.trim_ascii_start().starts_with(b"["), IS_ARRAY);
        anyhow::bail!("line {number} is longer than 8 MiB");
    }
    let text = String::from_utf8(bytes).with_context(|| format!("line {number} is not UTF-8"))?;
    Ok((length > 0).then(|| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()))
}

impl Line {
    pub fn parse(&self, key: &str) -> Result<WriteRequest, String> {
        match serde_json::from_str(&self.text) {
            // An export wraps each item so. A plain row like that would have no key.
            Ok(Value::Object(mut fields))
                if fields.len() == 1 && fields.contains_key("Item") && key != "Item" =>
            {
                let item = serde_json::from_value::<serde_dynamo::Item>(fields["Item"].take());
                item.map(|item| put(Item::from(item))).map_err(|error| format!("not DynamoDB JSON: {error}"))
            }
            Ok(Value::Object(fields)) => {
                Ok(put(fields.into_iter().map(|(name, value)| (name, attribute(value)))))
            }
            Ok(_) => Err("not a JSON object".to_owned()),
            Err(error) => Err(format!("not JSON: {error}").replace(" at line 1 ", " at ")),
        }
    }
}

/// serde_dynamo would take numbers through `f64`, and lose some of their 38 digits.
fn attribute(value: Value) -> AttributeValue {
    match value {
        Value::Null => AttributeValue::Null(true),
        Value::Bool(flag) => AttributeValue::Bool(flag),
        // serde_json's `arbitrary_precision` feature keeps the digits as they were written.
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::String(text) => AttributeValue::S(text),
        Value::Array(values) => AttributeValue::L(values.into_iter().map(attribute).collect()),
        Value::Object(fields) => {
            AttributeValue::M(fields.into_iter().map(|(name, value)| (name, attribute(value))).collect())
        }
    }
}
