//! Bilingual text: English and Chinese.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// English
    #[default]
    En,
    /// Chinese
    Zh,
}

/// Result files store both translations, so a report can be rendered in either language without a
/// new run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text {
    en: Cow<'static, str>,
    zh: Cow<'static, str>,
}

impl Text {
    pub const fn new(en: &'static str, zh: &'static str) -> Self {
        Self { en: Cow::Borrowed(en), zh: Cow::Borrowed(zh) }
    }

    /// For text that is formatted at run time.
    pub fn owned(en: impl Into<String>, zh: impl Into<String>) -> Self {
        Self { en: en.into().into(), zh: zh.into().into() }
    }

    /// For text that is the same in both languages, such as a command or a program name.
    pub const fn untranslated(text: &'static str) -> Self {
        Self::new(text, text)
    }

    pub fn get(&self, language: Language) -> &str {
        match language {
            Language::En => &self.en,
            Language::Zh => &self.zh,
        }
    }
}

/// Like [`Text::untranslated`], for text that is formatted at run time.
impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::owned(text.clone(), text)
    }
}
