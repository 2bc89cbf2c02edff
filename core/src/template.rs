//! Kubernetes objects from YAML templates that are compiled into the binaries.
//!
//! A value never passes through the YAML parser, so none can change the structure, and templates
//! need no quoting or indenting filters. Each `{{ … }}` is written as a numbered slot, the text is
//! parsed, and then the slots are filled:
//!
//! | Template | Result |
//! |---|---|
//! | `port: {{ port }}`, quoted or not | The value with its own type, lists and maps included; `{{ port \| string }}` for text |
//! | `url: https://{{ host }}:{{ port }}` | One string; each value must be a string, number or boolean |
//!
//! An undefined value is an error, even in an `{% if %}`. Output cannot be captured and reused
//! (`{% set %}…{% endset %}`, `{% filter %}`), since it holds slots rather than values.

use std::sync::{Arc, Mutex};

use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, value::Serde};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::yaml::{self, BadYaml};

/// Written before and after a slot's number. YAML reads it as plain text in any position.
const SLOT: &str = "__slot__";

/// A template: `Template::new("x.yaml", include_str!("../templates/x.yaml"))`.
#[derive(Clone, Copy, Debug)]
pub struct Template {
    name: &'static str,
    source: &'static str,
}

/// Never quotes a value, which may be a credential.
#[derive(Debug, thiserror::Error)]
#[error("cannot render the template {name}: {fault}")]
pub struct Error {
    pub name: &'static str,
    pub fault: Fault,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("{kind} on line {line}")]
    Expansion { kind: ErrorKind, line: usize },
    #[error("the result is not YAML: {0}")]
    Yaml(BadYaml),
    #[error("a null, a list or a map cannot be part of a string or a key")]
    NotText,
    #[error("two keys of one map come out the same")]
    SameKey,
    #[error("the result is not the kind of object expected")]
    Shape,
}

impl Template {
    pub const fn new(name: &'static str, source: &'static str) -> Self {
        Self { name, source }
    }

    /// An object for each document that is not empty.
    pub fn render<T: DeserializeOwned>(&self, values: &impl Serialize) -> Result<Vec<T>, Error> {
        let name = self.name;
        self.objects(values).map_err(|fault| Error { name, fault })
    }

    fn objects<T: DeserializeOwned>(&self, values: &impl Serialize) -> Result<Vec<T>, Fault> {
        let (text, slots) = self.expand(values)?;
        yaml::documents(text.as_bytes())
            .map_err(Fault::Yaml)?
            .into_iter()
            .map(|node| serde_json::from_value(fill(node, &slots)?).map_err(|_| Fault::Shape))
            .collect()
    }

    /// The text with slots in it, and the value of each.
    fn expand(&self, values: &impl Serialize) -> Result<(String, Vec<Value>), Fault> {
        let slots = Arc::new(Mutex::new(Vec::new()));
        let written = Arc::clone(&slots);
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_formatter(move |out, _, value| {
            if holds_undefined(value) {
                return Err(ErrorKind::UndefinedError.into());
            }
            let mut slots = crate::lock(&written);
            write!(out, "{SLOT}{}{SLOT}", slots.len())?;
            slots.push(serde_json::to_value(value).map_err(|_| ErrorKind::BadSerialization)?);
            Ok(())
        });
        let text = environment
            .render_named_str(self.name, self.source, Serde(values))
            .map_err(|error| Fault::Expansion {
                kind: error.kind(),
                line: error.line().unwrap_or(1),
            })?;
        let mut slots = crate::lock(&slots);
        // The engine drops the last newline, which a closing block scalar keeps.
        Ok((text + "\n", std::mem::take(&mut slots)))
    }
}

/// Strict mode alone lets `{{ [missing] }}` through, as a list holding null.
fn holds_undefined(value: &minijinja::Value) -> bool {
    use minijinja::value::ValueKind::{Map, Seq, Undefined};
    let mut items = value.try_iter().into_iter().flatten();
    match value.kind() {
        Undefined => true,
        Seq => items.any(|item| holds_undefined(&item)),
        Map => items.any(|key| {
            value
                .get_item(&key)
                .is_ok_and(|item| holds_undefined(&item))
        }),
        _ => false,
    }
}

fn fill(node: Value, slots: &[Value]) -> Result<Value, Fault> {
    Ok(match node {
        Value::String(text) => {
            let lone = text
                .strip_prefix(SLOT)
                .and_then(|rest| rest.strip_suffix(SLOT));
            match lone.and_then(|number| slot(number, slots)) {
                Some(value) => value.clone(),
                None => splice(&text, slots)?.into(),
            }
        }
        Value::Array(items) => items
            .into_iter()
            .map(|item| fill(item, slots))
            .collect::<Result<_, _>>()?,
        Value::Object(entries) => {
            let mut filled = Map::new();
            for (key, value) in entries {
                if filled
                    .insert(splice(&key, slots)?, fill(value, slots)?)
                    .is_some()
                {
                    return Err(Fault::SameKey);
                }
            }
            filled.into()
        }
        literal => literal,
    })
}

fn splice(text: &str, slots: &[Value]) -> Result<String, Fault> {
    let mut spliced = String::new();
    for (position, part) in text.split(SLOT).enumerate() {
        if position % 2 == 0 {
            spliced += part;
            continue;
        }
        match slot(part, slots) {
            Some(Value::String(text)) => spliced += text,
            Some(scalar @ (Value::Number(_) | Value::Bool(_))) => spliced += &scalar.to_string(),
            _ => return Err(Fault::NotText),
        }
    }
    Ok(spliced)
}

fn slot<'a>(number: &str, slots: &'a [Value]) -> Option<&'a Value> {
    slots.get(number.parse::<usize>().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn render(source: &'static str, values: Value) -> Result<Vec<Value>, Fault> {
        Template::new("test.yaml", source).objects(&values)
    }

    #[test]
    fn a_lone_value_keeps_its_type_and_one_inside_a_string_becomes_text() {
        let source = "a: {{ n }}\nb: {{ n | string }}\nc: {{ n }}{{ n }}:{{ yes }}\nd: {{ map }}\n";
        assert_eq!(
            render(source, json!({"n": 7, "yes": true, "map": {"k": [null]}})).unwrap(),
            [json!({"a": 7, "b": "7", "c": "77:true", "d": {"k": [null]}})]
        );
    }

    #[test]
    fn loops_and_conditions_make_documents_and_empty_ones_are_dropped() {
        let source = "{% for n in all %}\n---\n{% if n != 2 %}n: {{ n }}{% endif %}\n{% endfor %}";
        assert_eq!(
            render(source, json!({"all": [1, 2, 3]})).unwrap(),
            [json!({"n": 1}), json!({"n": 3})]
        );
    }

    #[test]
    fn an_undefined_value_is_an_error_wherever_it_stands() {
        for source in [
            "a: 1\nb: {{ missing }}",
            "a: 1\nb: {{ known.missing }}",
            "a: 1\nb: {{ [{'k': missing}] }}",
            "a: 1\nb: {{ 'x' ~ missing }}",
            "a: 1\nb: {{ missing | string }}",
            "a: 1\n{% if missing %}b: 2{% endif %}",
            "a: 1\n{% for x in missing %}b: 2{% endfor %}",
        ] {
            let kind = ErrorKind::UndefinedError;
            assert_eq!(
                render(source, json!({"known": {}})),
                Err(Fault::Expansion { kind, line: 2 }),
                "{source}"
            );
        }
    }

    #[test]
    fn values_that_would_be_lost_or_garbled_are_refused() {
        let values = json!({"nothing": null, "list": [1], "key": "a"});
        let fault = |source| render(source, values.clone()).unwrap_err();
        assert_eq!(fault("a: x{{ nothing }}"), Fault::NotText);
        assert_eq!(fault("a: x{{ list }}"), Fault::NotText);
        assert_eq!(fault("a: 1\n{{ key }}: 2"), Fault::SameKey);
    }

    #[test]
    fn an_error_names_the_template_and_no_value() {
        let error = Template::new("port.yaml", "{{ token }}")
            .render::<u16>(&json!({"token": "marker"}))
            .unwrap_err();
        let shown = format!("{error} {error:?}");
        assert!(shown.contains("port.yaml") && !shown.contains("marker"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_value_changes_the_structure(v in r#"(\n---\n|\nb: 1|__slot__[01]__slot__|\{\{ v \}\}|null|[-:#&*!|>'"\\\[\]{}, \n]|\PC){0,6}"#) {
            let source = "k{{ v }}: {{ v }}\nq: [\"<{{ v }}\", '{{ v }}>']\nblock: |\n  {{ v }}\n";
            let expected = json!({format!("k{v}"): v, "q": [format!("<{v}"), format!("{v}>")], "block": format!("{v}\n")});
            prop_assert_eq!(render(source, json!({"v": v})).unwrap(), [expected]);
        }
    }
}
