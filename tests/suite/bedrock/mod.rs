mod calls;
mod estimates;
mod invoke;
mod quota;
mod streams;

use aws_sdk_bedrockruntime::Client;
use aws_sdk_bedrockruntime::types::{ContentBlock, ConversationRole, InferenceConfiguration, Message};
use relent_bedrock::{Account, CallError, Caller, Model};
use relent_testkit::{Bedrock, Faults};

const MODEL: &str = "vendor.model-v1:0";

/// A model that answers with three tokens.
fn simulated(faults: Faults) -> (Bedrock, Model) {
    let service = Bedrock::new();
    service.create_model(MODEL, "one two three");
    service.wire().inject("*", faults);
    let model = Model::new(&Client::new(&service.wire().sdk_config()), MODEL);
    (service, model)
}

/// As many tokens by the default estimate as by the simulator's count.
fn message(tokens: usize) -> Message {
    Message::builder()
        .role(ConversationRole::User)
        .content(ContentBlock::Text("abc ".repeat(tokens)))
        .build()
        .unwrap()
}

fn max_tokens(tokens: i32) -> InferenceConfiguration {
    InferenceConfiguration::builder().max_tokens(tokens).build()
}

/// Reserves `input + 50` tokens, on a task of its own.
fn ask(caller: &Caller, input: usize) -> impl Future<Output = Result<Account, CallError>> + use<> {
    let caller = caller.clone();
    let call = async move {
        caller.converse(|request| request.messages(message(input)).inference_config(max_tokens(50))).await
    };
    let task = tokio::spawn(call);
    async { task.await.unwrap().map(|(_, account)| account) }
}
