//! Links within the checkout. Those to other sites are not followed, since the tests use no network.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use fleet_tests::programs::checkout;

use crate::pages_in;

/// The page without its code blocks.
fn prose(page: &Path) -> Result<String> {
    Ok(fs::read_to_string(page)?.split("```").step_by(2).collect())
}

/// As GitHub makes it of a heading.
fn anchor(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let kept = String::from_iter(heading.trim().chars().filter(is_kept));
    kept.to_lowercase().replace(' ', "-")
}

fn has_heading(page: &Path, wanted: &str) -> Result<bool> {
    let prose = prose(page)?;
    let mut headings = prose.lines().filter(|line| line.starts_with('#'));
    Ok(headings.any(|line| anchor(line.trim_start_matches('#')) == wanted))
}

#[test]
fn every_link_has_its_target_and_every_page_a_link() -> Result<()> {
    let root = checkout().canonicalize()?;
    let manual = pages_in(&root.join("docs"))?;
    let others = ["README.md", "CHANGELOG.md", "tests/fixtures/README.md"];
    let mut unlinked = BTreeSet::from_iter(manual.clone());
    let mut broken = Vec::new();
    for page in manual.into_iter().chain(others.map(|it| root.join(it))) {
        for rest in prose(&page)?.split("](").skip(1) {
            let link = rest.split(')').next().unwrap_or_default();
            if link.starts_with("https://") {
                continue;
            }
            let (path, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match path {
                "" => Ok(page.clone()),
                path => page.with_file_name(path).canonicalize(),
            };
            match target {
                Ok(target) if heading.is_empty() || has_heading(&target, heading)? => {
                    unlinked.retain(|it| *it != target || *it == page);
                }
                _ => broken.push(format!("{}: {link}", page.display())),
            }
        }
    }
    assert!(broken.is_empty(), "broken links: {broken:#?}");
    assert!(unlinked.is_empty(), "nothing links to {unlinked:#?}");
    Ok(())
}
