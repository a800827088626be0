//! InvokeModel, as embeddings use it.

use aws_sdk_bedrockruntime::Client;
use futures_util::future::try_join_all;
use relent_bedrock::{Caller, Model, Quota};
use relent_testkit::{Bedrock, Fault, Faults};
use serde_json::json;

use crate::support::*;

const EMBED: &str = "vendor.embed-v2:0";
const VECTOR: &str = r#"{"embedding":[0.5]}"#;

fn region(faults: Faults) -> (Bedrock, Model) {
    let service = Bedrock::new();
    service.create_model(EMBED, VECTOR);
    service.wire().inject("*", faults);
    let model = Model::new(&Client::new(&service.wire().sdk_config()), EMBED);
    (service, model)
}

async fn embed(caller: &Caller) -> Result<u32, relent_bedrock::CallError> {
    let body = json!({ "inputText": "abc ".repeat(100) }).to_string().into_bytes();
    let (reply, account) = caller.invoke_model(|request| request.body(body.clone().into())).await?;
    assert_eq!(reply.body.as_ref(), VECTOR.as_bytes());
    Ok(account.attempts())
}

#[tokio::test(start_paused = true)]
async fn embeddings_stay_within_the_quota_and_use_it() {
    let (service, model) = region(Faults::none());
    service.set_token_quota(EMBED, 2_020);
    let caller = Caller::new(model.quota(Quota::builder().tokens_per_minute(2_000).build().unwrap()));
    assert_eq!(try_join_all((0..100).map(|_| embed(&caller))).await.unwrap(), [1; 100]);
    assert!(service.wire().requests("InvokeModel")[99].sent_at() < secs(260));
}

#[tokio::test(start_paused = true)]
async fn retries_and_fallbacks_share_one_limit() {
    let ((first, model), (second, fallback)) =
        (region(Faults::always(Fault::Throttle)), region(Faults::none()));
    let caller = Caller::new(model).fallback(fallback).policy(attempts(4));
    let sent = || first.wire().requests("*").len() + second.wire().requests("*").len();
    let made = embed(&caller).await.unwrap() as usize;
    assert_eq!((made, second.wire().requests("*").len()), (sent(), 1));
    second.wire().inject("*", Faults::always(Fault::ServerError));
    embed(&caller).await.unwrap_err();
    assert_eq!(sent(), made + 4);
}
