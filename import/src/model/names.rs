//! Finding weights by the names that people type.

/// Whether `name` is `pattern`, in which each `*` stands for any text.
pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else {
        return name == pattern;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(first)
        .and_then(|it| it.strip_suffix(last));
    between
        .and_then(|text| {
            (middle.split('*')).try_fold(text, |text, part| Some(text.split_once(part)?.1))
        })
        .is_some()
}

/// Up to three of `names`, each in quotes, with those that are most like `wanted` first.
pub(super) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    let wanted = wanted.replace('*', "").to_lowercase();
    // A converter joins the names of the operators that it fuses.
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let each = name.split(';').map(|it| strsim::sorensen_dice(it, &wanted));
        each.fold(0.0, f64::max) + f64::from(name.contains(&wanted))
    };
    let mut names = Vec::from_iter(names.map(|name| (likeness(name), name)));
    names.sort_by(|a, b| b.0.total_cmp(&a.0));
    Vec::from_iter(names.iter().take(3).map(|(_, name)| format!("\"{name}\""))).join(", ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_star_stands_for_any_text() {
        let matches = |pattern| super::matches(pattern, "conv/conv_1");
        assert!(
            ["*", "conv*", "*_1", "c*/*1", "conv/*conv_1", "**"]
                .into_iter()
                .all(matches)
        );
        assert!(
            !["", "conv", "*conv", "conv/c*conv_1", "*1*/*"]
                .into_iter()
                .any(matches)
        );
    }
}
