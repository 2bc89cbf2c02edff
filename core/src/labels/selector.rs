//! Label selectors as people type them for kubectl. kube can print and match one, but not read it.

use std::{collections::BTreeSet, fmt, str::FromStr};

use kube_core::{Expression, Selector, SelectorExt};
use serde::{Deserialize, Serialize};

use super::{Labels, is_key, is_word};
use crate::text::printable;

/// Such as `env=prod,tier notin (a,b),!legacy`. It is never empty: an unset shell variable or
/// template value must not mean "every cluster".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct LabelSelector {
    text: String,
    parsed: Selector,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "\"{}\" is not a label selector; write terms such as env=prod, env!=dev, env in (a,b) or !legacy, with commas between them",
    printable(.0)
)]
pub struct BadSelector(String);

impl LabelSelector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.parsed.matches(labels)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for LabelSelector {
    type Err = BadSelector;

    fn from_str(text: &str) -> Result<Self, BadSelector> {
        let mut in_set = false;
        let terms = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let parsed: Option<Selector> = terms.map(|term| expression(term.trim())).collect();
        Ok(Self {
            parsed: parsed.ok_or_else(|| BadSelector(text.to_owned()))?,
            text: text.to_owned(),
        })
    }
}

fn expression(term: &str) -> Option<Expression> {
    let key = |key: &str| Some(key.trim()).filter(|key| is_key(key)).map(String::from);
    let value = |value: &str| {
        let value = value.trim();
        (value.is_empty() || is_word(value)).then(|| value.to_owned())
    };
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (name, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let values: BTreeSet<_> = set.split(',').map(value).collect::<Option<_>>()?;
        return match operator {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, wanted)) = term.split_once("!=") {
        Some(Expression::NotEqual(key(name)?, value(wanted)?))
    } else if let Some((name, wanted)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Some(Expression::Equal(key(name)?, value(wanted)?))
    } else if let Some(name) = term.strip_prefix('!') {
        Some(Expression::DoesNotExist(key(name)?))
    } else {
        Some(Expression::Exists(key(term)?))
    }
}

impl TryFrom<String> for LabelSelector {
    type Error = BadSelector;

    fn try_from(text: String) -> Result<Self, BadSelector> {
        text.parse()
    }
}

impl From<LabelSelector> for String {
    fn from(selector: LabelSelector) -> Self {
        selector.text
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_term_selects_as_in_kubernetes() {
        let labels = crate::labels::parse_pairs("env=prod,example.com/tier=").unwrap();
        for (text, matches) in [
            ("env=prod", true),
            ("env == prod", true),
            ("env!=prod", false),
            ("region!=eu", true),
            ("env in (dev, prod),example.com/tier", true),
            ("env notin(dev,prod)", false),
            ("region notin (eu)", true),
            ("example.com/tier=", true),
            ("!env", false),
            ("env, !region", true),
        ] {
            let selector: LabelSelector = text.parse().unwrap();
            assert_eq!(selector.matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in [
            "", " ", "a,", "a=b=c", "a in b", "a in (b", "a b", "=b", "a is (b)",
        ] {
            assert!(text.parse::<LabelSelector>().is_err(), "{text}");
        }
    }
}
