//! How far one worker has got. The file is a JSON object with a `version`.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use relent_dynamodb::Cursor;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

pub struct Checkpoint {
    path: PathBuf,
    saved: Saved,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// Another job's checkpoint would skip rows that this one never copied.
    job: String,
    cursor: Option<String>,
    is_done: bool,
}

impl Checkpoint {
    pub fn open(path: PathBuf, job: String) -> Result<Self> {
        let read = || match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Saved { version: VERSION, job, cursor: None, is_done: false })
            }
            text => {
                let saved: Saved = serde_json::from_str(&text?).context("it is not a checkpoint")?;
                ensure!(
                    saved.version == VERSION,
                    "it has format version {}, which is unknown here",
                    saved.version
                );
                ensure!(saved.job == job, "it is for {}, and not for {job}", saved.job);
                Ok(saved)
            }
        };
        Ok(Self { saved: read().with_context(|| format!("cannot resume from {}", path.display()))?, path })
    }

    pub fn is_done(&self) -> bool {
        self.saved.is_done
    }

    pub fn cursor(&self) -> Result<Option<Cursor>> {
        let cursor = self.saved.cursor.as_deref().map(str::parse).transpose();
        cursor.with_context(|| format!("cannot resume from {}", self.path.display()))
    }

    pub fn save(&mut self, cursor: &Cursor) -> Result<()> {
        self.saved.cursor = Some(cursor.to_string());
        self.write()
    }

    pub fn save_done(&mut self) -> Result<()> {
        self.saved.is_done = true;
        self.write()
    }

    /// By renaming, so that a kill cannot leave half a file.
    fn write(&self) -> Result<()> {
        let draft = self.path.with_added_extension("new");
        let written = std::fs::write(&draft, serde_json::to_string(&self.saved)?)
            .and_then(|()| std::fs::rename(draft, &self.path));
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
