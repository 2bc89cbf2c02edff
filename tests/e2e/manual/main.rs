//! The manual: its links lead somewhere, and its commands do what it shows.
#![cfg(test)]

mod commands;
mod links;
mod transcript;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// The Markdown files in a folder and beneath it.
fn pages_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            pages.extend(pages_in(&path)?);
        } else if path.extension().is_some_and(|it| it == "md") {
            pages.push(path);
        }
    }
    pages.sort();
    Ok(pages)
}
