//! From token ids to text.

use std::collections::HashMap;
use std::path::Path;

use crate::Result;

/// The text of some tokens, by a `vocab.json`.
pub fn spell(path: &Path, tokens: &[i32]) -> Result<String> {
    let ids: HashMap<String, i32> = serde_json::from_slice(&std::fs::read(path)?)?;
    let spellings = HashMap::<_, _>::from_iter(ids.iter().map(|(spelling, id)| (id, spelling)));
    let (bytes_by_character, mut text) = (bytes_by_character(), Vec::new());
    for token in tokens {
        let spelling = spellings
            .get(token)
            .ok_or(format!("it has no token {token}"))?;
        text.extend(
            spelling
                .chars()
                .filter_map(|it| bytes_by_character.get(&it.into())),
        );
    }
    Ok(String::from_utf8_lossy(&text).into())
}

/// A token is bytes. The file spells the visible ones as in Latin-1, and the others, in their order,
/// as the characters from U+0100 on.
fn bytes_by_character() -> HashMap<u32, u8> {
    let is_visible = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let (visible, others): (Vec<u8>, Vec<u8>) = (0..=u8::MAX).partition(is_visible);
    let visible = visible.into_iter().map(|byte| (byte.into(), byte));
    visible.chain((0x100..).zip(others)).collect()
}
