//! Numbers in sentences.

/// Such as `1 message` and `2 messages`.
pub fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
