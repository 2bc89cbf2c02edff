//! Finding the cluster generators of an ApplicationSet, and what each selects and names by.

use std::collections::BTreeSet;

use fleet_core::json::Node;
use fleet_core::labels::Labels;
use kube_core::{Expression, SelectorExt};

use super::parameters::Parameters;
use crate::argocd::template::{actions, reads, reads_values};

/// About how much of one set is kept.
const MAX_KEPT_BYTES: usize = 256 << 10;
/// What a generator, a requirement or a value costs beside its text.
const OVERHEAD_BYTES: usize = 64;
/// Argo CD nests generators two deep.
const MAX_DEPTH: usize = 4;

/// A `clusters` generator at any depth, with what the generators around it add.
#[derive(Clone, Debug, Default)]
pub(super) struct ClusterGenerator {
    /// On the flat parameters, from its own selector and from each post selector.
    requirements: Vec<Expression>,
    /// Without a selector of its own, it also yields the hub that has no Secret.
    needs_secret: bool,
    /// The template actions that decide the names of its Applications.
    pub naming: Vec<Box<str>>,
    pub part: Part,
    /// It names a cluster's Application as every other such generator of the set does.
    pub is_plain: bool,
}

/// What a generator's parameters are for. Those after the first of a `merge` only override.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Part {
    #[default]
    Generates,
    /// Those of another cluster generator, which differ only in their `values`.
    OverridesValues,
    OverridesAny,
}

/// The cluster generators of a set with this `template` and `templatePatch`. `None` if they are
/// too large or too deep to keep.
pub(super) fn cluster_generators(
    generators: Node<'_>,
    template: Node<'_>,
    patch: Node<'_>,
) -> Option<Vec<ClusterGenerator>> {
    let mut around = ClusterGenerator {
        is_plain: true,
        ..ClusterGenerator::default()
    };
    around.add_naming(&name_in(template));
    around.add_naming(
        &patch
            .text()
            .filter(|it| may_set_name(it))
            .unwrap_or_default(),
    );
    let mut reader = Reader {
        found: Vec::new(),
        room: MAX_KEPT_BYTES,
    };
    for generator in generators.items() {
        reader.visit(generator, &around, 0)?;
    }
    Some(reader.found)
}

fn name_in(template: Node<'_>) -> String {
    let name = template.get("metadata").get("name").text();
    name.unwrap_or_default().into_owned()
}

/// Whether a `templatePatch` may have a `name` right under a `metadata`.
fn may_set_name(patch: &str) -> bool {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_yaml = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with("{{");
    let in_blocks = patch.split("metadata:").skip(1).any(|block| {
        let mut lines = block.lines();
        let is_inline = lines.next().is_some_and(|rest| !rest.trim().is_empty());
        let mut lines = lines.filter(is_yaml).peekable();
        let depth = lines.peek().map_or(0, |first| indent(first));
        let mut own = lines.take_while(|line| indent(line) >= depth);
        is_inline || own.any(|line| indent(line) == depth && line.trim_start().starts_with("name:"))
    });
    in_blocks || patch.contains("\"metadata\"") && patch.contains("\"name\"")
}

impl ClusterGenerator {
    pub fn yields(&self, cluster: &Parameters) -> bool {
        let mut requirements = self.requirements.iter();
        (cluster.has_secret || !self.needs_secret)
            && requirements.all(|requirement| requirement.matches(&cluster.flat))
    }

    /// Notes that the actions of `template` decide the names of its Applications.
    fn add_naming(&mut self, template: &str) {
        self.naming.extend(actions(template).map(Box::from));
    }

    pub fn is_named_by_values(&self) -> bool {
        self.naming.iter().any(|action| reads_values(action))
    }

    /// Adds a label selector's requirements, each key behind `prefix`.
    fn require(&mut self, selector: Node<'_>, prefix: &str) {
        let [labels, expressions] = selector.fields(["matchLabels", "matchExpressions"]);
        for (key, value) in labels.decode::<Labels>().unwrap_or_default() {
            self.require_one(format!("{prefix}{key}"), "In", [value].into());
        }
        for expression in expressions.items() {
            let [key, operator, values] = expression.fields(["key", "operator", "values"]);
            self.require_one(
                format!("{prefix}{}", key.text().unwrap_or_default()),
                &operator.text().unwrap_or_default(),
                values.decode().unwrap_or_default(),
            );
        }
    }

    fn require_one(&mut self, key: String, operator: &str, values: BTreeSet<String>) {
        // What another generator fills in or yields is not known here. Such a requirement may
        // hold, and any change of what it looks at may end it.
        if key.contains("{{") {
            return self.naming.push("metadata.labels".into());
        }
        if !Parameters::has(&key) || values.iter().any(|value| value.contains("{{")) {
            return self.naming.push(key.into());
        }
        self.requirements.extend(match operator {
            "In" => Some(Expression::In(key, values)),
            "NotIn" => Some(Expression::NotIn(key, values)),
            "Exists" => Some(Expression::Exists(key)),
            "DoesNotExist" => Some(Expression::DoesNotExist(key)),
            _ => None,
        });
    }

    fn size(&self) -> usize {
        let cost = |text: &str| text.len() + OVERHEAD_BYTES;
        let requirement = |requirement: &Expression| match requirement {
            Expression::In(key, values) | Expression::NotIn(key, values) => {
                cost(key) + values.iter().map(|value| cost(value)).sum::<usize>()
            }
            other => cost(&other.to_string()),
        };
        let naming = self.naming.iter().map(|action| cost(action));
        OVERHEAD_BYTES
            + naming
                .chain(self.requirements.iter().map(requirement))
                .sum::<usize>()
    }
}

/// Collects the cluster generators of one set.
struct Reader {
    found: Vec<ClusterGenerator>,
    room: usize,
}

impl Reader {
    /// `None` once the set is too large or too deep.
    fn visit(&mut self, node: Node<'_>, around: &ClusterGenerator, depth: usize) -> Option<()> {
        let [clusters, matrix, merge, post_selector] =
            node.fields(["clusters", "matrix", "merge", "selector"]);
        let Some(body) = [clusters, matrix, merge].into_iter().find(|it| it.exists()) else {
            return Some(());
        };
        let [template, selector, values, children] =
            body.fields(["template", "selector", "values", "generators"]);
        let (mut generator, children) = (around.clone(), children.items());
        generator.require(post_selector, "");
        let own_name = name_in(template);
        generator.add_naming(&own_name);
        if clusters.exists() {
            let before = (generator.requirements.len(), generator.naming.len());
            generator.require(selector, Parameters::LABELS);
            generator.needs_secret =
                before != (generator.requirements.len(), generator.naming.len());
            if generator.is_named_by_values() {
                generator.is_plain = false;
                for (key, value) in values.decode::<Labels>().unwrap_or_default() {
                    let key = format!("values.{key}");
                    if generator.naming.iter().any(|action| reads(action, &key)) {
                        generator.add_naming(&value);
                    }
                }
            }
            generator.is_plain &= own_name.is_empty();
            self.room = self.room.checked_sub(generator.size())?;
            self.found.push(generator);
            return Some(());
        }
        generator.is_plain = false;
        let keys = body
            .get("mergeKeys")
            .items()
            .into_iter()
            .filter_map(Node::text);
        generator.naming.extend(keys.map(Box::from));
        if matrix.exists() {
            // A Git or list generator beside it may be told by the cluster what to generate.
            let others = children.iter().filter(|it| !it.get("clusters").exists());
            others.for_each(|other| generator.add_naming(other.json()));
        }
        self.room = self.room.checked_sub(generator.size())?;
        (depth < MAX_DEPTH).then_some(())?;
        children.into_iter().try_for_each(|child| {
            self.visit(child, &generator, depth + 1)?;
            if merge.exists() && generator.part == Part::Generates {
                let is_of_clusters = child.get("clusters").exists();
                generator.part = if is_of_clusters {
                    Part::OverridesValues
                } else {
                    Part::OverridesAny
                };
            }
            Some(())
        })
    }
}
