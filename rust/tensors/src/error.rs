//! The one error type. Each variant has a Python exception of the same name.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    DType(String),
    #[error("{0}")]
    FailedPrecondition(String),
    #[error("{0}")]
    DataLoss(String),
    #[error("{0}")]
    ResourceExhausted(String),
    #[error(transparent)]
    Io(io::Error),
}

impl Error {
    /// This error, with its message after the name of its `subject`.
    pub fn about(mut self, subject: &str) -> Self {
        if let Self::InvalidArgument(message)
        | Self::DType(message)
        | Self::FailedPrecondition(message)
        | Self::DataLoss(message)
        | Self::ResourceExhausted(message) = &mut self
        {
            *message = format!("{subject}: {message}");
        }
        self
    }

    /// For an input of which two reads disagree.
    #[cold]
    pub fn changed_input() -> Self {
        let message = "An input changed while it was read; pass a copy of any array that another \
                       thread writes to";
        Self::InvalidArgument(message.to_owned())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::OutOfMemory => {
                Self::ResourceExhausted(format!("Out of memory: {error}"))
            }
            _ => Self::Io(error),
        }
    }
}

/// The start of `text`, short enough for one line of a message.
pub fn excerpt(text: &[u8]) -> String {
    const MAX_BYTES: usize = 60;
    let start = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    if text.len() > MAX_BYTES { format!("{start}...") } else { start.into_owned() }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error`] of the given variant, with a formatted message.
#[macro_export]
macro_rules! error {
    ($variant:ident, $($message:tt)+) => { $crate::Error::$variant(format!($($message)+)) };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+).into()) };
}
