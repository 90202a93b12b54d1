//! The steps of a forced race condition, recorded as they happen and drawn as a sequence diagram.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::text::Text;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RaceTrace {
    pub title: Text,
    pub steps: Vec<Step>,
}

/// A message from `actor` to `target`, or a note on the actor's lifeline if they are equal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    pub actor: Text,
    pub target: Text,
    pub text: Text,
}

/// Clones share one step list, so each task can hold a clone.
#[derive(Debug, Clone, Default)]
pub struct RaceRecorder(Arc<Mutex<Vec<Step>>>);

impl RaceRecorder {
    pub fn record_message(&self, actor: &Text, target: &Text, text: impl Into<Text>) {
        self.0.lock().push(Step {
            actor: actor.clone(),
            target: target.clone(),
            text: text.into(),
        });
    }

    pub fn record_note(&self, actor: &Text, text: impl Into<Text>) {
        self.record_message(actor, actor, text);
    }

    /// Returns the recorded steps and clears the recorder.
    pub fn finish(&self, title: Text) -> RaceTrace {
        RaceTrace { title, steps: std::mem::take(&mut self.0.lock()) }
    }
}
