//! An import inserts all of its rows or none, and once, however often it is retried.

use super::rule::{Promise, Rule};
use crate::chaos::history::{History, Import};

/// Returns `None` for a history without imports.
pub fn check(history: &History) -> Option<Rule> {
    let mut rule = Rule::new(Promise::Exact, "an import has all of its rows once, or none");
    for Import { category, acknowledged } in &history.imports {
        let row_count = history.final_state.imported_row_counts.get(category).copied();
        let passed = row_count.map_or(!acknowledged, |count| count == Import::ROW_COUNT);
        rule.record(passed, || {
            format!("{category} has {} rows; acknowledged: {acknowledged}", row_count.unwrap_or(0))
        });
    }
    (!history.imports.is_empty()).then_some(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_partial_and_repeated_imports_are_violations() {
        let is_violation = |acknowledged, row_count: Option<i64>| {
            let mut history = History::default();
            history.imports.push(Import { category: "a".into(), acknowledged });
            let row_counts = &mut history.final_state.imported_row_counts;
            row_counts.extend(row_count.map(|count| ("a".into(), count)));
            check(&history).is_some_and(|rule| !rule.violations.is_empty())
        };
        assert!(!is_violation(true, Some(3)) && !is_violation(false, Some(3)));
        assert!(!is_violation(false, None));
        assert!(is_violation(true, None) && is_violation(false, Some(2)));
        assert!(is_violation(true, Some(6)));
    }
}
