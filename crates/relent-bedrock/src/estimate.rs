//! How many tokens a prompt has, before the service has counted them.

use std::fmt;

use aws_sdk_bedrockruntime::types::{
    ContentBlock, DocumentBlock, DocumentFormat, DocumentSource, GuardrailConverseContentBlock, Message,
    ReasoningContentBlock, SearchResultBlock, SystemContentBlock, Tool, ToolConfiguration,
    ToolResultContentBlock,
};
use aws_smithy_types::Document;
use serde_json::Value;

const BYTES_PER_TOKEN: usize = 4;
/// About what a large image costs.
const ATTACHMENT_BYTES: usize = 1_600 * BYTES_PER_TOKEN;

/// The input of a call, for an [estimator](crate::Model::estimator).
#[derive(Clone, Copy)]
pub struct Prompt<'a> {
    pub(crate) messages: &'a [Message],
    pub(crate) system: &'a [SystemContentBlock],
    pub(crate) tools: Option<&'a ToolConfiguration>,
    pub(crate) body: &'a [u8],
    pub(crate) max_tokens: Option<i32>,
}

/// The [`Prompt`] of a Converse or ConverseStream request, which have no type in common.
macro_rules! prompt_of {
    ($request:expr) => {
        $crate::Prompt {
            messages: $request.get_messages().as_deref().unwrap_or_default(),
            system: $request.get_system().as_deref().unwrap_or_default(),
            tools: $request.get_tool_config().as_ref(),
            body: &[],
            max_tokens: $request.get_inference_config().as_ref().and_then(|config| config.max_tokens),
        }
    };
}
pub(crate) use prompt_of;

impl<'a> Prompt<'a> {
    /// The conversation.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// The system prompt.
    pub fn system(&self) -> &'a [SystemContentBlock] {
        self.system
    }

    /// The tools on offer.
    pub fn tools(&self) -> Option<&'a ToolConfiguration> {
        self.tools
    }

    /// The body of an InvokeModel call, which has none of the other parts. Empty for Converse.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The default estimate: a token for every 4 bytes of text, in whatever kind of block. An image, a PDF or another
    /// binary attachment counts as 1,600, which is far too few for a long document.
    pub fn rough_tokens(&self) -> u32 {
        let messages: usize = self.messages.iter().flat_map(Message::content).map(block_bytes).sum();
        let system: usize = self.system.iter().map(system_bytes).sum();
        let tools: usize = self.tools.into_iter().flat_map(ToolConfiguration::tools).map(tool_bytes).sum();
        let body = serde_json::from_slice(self.body).map_or(self.body.len(), |json| body_bytes(&json));
        let bytes = messages + system + tools + body;
        u32::try_from(bytes.div_ceil(BYTES_PER_TOKEN)).unwrap_or(u32::MAX)
    }
}

impl fmt::Debug for Prompt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Prompt").field("messages", &self.messages.len()).finish_non_exhaustive()
    }
}

fn block_bytes(block: &ContentBlock) -> usize {
    match block {
        ContentBlock::Text(text) => text.len(),
        ContentBlock::Document(document) => document_bytes(document),
        ContentBlock::GuardContent(guarded) => guarded_bytes(guarded),
        ContentBlock::SearchResult(result) => search_result_bytes(result),
        ContentBlock::ToolUse(call) => call.name.len() + json_bytes(&call.input),
        ContentBlock::ToolResult(result) => result.content.iter().map(tool_result_bytes).sum(),
        ContentBlock::ReasoningContent(ReasoningContentBlock::ReasoningText(reasoning)) => {
            reasoning.text.len()
        }
        ContentBlock::ReasoningContent(ReasoningContentBlock::RedactedContent(blob)) => blob.as_ref().len(),
        ContentBlock::CitationsContent(cited) => {
            cited.content().iter().filter_map(|it| it.as_text().ok()).map(String::len).sum()
        }
        ContentBlock::CachePoint(_) | ContentBlock::ToolAddition(_) | ContentBlock::ToolRemoval(_) => 0,
        _ => ATTACHMENT_BYTES,
    }
}

fn system_bytes(block: &SystemContentBlock) -> usize {
    match block {
        SystemContentBlock::Text(text) => text.len(),
        SystemContentBlock::GuardContent(guarded) => guarded_bytes(guarded),
        _ => 0,
    }
}

fn tool_result_bytes(block: &ToolResultContentBlock) -> usize {
    match block {
        ToolResultContentBlock::Text(text) => text.len(),
        ToolResultContentBlock::Json(json) => json_bytes(json),
        ToolResultContentBlock::Document(document) => document_bytes(document),
        ToolResultContentBlock::SearchResult(result) => search_result_bytes(result),
        _ => ATTACHMENT_BYTES,
    }
}

fn document_bytes(document: &DocumentBlock) -> usize {
    let is_text = matches!(
        document.format,
        DocumentFormat::Csv | DocumentFormat::Html | DocumentFormat::Md | DocumentFormat::Txt
    );
    let content = match &document.source {
        Some(DocumentSource::Text(text)) => text.len(),
        Some(DocumentSource::Content(parts)) => {
            parts.iter().filter_map(|part| part.as_text().ok()).map(String::len).sum()
        }
        Some(DocumentSource::Bytes(blob)) if is_text => blob.as_ref().len(),
        _ => ATTACHMENT_BYTES,
    };
    content + document.context().map_or(0, str::len)
}

fn guarded_bytes(block: &GuardrailConverseContentBlock) -> usize {
    block.as_text().map_or(ATTACHMENT_BYTES, |guarded| guarded.text.len())
}

fn search_result_bytes(result: &SearchResultBlock) -> usize {
    result.source.len()
        + result.title.len()
        + result.content.iter().map(|part| part.text.len()).sum::<usize>()
}

fn tool_bytes(tool: &Tool) -> usize {
    let Ok(tool) = tool.as_tool_spec() else { return 0 };
    let schema = tool.input_schema().and_then(|schema| schema.as_json().ok());
    tool.name.len() + tool.description().map_or(0, str::len) + schema.map_or(0, json_bytes)
}

/// About its length as compact JSON, which the SDK has no public way to write.
fn json_bytes(json: &Document) -> usize {
    let (mut bytes, mut open) = (0, vec![json]);
    while let Some(value) = open.pop() {
        bytes += match value {
            Document::String(text) => text.len() + 3,
            Document::Array(members) => {
                open.extend(members);
                2
            }
            Document::Object(fields) => {
                open.extend(fields.values());
                2 + fields.keys().map(|name| name.len() + 3).sum::<usize>()
            }
            _ => 5,
        };
    }
    bytes
}

/// The text in an InvokeModel body. A long string of nothing but base64 is an attachment.
fn body_bytes(json: &Value) -> usize {
    let is_base64 =
        |text: &str| text.bytes().skip(64).all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte));
    match json {
        Value::String(text) if text.len() > ATTACHMENT_BYTES && is_base64(text) => ATTACHMENT_BYTES,
        Value::String(text) => text.len(),
        Value::Array(members) => members.iter().map(body_bytes).sum(),
        Value::Object(fields) => fields.values().map(body_bytes).sum(),
        _ => 0,
    }
}
