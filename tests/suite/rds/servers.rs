//! A database server of a test's own, and proxies that cut connections or go silent.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};

use crate::support::*;

pub struct Server {
    kind: &'static str,
    pub port: u16,
    folder: PathBuf,
    process: Option<Child>,
}

impl Server {
    pub async fn start(kind: &'static str) -> Self {
        // Below the range from which the system picks ports, so that none is taken during a restart.
        static NEXT_PORT: AtomicU16 = AtomicU16::new(6_000);
        let port = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
        let mut server =
            Self { kind, port, folder: servers_home().join("run").join(unique(kind)), process: None };
        server.restart().await;
        server
    }

    /// Stops it if it runs, starts it, and waits until it listens.
    pub async fn restart(&mut self) {
        if let Some(mut process) = self.process.take() {
            self.signal_stop(&process);
            process.wait().await.unwrap();
        }
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../localstack/servers"));
        command
            .args(["serve", self.kind, &self.port.to_string()])
            .arg(&self.folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let process = self.process.insert(command.spawn().unwrap());
        while TcpStream::connect(("127.0.0.1", self.port)).await.is_err() {
            assert!(process.try_wait().unwrap().is_none(), "{} did not start", self.kind);
            tokio::time::sleep(ms(50)).await;
        }
    }

    fn signal_stop(&self, process: &Child) {
        let signal = if self.kind == "postgres" { "INT" } else { "TERM" };
        let kill = format!("kill -{signal} {}", process.id().unwrap());
        std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process
            .iter()
            .filter(|process| process.id().is_some())
            .for_each(|process| self.signal_stop(process));
    }
}

/// Returns its port. While `cuts` is above zero, it passes a COMMIT on and withholds the answer.
pub async fn proxy(to_port: u16, cuts: Arc<AtomicUsize>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, to_port, cuts.clone()));
        }
    });
    port
}

async fn relay(mut client: TcpStream, to_port: u16, cuts: Arc<AtomicUsize>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", to_port)).await?;
    let (mut up, mut down) = ([0; 8_192], [0; 8_192]);
    loop {
        tokio::select! {
            count = client.read(&mut up) => {
                let bytes = &up[..count?];
                server.write_all(bytes).await?;
                let cut = || cuts.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_ok();
                if bytes.is_empty() || bytes.windows(6).any(|word| word == b"COMMIT") && cut() {
                    server.shutdown().await?;
                    return server.read(&mut down).await.map(drop);
                }
            }
            count = server.read(&mut down) => match count? {
                0 => return Ok(()),
                count => client.write_all(&down[..count]).await?,
            },
        }
    }
}

/// Returns its port. Each change of `silence` makes the open connections silent for good, and the server's end of them is
/// closed. While it is true, new connections are silent too.
pub async fn silencing_proxy(to_port: u16, silence: tokio::sync::watch::Receiver<bool>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut silence = silence.clone();
            tokio::spawn(async move {
                if !*silence.borrow_and_update() {
                    let mut server = TcpStream::connect(("127.0.0.1", to_port)).await.unwrap();
                    tokio::select! {
                        biased;
                        _ = silence.changed() => {}
                        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
                    }
                }
                let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
            });
        }
    });
    port
}
