//! Processor time and memory. The server, in this process or another, accepts everything and does no work.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{AttributeValue, WriteRequest};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use backon::{ExponentialBuilder, Retryable};
use clap::ValueEnum;
use futures_util::{StreamExt, TryStreamExt, stream};
use relent_bench::simulate;
use relent_dynamodb::Writer;
use relent_testkit::Wire;

const BULK: usize = 50_000;
const ROUNDS: usize = 5;
const ACCEPTED: &str = r#"{"UnprocessedItems":{}}"#;

#[derive(Clone, Copy, ValueEnum)]
pub enum Way {
    /// Makes and drops the items, and sends nothing
    Nothing,
    Bare,
    /// Bare calls that keep a copy of each item until its reply, as any retry must
    Copying,
    Backon,
    Relent,
}

/// A process that answers on a loopback address until this is dropped.
pub struct Server {
    process: Child,
    address: String,
}

impl Server {
    pub fn start() -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut process = command.arg("serve").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(process.stdout.take().context("the server has no output")?);
        Ok(Self { address: output.lines().next().context("the server gave no address")??, process })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}

pub fn print() -> Result<()> {
    let server = Server::start()?;
    println!(
        "| Transport, item | Bare SDK | Keeping a copy | backon loop | relent | relent ÷ bare | relent − copy |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (name, server) in [("Instant", None), ("Socket", Some(&server))] {
        for bytes in [100, 1_000] {
            let mut best = [f64::MAX; 4];
            for _ in 0..ROUNDS {
                for (best, way) in best.iter_mut().zip([Way::Bare, Way::Copying, Way::Backon, Way::Relent]) {
                    *best = best.min(micros_per_entry(way, BULK, bytes, server)?);
                }
            }
            let (times, [bare, copying, _, ours]) =
                (best.map(|time| format!("{time:.1} µs")).join(" | "), best);
            println!("| {name}, {bytes} bytes | {times} | {:.2} | {:.1} µs |", ours / bare, ours - copying);
        }
    }
    println!("\n| Streamed 1 KB items | Keys | Peak MB | µs each |\n|---|---|---|---|");
    for (entries, keys) in [(1_000_000, 1_000_000), (10_000_000, 10_000_000), (100_000, 1), (1_000_000, 1)] {
        // A process of its own, so that the peak is this run's.
        let arguments = ["stream".to_owned(), entries.to_string(), keys.to_string()];
        ensure!(Command::new(std::env::current_exe()?).args(arguments).status()?.success(), "a run failed");
    }
    Ok(())
}

pub fn print_stream(entries: usize, keys: usize) -> Result<()> {
    let began = Instant::now();
    let mut items = stream::iter((0..entries).map(|index| item(index % keys, 1_000)));
    simulate(async { writer(&client()).write_stream(&mut items).await })?;
    let micros = began.elapsed().as_secs_f64() * 1e6 / entries as f64;
    let status =
        std::fs::read_to_string("/proc/self/status").context("peak memory is read from Linux's /proc")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    let kib: f64 = peak.context("no peak in /proc/self/status")?.parse()?;
    println!("| {entries} | {keys} | {:.0} | {micros:.1} |", kib * 1024.0 / 1e6);
    Ok(())
}

/// This thread's processor time, which leaves out waiting for the server.
pub fn micros_per_entry(way: Way, entries: usize, bytes: usize, server: Option<&Server>) -> Result<f64> {
    let items: Vec<WriteRequest> = (0..entries).map(|index| item(index, bytes)).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let client = server.map_or_else(client, socket_client);
        let began = thread_nanos()?;
        match way {
            Way::Nothing => drop(items),
            Way::Bare => in_batches(items, |batch| send(&client, batch)).await?,
            Way::Copying => in_batches(items, async |batch| send(&client, batch.clone()).await).await?,
            Way::Backon => {
                in_batches(items, async |batch| {
                    (|| send(&client, batch.clone())).retry(ExponentialBuilder::new()).await
                })
                .await?
            }
            Way::Relent => drop(writer(&client).write_all(items).await?),
        }
        Ok((thread_nanos()? - began) / 1e3 / entries as f64)
    })
}

fn thread_nanos() -> Result<f64> {
    // The kernel brings the figure up to date when the thread gives way.
    std::thread::yield_now();
    let stats =
        std::fs::read_to_string("/proc/thread-self/schedstat").context("time is read from Linux's /proc")?;
    Ok(stats.split(' ').next().unwrap_or_default().parse()?)
}

async fn in_batches<F: Future<Output = Result<()>>>(
    items: Vec<WriteRequest>,
    send: impl Fn(Vec<WriteRequest>) -> F,
) -> Result<()> {
    stream::iter(items).chunks(25).map(Ok).try_for_each_concurrent(16, send).await
}

async fn send(client: &Client, batch: Vec<WriteRequest>) -> Result<()> {
    client.batch_write_item().request_items("table", batch).send().await?;
    Ok(())
}

/// Prints its loopback address, and answers until its input is closed.
pub fn serve() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| drop(std::thread::spawn(|| answer(socket))))
    });
    Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
}

fn answer(socket: TcpStream) -> Result<()> {
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{ACCEPTED}", ACCEPTED.len());
    let (mut reader, mut line, mut length) = (BufReader::with_capacity(1 << 16, &socket), String::new(), 0);
    while reader.read_line(&mut line)? > 0 {
        if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse()?;
        } else if line == "\r\n" {
            std::io::copy(&mut reader.by_ref().take(length), &mut std::io::sink())?;
            (&socket).write_all(reply.as_bytes())?;
        }
        line.clear();
    }
    Ok(())
}

fn socket_client(Server { address, .. }: &Server) -> Client {
    let transport = aws_smithy_http_client::Builder::new().build_http();
    Client::new(
        &Wire::scripted().sdk_config().into_builder().http_client(transport).endpoint_url(address).build(),
    )
}

fn writer(client: &Client) -> Writer {
    Writer::new(client, "table").key("pk", None)
}

fn item(key: usize, bytes: usize) -> WriteRequest {
    relent_dynamodb::put([
        ("pk", AttributeValue::S(key.to_string())),
        ("v", AttributeValue::S("x".repeat(bytes))),
    ])
}

fn client() -> Client {
    let transport = http_client_fn(|_, _| SharedHttpConnector::new(AcceptsAll));
    Client::new(&Wire::scripted().sdk_config().into_builder().http_client(transport).build())
}

#[derive(Debug)]
struct AcceptsAll;

impl HttpConnector for AcceptsAll {
    fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
        let status = 200.try_into().expect("200 is a status");
        HttpConnectorFuture::ready(Ok(HttpResponse::new(status, ACCEPTED.into())))
    }
}
