//! The file of failed lines. It has them unchanged and in input order, so it can be mended and loaded again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use crate::input::Line;

/// Only so many failures are printed.
const MAX_PRINTED: usize = 100;

pub struct FailedLines(Mutex<State>);

struct State {
    input: PathBuf,
    /// By index, until every line before them has settled.
    pending: BTreeMap<usize, String>,
    count: usize,
    /// Made at the first failure.
    file: Option<(PathBuf, BufWriter<File>)>,
    error: Option<io::Error>,
}

impl FailedLines {
    pub fn beside(input: &Path) -> Self {
        Self(Mutex::new(State {
            input: input.to_owned(),
            pending: BTreeMap::new(),
            count: 0,
            file: None,
            error: None,
        }))
    }

    pub fn add(&self, line: &Line, why: &str) {
        let mut state = self.state();
        if state.count < MAX_PRINTED {
            eprintln!("line {}: {why}", line.number);
        }
        state.count += usize::from(state.pending.insert(line.index, line.text.clone()).is_none());
    }

    pub fn save_before(&self, index: usize) {
        let mut state = self.state();
        while let Some(first) = state.pending.first_entry().filter(|first| *first.key() < index) {
            let text = first.remove();
            if let Err(error) = state.write(&text) {
                state.error.get_or_insert(error);
            }
        }
    }

    /// Saves the rest, with the lines that a stopped run never read. It always gives an error, which says where they are.
    pub fn finish(&self, unread: impl Iterator<Item = Result<Line>>) -> Result<()> {
        self.save_before(usize::MAX);
        for line in unread {
            self.add(&line?, "never sent");
            self.save_before(usize::MAX);
        }
        let State { input, count, file, error, .. } = &mut *self.state();
        let cannot_write =
            || format!("{count} of the lines failed, and cannot be saved beside {}", input.display());
        error.take().map_or(Ok(()), Err).with_context(cannot_write)?;
        let Some((path, file)) = file else { bail!("the load did not finish") };
        file.flush().with_context(cannot_write)?;
        bail!("{count} of the lines failed; they are in {}, to be loaded again", path.display())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn write(&mut self, text: &str) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| create_beside(&self.input), Ok)?;
        writeln!(self.file.insert(file).1, "{text}")
    }
}

/// A new file, so that an earlier run's failures are never overwritten.
fn create_beside(input: &Path) -> io::Result<(PathBuf, BufWriter<File>)> {
    let mut number = 0;
    loop {
        number += 1;
        let path = input.with_extension(format!("failed-{number}.jsonl"));
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok((path, BufWriter::new(created?))),
        }
    }
}
