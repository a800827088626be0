//! Streams an answer, and recovers when the stream breaks half-way.

use std::io::Write;

use anyhow::Result;
use aws_sdk_bedrockruntime::Client;
use aws_sdk_bedrockruntime::types::{
    ContentBlock, ContentBlockDelta, ConversationRole, ConverseStreamOutput, InferenceConfiguration, Message,
};
use clap::Parser;
use futures_util::TryStreamExt;
use relent_bedrock::{Caller, Event, Model, Quota, Recovery};
use relent_examples::Target;
use relent_testkit::{Bedrock, Fault, Faults};

/// Asks a model one question. Without --endpoint the model is simulated, and its first stream breaks.
#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "simulated-model")]
    model: String,
    #[command(flatten)]
    target: Target,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Arguments { model, target } = Arguments::parse();
    let simulator = Bedrock::new();
    simulator.create_model(&model, "Jitter keeps callers that failed together from coming back together.");
    let broken = Fault::BreakStream { after_events: 5, exception: Some("throttlingException".to_owned()) };
    simulator.wire().inject("ConverseStream", Faults::script([broken]));
    let client = Client::new(&target.config(simulator.wire()).await?);

    let quota = Quota::builder().tokens_per_minute(100_000).build()?;
    let caller = Caller::new(Model::new(&client, model).quota(quota)).recovery(Recovery::Restart);
    let question = ContentBlock::Text("What is jitter for?".to_owned());
    let message = Message::builder().role(ConversationRole::User).content(question).build()?;
    let limit = InferenceConfiguration::builder().max_tokens(200).build();

    let mut events =
        caller.converse_stream(|request| request.messages(message.clone()).inference_config(limit.clone()));
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Output(ConverseStreamOutput::ContentBlockDelta(event)) => {
                if let Some(ContentBlockDelta::Text(text)) = event.delta {
                    print!("{text}");
                    std::io::stdout().flush()?;
                }
            }
            Event::Restart => println!("[the stream broke; discard this line]"),
            Event::Done(account) => println!("\nanswered by {account}"),
            _ => {}
        }
    }
    Ok(())
}
