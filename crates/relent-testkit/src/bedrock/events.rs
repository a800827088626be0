//! A generation as event-stream frames.

use std::convert::Infallible;

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use serde_json::{Value, json};

use super::{Generation, TIME_PER_TOKEN};
use crate::Fault;
use crate::reply::Reply;

pub(super) fn streamed(
    Generation { words, tool_use, stop_reason, usage, .. }: Generation,
    fault: &Fault,
) -> Reply {
    let delta = |block: u32, delta: Value| {
        ("contentBlockDelta", json!({ "contentBlockIndex": block, "delta": delta }))
    };
    let stop = |block: u32| ("contentBlockStop", json!({ "contentBlockIndex": block }));
    let mut events = vec![("messageStart", json!({ "role": "assistant" }))];
    events.extend(words.into_iter().map(|word| delta(0, json!({ "text": word }))).chain([stop(0)]));
    if let Some(tool_use) = tool_use {
        let start =
            ("contentBlockStart", json!({ "contentBlockIndex": 1, "start": { "toolUse": tool_use } }));
        events.extend([start, delta(1, json!({ "toolUse": { "input": "{}" } })), stop(1)]);
    }
    events.extend([
        ("messageStop", json!({ "stopReason": stop_reason })),
        ("metadata", json!({ "usage": usage })),
    ]);

    let mut frames: Vec<Bytes> =
        events.into_iter().map(|(name, payload)| frame("event", name, payload)).collect();
    if let Fault::BreakStream { after_events, exception } = fault {
        frames.truncate(*after_events);
        frames
            .extend(exception.iter().map(|name| frame("exception", name, json!({ "message": "injected" }))));
    }
    let mut stall = None;
    if let Fault::StallStream { after_events } = fault {
        frames.truncate(*after_events);
        stall = Some(stream::pending());
    }
    let body = stream::iter(frames).chain(stream::iter(stall).flatten()).then(|frame| async {
        tokio::time::sleep(TIME_PER_TOKEN).await;
        Ok::<_, Infallible>(Frame::data(frame))
    });
    Reply::new(200, SdkBody::from_body_1_x(StreamBody::new(body)))
}

fn frame(kind: &str, name: &str, payload: Value) -> Bytes {
    let header =
        |name: &str, value: &str| Header::new(name.to_owned(), HeaderValue::String(value.to_owned().into()));
    let headers = vec![
        header(":message-type", kind),
        header(&format!(":{kind}-type"), name),
        header(":content-type", "application/json"),
    ];
    let mut bytes = Vec::new();
    // Only a name of over 64 KiB fails, and then the stream is broken in another way.
    let _ = write_message_to(&Message::new_from_parts(headers, payload.to_string()), &mut bytes);
    bytes.into()
}
