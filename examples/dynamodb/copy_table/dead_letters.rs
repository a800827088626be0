//! The rows that could not be written. Each line is a JSON object with a `version`, a `why`, and the `item` in DynamoDB JSON.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::types::TransactWriteItem;
use relent_dynamodb::{ActionWriter, Failure, Item};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Letter {
    version: u32,
    why: String,
    item: serde_dynamo::Item,
}

/// The file exists only once it has a letter.
pub struct DeadLetters(PathBuf);

impl DeadLetters {
    pub fn append_to(path: PathBuf) -> Self {
        Self(path)
    }

    /// An empty draft, for what fails again when `path` is replayed.
    pub fn in_place_of(path: &Path) -> Result<Self> {
        let draft = path.with_added_extension("new");
        if draft.exists() {
            fs::remove_file(&draft)?;
        }
        Ok(Self(draft))
    }

    pub fn replace(&self, path: &Path) -> Result<()> {
        Ok(if self.0.exists() { fs::rename(&self.0, path) } else { fs::remove_file(path) }?)
    }

    pub fn sink_of(self: Arc<Self>, writer: ActionWriter) -> ActionWriter {
        writer.dead_letter(move |failure| {
            let letters = self.clone();
            async move { tokio::task::spawn_blocking(move || letters.append(failure)).await? }
        })
    }

    pub fn require_none(&self) -> Result<()> {
        ensure!(
            !self.0.exists(),
            "some rows failed; they are in {}, and --replay writes them again",
            self.0.display()
        );
        Ok(())
    }

    /// The checkpoint passes the row once this returns, so it must be on the disk by then.
    fn append(&self, failure: Failure<TransactWriteItem>) -> Result<()> {
        let why = failure.message().map_or(failure.to_string(), |message| format!("{failure}: {message}"));
        let item = failure.into_item().put.context("every action is a put")?.item.into();
        // The newline comes first, so that it ends a line that a kill cut short.
        let line = format!("\n{}", serde_json::to_string(&Letter { version: VERSION, why, item })?);
        let written = File::options().create(true).append(true).open(&self.0).and_then(|mut file| {
            file.write_all(line.as_bytes())?;
            file.sync_data()
        });
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }
}

pub fn read(path: &Path) -> Result<impl Iterator<Item = Result<Item>> + use<>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let rows = BufReader::new(file).split(b'\n').zip(1..).filter_map(|(line, number): (_, usize)| {
        let row = line.map_err(Into::into).and_then(|line| parse(&line));
        row.with_context(|| format!("line {number} is not a dead letter")).transpose()
    });
    Ok(rows)
}

/// `None` for a line that is blank, or that a kill cut short. The checkpoint had not passed that row, so it was copied again.
fn parse(line: &[u8]) -> Result<Option<Item>> {
    let letter: Letter = match serde_json::from_slice(line) {
        Err(error) if error.is_eof() => return Ok(None),
        letter => letter?,
    };
    ensure!(letter.version == VERSION, "it has format version {}, which is unknown here", letter.version);
    Ok(Some(letter.item.into()))
}
