//! What a message shows of its input.

const MAX_BYTES: usize = 60;

/// The start of `text`, short enough for one line.
pub fn excerpt(text: &[u8]) -> String {
    let start = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    if text.len() > MAX_BYTES { format!("{start}...") } else { start.into_owned() }
}
