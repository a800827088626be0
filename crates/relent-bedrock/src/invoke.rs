//! InvokeModel, whose body is in each model's own format. Embeddings go this way.

use std::sync::{Arc, OnceLock};

use aws_sdk_bedrockruntime::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_bedrockruntime::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_bedrockruntime::error::BoxError;
use aws_sdk_bedrockruntime::operation::invoke_model::InvokeModelOutput;
use aws_sdk_bedrockruntime::operation::invoke_model::builders::InvokeModelFluentBuilder;
use aws_sdk_bedrockruntime::types::TokenUsage;
use relent::internal::Call;
use relent_sdk::internal::interceptor;
use serde_json::Value;

use crate::error::Failure;
use crate::{Account, CallError, Caller, Model, Prompt};

/// Where the models' formats keep their limit on output.
const MAX_TOKENS: [&str; 7] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_gen_len",
    "/max_tokens_to_sample",
    "/inferenceConfig/maxTokens",
    "/inferenceConfig/max_new_tokens",
    "/textGenerationConfig/maxTokenCount",
];

impl Caller {
    /// Calls InvokeModel, as for embeddings. `fill_in` is given each model's request, with its id set, and adds the body.
    ///
    /// The input is estimated from the text in a JSON body, and settled on the counts in the reply's headers. No output is
    /// reserved for a model with `embed` in its id. Fall back only to the same embedding model, as in another region:
    /// the vectors of different models cannot be compared.
    ///
    /// # Errors
    ///
    /// If no model answered.
    pub async fn invoke_model(
        &self,
        fill_in: impl Fn(InvokeModelFluentBuilder) -> InvokeModelFluentBuilder,
    ) -> Result<(InvokeModelOutput, Account), CallError> {
        let prepare = |model: &Model| {
            let request = fill_in(model.client.invoke_model().model_id(&*model.id));
            let body = request.get_body().as_ref().map_or(&[][..], AsRef::as_ref);
            let json: Value = serde_json::from_slice(body).unwrap_or_default();
            let max_tokens =
                MAX_TOKENS.iter().find_map(|place| json.pointer(place)?.as_i64()?.try_into().ok());
            let max_tokens = max_tokens.or(model.id.contains("embed").then_some(0));
            (
                model.tokens_to_reserve(Prompt { messages: &[], system: &[], tools: None, body, max_tokens }),
                request,
            )
        };
        let attempt = |request: InvokeModelFluentBuilder, call: Call| async move {
            let usage = UsageReader::default();
            let request = request.customize().interceptor(interceptor(call)).interceptor(usage.clone());
            let output = request.send().await.map_err(Failure::of_request)?;
            Ok((output, usage.0.get().cloned()))
        };
        self.run_chain("InvokeModel", prepare, attempt).await
    }
}

/// The SDK's output has no field for these headers.
#[derive(Debug, Clone, Default)]
struct UsageReader(Arc<OnceLock<TokenUsage>>);

impl Intercept for UsageReader {
    fn name(&self) -> &'static str {
        "relent token usage"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let count = |kind: &str| {
            context
                .response()
                .headers()
                .get(format!("x-amzn-bedrock-{kind}-token-count"))?
                .parse::<i32>()
                .ok()
        };
        let usage = TokenUsage::builder()
            .set_input_tokens(count("input"))
            .output_tokens(count("output").unwrap_or(0))
            .set_cache_write_input_tokens(count("cache-write-input"))
            .total_tokens(0);
        if let Ok(usage) = usage.build() {
            self.0.get_or_init(|| usage);
        }
        Ok(())
    }
}
