//! The same text costs about the same in every kind of block.

use aws_sdk_bedrockruntime::types::*;
use aws_smithy_types::Document;
use relent_bedrock::Caller;
use relent_testkit::Faults;

use super::simulated;
use crate::support::*;

/// The estimate, and the simulator's count.
async fn tokens(blocks: Vec<ContentBlock>) -> (u32, i32) {
    let estimates = Seen::new();
    let seen = estimates.clone();
    let model = simulated(Faults::none()).1.estimator(move |prompt| {
        seen.push(prompt.rough_tokens());
        0
    });
    let quota = relent_bedrock::Quota::builder().tokens_per_minute(1_000_000).build().unwrap();
    let message = Message::builder().role(ConversationRole::User).set_content(Some(blocks)).build().unwrap();
    let (reply, _) =
        Caller::new(model.quota(quota)).converse(|request| request.messages(message.clone())).await.unwrap();
    (estimates.all()[0], reply.usage.unwrap().input_tokens)
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_block_is_estimated_near_its_text() {
    let text = "abc ".repeat(105_000);
    let document = |source| {
        let block = DocumentBlock::builder().name("notes").format(DocumentFormat::Txt).source(source);
        vec![ContentBlock::Document(block.build().unwrap())]
    };
    let guarded = GuardrailConverseTextBlock::builder().text(&text).build().unwrap();
    let thought =
        ReasoningTextBlock::builder().text("abc ".repeat(60)).signature("s".repeat(300)).build().unwrap();
    let rows = Document::Array(vec![Document::String("abc ".repeat(20)); 500]);
    let result = ToolResultBlock::builder().tool_use_id("1").content(ToolResultContentBlock::Json(rows));
    for (blocks, expected) in [
        (document(DocumentSource::Text(text.clone())), 105_000),
        (document(DocumentSource::Bytes(text.clone().into_bytes().into())), 105_000),
        (vec![ContentBlock::GuardContent(GuardrailConverseContentBlock::Text(guarded))], 105_000),
        (vec![ContentBlock::ReasoningContent(ReasoningContentBlock::ReasoningText(thought)); 50], 3_000),
        (vec![ContentBlock::ToolResult(result.build().unwrap())], 10_000),
    ] {
        let (estimate, counted) = tokens(blocks).await;
        assert_eq!(counted, expected);
        assert!(
            (0.95..1.1).contains(&(f64::from(estimate) / f64::from(expected))),
            "{estimate} for {expected}"
        );
    }
}
