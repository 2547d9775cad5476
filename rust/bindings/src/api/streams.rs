//! Table files as streams of blocks. Python carries the blocks to and from a file object, so that
//! object's code never runs inside a call, and may use the table or fork.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ndtable_tables::Table;
use ndtable_tables::stored::{self, Feature, Input, ReceivedFile};
use ndtable_tensors::{Buffer, error};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::files::PyLoaded;
use super::tables::{LockedTable, verify_if};
use crate::errors::Result;
use crate::results;
use crate::runtime::interpreter::guard_thread_exit;
use crate::runtime::locks::{Cost, LockSet, compute};

const BLOCK: usize = 2 << 20;
/// How long the reader may take over one block while others wait for the locks.
const PATIENCE: Duration = Duration::from_millis(50);

/// The rest of the file, if it had to be spilled.
type Outcome = ndtable_tensors::Result<Option<File>>;

/// The file of some tables as they are at one moment.
///
/// A thread of its own holds their locks, and runs a few blocks ahead of the reader. A write or a
/// fork that waits for those locks may be what the reader is waiting for. So if the reader then stalls,
/// the thread spills the rest to a temporary file, and lets go.
#[pyclass(name = "OutgoingFile", module = "ndtable._core")]
pub struct PyOutgoingFile {
    /// Until the thread has finished. The mutex only makes it `Sync`.
    source: Option<Mutex<Source>>,
    spilled: Option<File>,
    /// How much of that has been read. A forked child would share the file's own offset.
    offset: u64,
}

struct Source {
    blocks: Receiver<Buffer<u8>>,
    outcome: Receiver<Outcome>,
    thread: Thread,
}

impl PyOutgoingFile {
    pub fn start<T: Table + ?Sized + 'static>(
        features: Vec<Feature>,
        tables: Vec<Arc<LockedTable<T>>>,
        lookup_note: Option<String>,
    ) -> Result<Self> {
        let ((sender, blocks), (report, outcome)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let save = move || match LockSet::new(tables.iter().map(|table| &***table)) {
            Err(error) => _ = report.send(Err(error)),
            // Both channels are done with under the fork gate, so a child finds all of the file.
            Ok(locks) => locks.read_without_python(|tables| {
                let mut sink = Sink { sender, spill: None, is_awaited: &|| locks.is_awaited() };
                let saved =
                    stored::save_in_order(&features, tables, lookup_note.as_deref(), &mut sink);
                _ = report.send(saved.map(|()| sink.spill));
                drop((sink.sender, report));
            }),
        };
        let spawned = thread::Builder::new().name("ndtable-save".into()).spawn(save);
        let spawned = spawned.map_err(|cause| error!(ResourceExhausted, "No thread: {cause}"))?;
        let source = Source { blocks, outcome, thread: spawned.thread().clone() };
        Ok(Self { source: Some(source.into()), spilled: None, offset: 0 })
    }

    /// An empty block ends the file.
    fn receive(&mut self) -> ndtable_tensors::Result<Buffer<u8>> {
        if let Some(source) = &mut self.source {
            let source = source.get_mut().expect("it is never locked");
            if let Ok(block) = source.blocks.recv() {
                source.thread.unpark();
                return Ok(block);
            }
            self.spilled = source.outcome.recv().expect("the thread that saves has panicked")?;
            self.source = None;
        }
        let Some(file) = &self.spilled else { return Ok(Buffer::default()) };
        let mut block = Buffer::scratch(BLOCK)?;
        let len = read_at(file, &mut block, self.offset).map_err(spill_failed)?;
        self.offset += len as u64;
        block.truncate(len);
        Ok(block)
    }
}

#[pymethods]
impl PyOutgoingFile {
    /// The next block, which is empty at the end.
    fn next_block<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        guard_thread_exit(py);
        let block = py.detach(|| self.receive())?;
        Ok(results::bytes(py, &block)?)
    }

    /// Stops the thread, which then gives up its locks.
    fn close(&mut self) {
        if let Some(Ok(Source { blocks, thread, .. })) = self.source.take().map(Mutex::into_inner) {
            drop(blocks);
            thread.unpark();
        }
        self.spilled = None;
    }
}

struct Sink<'a> {
    sender: SyncSender<Buffer<u8>>,
    spill: Option<File>,
    is_awaited: &'a dyn Fn() -> bool,
}

impl Write for Sink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(file) = &mut self.spill {
            return file.write(bytes).map_err(spill_failed);
        }
        let mut block = Buffer::scratch(bytes.len()).map_err(|_| io::ErrorKind::OutOfMemory)?;
        block.copy_from_slice(bytes);
        let start = Instant::now();
        loop {
            match self.sender.try_send(block) {
                Ok(()) => return Ok(bytes.len()),
                Err(TrySendError::Disconnected(_)) => return Err(io::ErrorKind::BrokenPipe.into()),
                Err(TrySendError::Full(_))
                    if start.elapsed() >= PATIENCE && (self.is_awaited)() =>
                {
                    self.spill = Some(tempfile::tempfile().map_err(spill_failed)?);
                    return self.write(bytes);
                }
                Err(TrySendError::Full(unsent)) => block = unsent,
            }
            thread::park_timeout(PATIENCE);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read_at(file: &File, out: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, out, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, out, offset);
}

fn spill_failed(cause: io::Error) -> io::Error {
    let message = "A write or a fork came during the save, and the temporary file that was to hold \
                   the rest of it failed";
    let variable = if cfg!(windows) { "TMP" } else { "TMPDIR" };
    io::Error::new(cause.kind(), format!("{message}: {cause}; {variable} sets its folder"))
}

/// See [`ReceivedFile`].
#[pyclass(name = "IncomingFile", module = "ndtable._core")]
pub struct PyIncomingFile(Mutex<ReceivedFile>);

impl PyIncomingFile {
    fn file(&mut self) -> &mut ReceivedFile {
        self.0.get_mut().expect("the mutex only makes it Sync, and is never locked")
    }
}

#[pymethods]
impl PyIncomingFile {
    #[new]
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn wanted(&mut self) -> Result<usize> {
        Ok(self.file().wanted()?)
    }

    fn push(&mut self, py: Python, block: &[u8]) -> Result<()> {
        let file = self.file();
        Ok(compute(py, Cost::of(0, block.len()), move || file.push(block))?)
    }

    /// The tables of the whole file, which this uses up.
    fn load(&mut self, py: Python, verify: bool) -> Result<PyLoaded> {
        let file = std::mem::take(self.file());
        let load = move || stored::load(Input::Received(&file), verify_if(verify));
        PyLoaded::of(py, compute(py, Cost::Large, load)?)
    }
}
