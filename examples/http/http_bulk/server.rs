//! A bulk API on loopback that takes 1,000 documents a second.

use std::time::Instant;

use serde_json::{Value, json};
use tiny_http::{Response, Server};

const PER_SECOND: f64 = 1_000.0;

/// Returns its URL.
pub fn start() -> anyhow::Result<String> {
    let server = Server::http("127.0.0.1:0").map_err(anyhow::Error::from_boxed)?;
    let url = format!("http://{}/bulk", server.server_addr());
    std::thread::spawn(move || {
        let (mut room, mut refilled) = (PER_SECOND, Instant::now());
        for mut request in server.incoming_requests() {
            let idle = std::mem::replace(&mut refilled, Instant::now()).elapsed();
            room = (room + idle.as_secs_f64() * PER_SECOND).min(PER_SECOND);
            let status = |document: &Value| match document.is_object() {
                false => 400,
                true if room < 1.0 => 429,
                true => {
                    room -= 1.0;
                    201
                }
            };
            let documents: Vec<Value> = serde_json::from_reader(request.as_reader()).unwrap_or_default();
            let statuses: Vec<u16> = documents.iter().map(status).collect();
            // A client that has gone needs no reply.
            let _ = request.respond(Response::from_string(json!(statuses).to_string()));
        }
    });
    Ok(url)
}
