//! Redis Cluster hash tags, which put the keys of one script in the same slot.

/// Returns `prefix:kind:{name}`. A Cluster hashes only the text inside the first pair of braces,
/// so all keys that start with the result share a slot.
pub(crate) fn format_tagged_key(prefix: &str, kind: &str, name: &str) -> String {
    let mut key = String::with_capacity(prefix.len() + kind.len() + name.len() + 4);
    push_escaped(&mut key, prefix.trim_end_matches(':'));
    key.extend([":", kind, ":{"]);
    // Redis ignores an empty hash tag.
    if name.is_empty() {
        key.push('%');
    }
    push_escaped(&mut key, name);
    key.push('}');
    key
}

fn push_escaped(key: &mut String, text: &str) {
    for character in text.chars() {
        match character {
            '{' => key.push_str("%7B"),
            '}' => key.push_str("%7D"),
            '%' => key.push_str("%25"),
            other => key.push(other),
        }
    }
}
