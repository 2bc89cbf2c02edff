//! JSONPath's `match()` and `search()`.
//!
//! The library's own compile their pattern again for each value, which can take milliseconds. These
//! keep it. A function gets nothing but its arguments, so what is kept belongs to the thread.

use std::cell::RefCell;
use std::collections::HashMap;

use regex_automata::meta::Regex;
use serde_json::Value;
use serde_json_path::functions::{LogicalType, ValueType};
use serde_json_path::{JsonPath, NodeList};

/// For one object, which may supply the patterns itself.
const MAX_COMPILED: usize = 16;
const MAX_KEPT_BYTES: usize = 8 << 20;

#[derive(Default)]
struct Patterns {
    /// `None` for one that is invalid or too large, and so matches nothing.
    kept: HashMap<String, Option<Regex>>,
    bytes: usize,
    /// During the current query.
    compiled: usize,
}

thread_local! {
    static PATTERNS: RefCell<Patterns> = RefCell::default();
}

/// Fails if a pattern was not tried, since that may have hidden a value.
pub fn query<'a>(path: &JsonPath, object: &'a Value) -> Result<NodeList<'a>, String> {
    PATTERNS.with_borrow_mut(|patterns| patterns.compiled = 0);
    let found = path.query(object);
    if PATTERNS.with_borrow(|patterns| patterns.compiled > MAX_COMPILED) {
        return Err(format!(
            "its rule has to compile more than {MAX_COMPILED} regular expressions"
        ));
    }
    Ok(found)
}

impl Patterns {
    fn get(&mut self, pattern: String) -> Option<&Regex> {
        if !self.kept.contains_key(&pattern) {
            self.compiled += 1;
            if self.compiled > MAX_COMPILED {
                return None;
            }
            if self.bytes > MAX_KEPT_BYTES || self.kept.len() > 4 * MAX_COMPILED {
                (self.kept, self.bytes) = Default::default();
            }
            let regex = Regex::new(&pattern).ok();
            self.bytes += pattern.len() + regex.as_ref().map_or(0, Regex::memory_usage);
            self.kept.insert(pattern.clone(), regex);
        }
        self.kept.get(&pattern)?.as_ref()
    }
}

fn finds(text: &ValueType, pattern: &ValueType, [start, end]: [&str; 2]) -> LogicalType {
    let (Some(Value::String(text)), Some(Value::String(pattern))) =
        (text.as_value(), pattern.as_value())
    else {
        return LogicalType::False;
    };
    // With `R`, a dot matches no carriage return either, as RFC 9485 has it.
    let pattern = format!("(?R){start}({pattern}){end}");
    let is_found = |kept: &mut Patterns| kept.get(pattern).is_some_and(|it| it.is_match(text));
    PATTERNS.with_borrow_mut(is_found).into()
}

#[serde_json_path::function(name = "match")]
fn matches_whole(text: ValueType, pattern: ValueType) -> LogicalType {
    finds(&text, &pattern, ["^", "$"])
}

#[serde_json_path::function]
fn search(text: ValueType, pattern: ValueType) -> LogicalType {
    finds(&text, &pattern, ["", ""])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn count(path: &str, object: &Value) -> Result<usize, String> {
        query(&JsonPath::parse(path).unwrap(), object).map(|found| found.len())
    }

    #[test]
    fn a_pattern_is_compiled_once() {
        let words = json!(vec![["prod", "prod-é", "a prod"]; 100]);
        for (filter, found) in [
            (r"match(@, '[\\w-]{1,63}')", 200),
            ("match(@, 'prod|a')", 100),
            ("search(@, 'pro.')", 300),
            ("search(@, '(')", 0),
        ] {
            assert_eq!(count(&format!("$[*][?{filter}]"), &words), Ok(found));
            assert_eq!(PATTERNS.with_borrow(|it| it.compiled), 1, "{filter}");
        }
    }

    #[test]
    fn an_object_cannot_have_patterns_compiled_without_end() {
        let words = |count| Value::from_iter((0..count).map(|n| format!("{count}-{n}")));
        assert!(count("$[?match(@, @)]", &words(17)).is_err());
        assert_eq!(count("$[?match(@, @)]", &words(16)), Ok(16));
    }
}
