//! Prints the public API in one of rustdoc's JSON files, one promise a line, in sorted order. It
//! leaves out what changes when code merely moves. `scripts/public-api` runs it.

#![forbid(unsafe_code)]

use std::collections::BTreeSet;
use std::error::Error;

use public_api::{Builder, PublicItem, tokens::Token};
use serde_json::Value;

/// The compiler implements these as private fields happen to allow. Of its traits, only `Send` and
/// `Sync` are promised.
const INCIDENTAL: [&str; 6] = [
    "Freeze",
    "RefUnwindSafe",
    "StructuralPartialEq",
    "Unpin",
    "UnsafeUnpin",
    "UnwindSafe",
];

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: api-lister JSON")?;
    let json: Value = serde_json::from_slice(&std::fs::read(&path)?)?;
    let api = Builder::from_rustdoc_json(path)
        .omit_blanket_impls(true)
        .build()?;
    let inner = |id: u32| &json["index"][id.to_string()]["inner"];

    let mut lines = BTreeSet::new();
    for item in api.items() {
        let own = inner(item.id().0);
        let implemented = own["impl"]["trait"]["path"].as_str();
        let is_incidental = implemented.is_some_and(|name| INCIDENTAL.contains(&name));
        // The trait itself lists its methods.
        let is_implementation = own["function"].is_object()
            && (item.parent_id()).is_some_and(|it| inner(it.0)["impl"]["trait"].is_object());
        if !is_incidental && !is_implementation {
            let line = render(item);
            if has_only_public_fields(&own["struct"]["kind"]) && !line.contains("non_exhaustive") {
                lines.insert(format!("{line} // no private field"));
            }
            lines.insert(line + if is_required(own) { " // required" } else { "" });
        }
    }
    lines.iter().for_each(|line| println!("{line}"));
    Ok(())
}

/// Whether the item is a trait's method, constant or type that has no default.
fn is_required(item: &Value) -> bool {
    let lacks = |sort: &str, default: &str| item[sort].get(default).is_some_and(Value::is_null);
    item["function"]["has_body"] == false
        || lacks("assoc_const", "value")
        || lacks("assoc_type", "type")
}

/// Users can write such a struct out in full, so even a new private field would break them.
fn has_only_public_fields(kind: &Value) -> bool {
    *kind == "unit"
        || kind["plain"]["has_stripped_fields"] == false
        || (kind["tuple"].as_array()).is_some_and(|fields| !fields.contains(&Value::Null))
}

/// The item under its whole path. The types that it mentions lose their modules, which may be
/// private, and keep their crate unless it is the standard library.
fn render(item: &PublicItem) -> String {
    let tokens: Vec<_> = item.tokens().collect();
    let mut is_own_path = tokens.iter().any(|token| token.text() == "pub");
    let (mut line, mut rest) = (String::new(), &tokens[..]);
    while let Some(token) = rest.first() {
        let is_module = |pair: &&[&Token]| matches!(pair, [Token::Identifier(_), colons] if colons.text() == "::");
        let modules = rest.chunks(2).take_while(is_module).count();
        let (path, after) = rest.split_at((2 * modules).max(1));
        if modules == 0 || std::mem::take(&mut is_own_path) {
            line.extend(path.iter().map(|token| token.text()));
        } else if !["alloc", "core", "std"].contains(&token.text()) {
            line += &format!("{}::", token.text());
        }
        rest = after;
    }
    line
}
