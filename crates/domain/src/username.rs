//! Usernames, and the two normalized forms in which they are compared.

use serde::Deserialize;
use unicode_normalization::UnicodeNormalization;

use crate::ValidationError;

/// A trimmed username without control characters, in any script.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Username(String);

impl Username {
    const MAX_CHARS: usize = 64;
    /// The prefix of load-test users' names, which cannot be registered.
    pub const RESERVED_PREFIX: char = '#';

    /// The name as it was entered.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The lookup key for logging in, with case and width folded: `Alice`, `alice` and the
    /// full-width `ａｌｉｃｅ` of a Chinese input method are one user.
    pub fn to_login(&self) -> String {
        Self::normalize_login(&self.0)
    }

    /// The lookup key for any text, which need not be a valid name.
    pub fn normalize_login(text: &str) -> String {
        fold_case(text.trim().nfkc())
    }

    /// The uniqueness key for signing up. Names that look alike have the same skeleton (Unicode
    /// TS #39): `alice` with a zero-width space, or with a Cyrillic `а`, is `alice`.
    pub fn to_skeleton(&self) -> String {
        let mut skeleton = String::new();
        for character in self.0.nfkc() {
            match character {
                'I' => skeleton.push('l'),
                // The standard also maps `1` to `l` and `m` to `rn`, which readers can tell apart.
                ascii if ascii.is_ascii() => skeleton.push(ascii),
                // Blank glyphs that are not classified as white space.
                '\u{2800}' | '\u{115f}' | '\u{1160}' => skeleton.push(' '),
                other => {
                    let prototype: String =
                        unicode_security::skeleton(other.encode_utf8(&mut [0; 4])).collect();
                    skeleton.push_str(if prototype == "rn" { "m" } else { &prototype });
                }
            }
        }
        fold_case(skeleton.split_whitespace().collect::<Vec<_>>().join(" ").nfd())
    }

    /// Checks the rules that apply only to a new name: it must not be displayed as another one.
    pub fn check_registrable(&self) -> Result<(), ValidationError> {
        // Emoji and some scripts need invisible joiners. ASCII does not.
        let is_ascii =
            self.0.nfkc().all(|character| character.is_ascii() || is_invisible(character));
        let is_forbidden = |character: &char| match character {
            // Text direction controls, which reorder the displayed name.
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
            _ => is_ascii && is_invisible(*character),
        };
        if let Some(forbidden) = self.0.chars().find(is_forbidden) {
            let code_point = u32::from(forbidden);
            let message = format!("must not contain the invisible character U+{code_point:04X}");
            return Err(ValidationError(message));
        }
        let skeleton = self.to_skeleton();
        if skeleton.is_empty() {
            return Err(ValidationError("must have a visible character".into()));
        }
        check_prefix(&skeleton)
    }
}

impl TryFrom<String> for Username {
    type Error = ValidationError;

    fn try_from(input: String) -> Result<Self, ValidationError> {
        let name = Self(input.trim().to_owned());
        let login = name.to_login();
        let char_count = login.chars().count().max(name.0.chars().count());
        if !(1..=Self::MAX_CHARS).contains(&char_count) {
            let message =
                format!("must have 1 to {} characters, got {char_count}", Self::MAX_CHARS);
            return Err(ValidationError(message));
        }
        if login.contains(char::is_control) {
            return Err(ValidationError("must not contain control characters".into()));
        }
        check_prefix(&login)?;
        Ok(name)
    }
}

fn is_invisible(character: char) -> bool {
    unicode_security::skeleton(character.encode_utf8(&mut [0; 4])).next().is_none()
}

fn check_prefix(name: &str) -> Result<(), ValidationError> {
    if name.starts_with(Username::RESERVED_PREFIX) {
        return Err(ValidationError(format!("must not start with {}", Username::RESERVED_PREFIX)));
    }
    Ok(())
}

/// Converts to upper case first, because some letters have two lower-case forms: σ and ς.
fn fold_case(characters: impl Iterator<Item = char>) -> String {
    characters.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}
