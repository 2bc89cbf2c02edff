//! kubectl's `custom-columns` and `--sort-by`.

use std::{cmp::Ordering, str::FromStr};

use anyhow::{Context, Result, ensure};
use fleet_core::quantity::Quantity;
use serde_json::Value;

use super::jsonpath::Path;

/// `HEADER:PATH,…`
#[derive(Clone)]
pub struct Columns(Vec<(String, Path)>);

impl FromStr for Columns {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let column = |column: &str| {
            let parts = column.split_once(':');
            let (header, path) = parts
                .with_context(|| format!("\"{column}\" is not HEADER:PATH, as in NAME:.name"))?;
            Ok((header.to_owned(), Path::relaxed(path)?))
        };
        text.split(',').map(column).collect::<Result<_>>().map(Self)
    }
}

impl Columns {
    /// From a line of headers and a line of paths.
    pub fn from_lines(text: &str) -> Result<Self> {
        let mut lines = text
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()));
        let (headers, paths) = (
            lines.next().unwrap_or_default(),
            lines.next().unwrap_or_default(),
        );
        ensure!(
            !headers.is_empty() && headers.len() == paths.len(),
            "it must have a line of headers, and a line with a path for each"
        );
        let column = |(header, path): (&str, &str)| Ok((header.to_owned(), Path::relaxed(path)?));
        headers
            .into_iter()
            .zip(paths)
            .map(column)
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn header(&self) -> Vec<String> {
        self.0.iter().map(|(header, _)| header.clone()).collect()
    }

    pub fn row(&self, item: &Value) -> Vec<String> {
        let cell = |(_, path): &(_, Path)| match &path.find(item)[..] {
            [] => "<none>".to_owned(),
            found => Vec::from_iter(found.iter().copied().map(as_go_prints)).join(","),
        };
        self.0.iter().map(cell).collect()
    }
}

fn as_go_prints(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "<nil>".to_owned(),
        Value::Array(items) => format!("[{}]", joined(items.iter().map(as_go_prints).collect())),
        Value::Object(map) => {
            let entries = map
                .iter()
                .map(|(key, value)| format!("{key}:{}", as_go_prints(value)));
            format!("map[{}]", joined(entries.collect()))
        }
        other => other.to_string(),
    }
}

/// Items that lack the field come first, then numbers and quantities by size, then the rest as text.
pub fn compare(a: &Value, b: &Value) -> Ordering {
    let size = |it: &Value| {
        it.as_f64()
            .or_else(|| Some(Quantity::parse(it.as_str()?)?.as_f64()))
    };
    match (size(a), size(b)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (a_size, b_size) => {
            let key =
                |it: &Value, size: Option<f64>| (!it.is_null(), size.is_none(), as_go_prints(it));
            key(a, a_size).cmp(&key(b, b_size))
        }
    }
}
