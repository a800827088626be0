//! A simulated Bedrock runtime.

mod events;
mod quota;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_smithy_types::base64;
use serde_json::{Value, json};

use self::quota::Quota;
use crate::reply::{Handled, Reply, unsupported, validate};
use crate::wire::Simulator;
use crate::{Request, Wire, fields, list, lock, text};

const TIME_PER_TOKEN: Duration = Duration::from_millis(20);
const CONTEXT_TOKENS: usize = 200_000;
const ATTACHMENT_TOKENS: usize = 1_600;
const DEFAULT_MAX_TOKENS: u64 = 4_096;

/// A simulated Bedrock. Its clones are the same service.
///
/// It answers Converse, ConverseStream in real event-stream frames, and InvokeModel, whose reply is the model's answer as
/// it is. A token is a word in any kind of block, and an attachment is 1,600. Each token of output takes 20 ms, and a prompt
/// may have 200,000. If a request offers tools, the first is called.
#[derive(Debug, Clone)]
pub struct Bedrock {
    wire: Wire,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    answers: HashMap<String, String>,
    quotas: HashMap<String, Arc<Mutex<Quota>>>,
    output_weights: HashMap<String, u32>,
}

/// What a model says to one request.
struct Generation {
    answer: String,
    words: Vec<String>,
    tool_use: Option<Value>,
    stop_reason: &'static str,
    usage: Value,
}

impl Bedrock {
    /// A service with no models.
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        Self { wire: Wire::to_simulator(state.clone()), state }
    }

    /// The wire to it, for its client's configuration, faults and the log.
    pub fn wire(&self) -> &Wire {
        &self.wire
    }

    /// Adds a model that always gives this answer.
    pub fn create_model(&self, id: &str, answer: &str) {
        lock(&self.state).answers.insert(id.to_owned(), answer.to_owned());
    }

    /// Throttles the model by a bucket that holds a minute's tokens. A request takes its input and its
    /// `maxTokens` at the start, and gives back what it did not use at the end.
    pub fn set_token_quota(&self, id: &str, tokens_per_minute: u32) {
        lock(&self.state)
            .quotas
            .insert(id.to_owned(), Arc::new(Mutex::new(Quota::bucket(tokens_per_minute))));
    }

    /// The same, counted in fixed windows of a minute from now.
    pub fn set_token_windows(&self, id: &str, tokens_per_minute: u32) {
        lock(&self.state)
            .quotas
            .insert(id.to_owned(), Arc::new(Mutex::new(Quota::windows(tokens_per_minute))));
    }

    /// Makes each token of the model's output use this many of its quota. Default: 1.
    pub fn set_output_weight(&self, id: &str, weight: u32) {
        lock(&self.state).output_weights.insert(id.to_owned(), weight);
    }
}

impl Default for Bedrock {
    fn default() -> Self {
        Self::new()
    }
}

impl State {
    fn generate(&self, request: &Request) -> Handled<Generation> {
        let (body, in_path) = (request.body(), request.path().split('/').nth(1).unwrap_or_default());
        let id = form_urlencoded::parse(in_path.as_bytes()).next().unwrap_or_default().0;
        let error = |status: u16, code: &str| Box::new(Reply::error(request.protocol, status, code));
        let answer = self.answers.get(&*id).ok_or_else(|| error(404, "ResourceNotFoundException"))?;
        let is_invoke = request.operation() == "InvokeModel";
        let input = if is_invoke {
            tokens_in(body)
        } else {
            tokens_in(&body["messages"]) + tokens_in(&body["system"])
        };
        validate(
            is_invoke || !list(&body["messages"]).is_empty(),
            "a conversation must start with a user message",
        )?;
        validate(input <= CONTEXT_TOKENS, "input is too long for the requested model")?;

        let max_tokens = body["inferenceConfig"]["maxTokens"].as_u64().or(body["max_tokens"].as_u64());
        let max_tokens =
            max_tokens.unwrap_or(if id.contains("embed") { 0 } else { DEFAULT_MAX_TOKENS }) as usize;
        let weight = f64::from(self.output_weights.get(&*id).copied().unwrap_or(1));
        let words: Vec<String> = answer.split_inclusive(' ').take(max_tokens).map(str::to_owned).collect();
        let output = words.len();
        if let Some(quota) = self.quotas.get(&*id).cloned() {
            let reserved = (input + max_tokens) as f64;
            if !lock(&quota).has(reserved) {
                return Err(error(429, "ThrottlingException"));
            }
            lock(&quota).take(reserved);
            tokio::spawn(async move {
                tokio::time::sleep(TIME_PER_TOKEN * output as u32).await;
                lock(&quota).take(output as f64 * weight - max_tokens as f64);
            });
        }
        let tool = body.pointer("/toolConfig/tools/0/toolSpec/name");
        let stop_reason = match tool {
            Some(_) => "tool_use",
            None if words.concat() == *answer => "end_turn",
            None => "max_tokens",
        };
        let usage = json!({ "inputTokens": input, "outputTokens": output, "totalTokens": input + output });
        Ok(Generation {
            answer: answer.clone(),
            words,
            tool_use: tool.map(|name| json!({ "toolUseId": "1", "name": name })),
            stop_reason,
            usage,
        })
    }
}

impl Simulator for State {
    fn handle(&mut self, request: &Request, _: bool) -> Handled {
        let reply = match request.operation() {
            "Converse" => whole(self.generate(request)?),
            "ConverseStream" => events::streamed(self.generate(request)?, request.fault()),
            "InvokeModel" => invoked(self.generate(request)?),
            other => return Err(unsupported(request.protocol, other)),
        };
        Ok(Reply { applied: vec![0], ..reply })
    }
}

fn tokens_in(value: &Value) -> usize {
    let words = |text: &str| text.split_whitespace().count();
    let in_field = |(name, field): (&String, &Value)| match name.as_str() {
        "role" | "name" | "format" | "signature" | "toolUseId" | "type" => 0,
        "bytes" => base64::decode(text(field))
            .ok()
            .and_then(|bytes| Some(words(str::from_utf8(&bytes).ok()?)))
            .unwrap_or(ATTACHMENT_TOKENS),
        "image" | "video" | "audio" => ATTACHMENT_TOKENS,
        _ => tokens_in(field),
    };
    words(text(value))
        + list(value).iter().map(tokens_in).sum::<usize>()
        + fields(value).map(in_field).sum::<usize>()
}

fn invoked(Generation { answer, words, usage, .. }: Generation) -> Reply {
    let header = |kind: &str| {
        (format!("x-amzn-bedrock-{kind}-token-count"), usage[format!("{kind}Tokens")].to_string())
    };
    Reply {
        headers: ["input", "output"].map(header).into(),
        delay: TIME_PER_TOKEN * words.len() as u32,
        ..Reply::new(200, answer)
    }
}

fn whole(Generation { words, tool_use, stop_reason, usage, .. }: Generation) -> Reply {
    let mut content = vec![json!({ "text": words.concat() })];
    if let Some(mut tool_use) = tool_use {
        tool_use["input"] = json!({});
        content.push(json!({ "toolUse": tool_use }));
    }
    let output = json!({ "message": { "role": "assistant", "content": content } });
    let reply = Reply::ok(json!({ "output": output, "stopReason": stop_reason, "usage": usage }));
    Reply { delay: TIME_PER_TOKEN * words.len() as u32, ..reply }
}
