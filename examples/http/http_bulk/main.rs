//! Puts an HTTP bulk API that is not AWS's on the engine. The server beside this file plays a busy search service.

mod server;

use relent::Class;
use relent::batch::{BatchError, BatchResult, Limits, Writer, from_fn};
use serde_json::{Value, json};

/// One request. The reply has a status for each document, in order.
async fn index(request: reqwest::RequestBuilder, documents: Vec<Value>) -> BatchResult<()> {
    let failed = |error: reqwest::Error| {
        let class = if error.is_connect() { Class::Transient } else { Class::MayHaveApplied };
        BatchError::new(class).with_source(error)
    };
    let reply = request.json(&documents).send().await.map_err(failed)?;
    if !reply.status().is_success() {
        let verdict = relent::http::classify(reply.status(), reply.headers());
        return Err(BatchError::new(verdict).with_code(reply.status().as_str()));
    }
    let result = |status: u16| match status {
        200..300 => Ok(()),
        400 => Err(BatchError::invalid("the document is malformed")),
        429 => Err(BatchError::new(Class::Throttled)),
        _ => Err(BatchError::new(Class::MayHaveApplied).with_code(status.to_string())),
    };
    Ok(reply.json::<Vec<u16>>().await.map_err(failed)?.into_iter().map(result).collect())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (client, url) = (reqwest::Client::builder().no_proxy().build()?, server::start()?);
    // Documents have ids, so indexing one twice does no harm.
    let limits = Limits::new("Bulk", 100).idempotent(true).target("articles");
    let writer = Writer::new(from_fn(limits, move |documents, _| index(client.post(&url), documents)));

    let documents = (0..3_000).map(|id| if id == 7 { json!("no object") } else { json!({ "id": id }) });
    match writer.write_all(documents).await {
        Ok(report) => println!("{report}"),
        Err(incomplete) => println!("{}\n{incomplete}", incomplete.report()),
    }
    Ok(())
}
