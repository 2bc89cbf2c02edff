//! Finding the cluster generators of an ApplicationSet, and what each selects and names by.

use std::borrow::Cow;
use std::collections::BTreeSet;

use fleet_core::json::Node;
use fleet_core::labels::Labels;
use kube_core::{Expression, SelectorExt};

use super::parameters::Parameters;
use crate::argocd::template::{EVERYTHING, actions, is_just, reads, reads_any_of};

/// About how much of one set is kept.
const MAX_KEPT_BYTES: usize = 256 << 10;
/// What a generator, a requirement or a value costs beside its text.
const OVERHEAD_BYTES: usize = 64;
/// Argo CD nests generators two deep.
const MAX_DEPTH: usize = 4;

/// What the generators of one set come to.
#[derive(Debug)]
pub(super) struct Generators {
    pub of_clusters: Vec<ClusterGenerator>,
    /// Whether one makes Applications without looking at any cluster, as a list does.
    pub has_others: bool,
    /// The cluster's parameter, `server` or `name`, that is sure to be each Application's destination.
    pub destination: Option<&'static str>,
}

/// A generator that reads Argo CD's clusters, at any depth, with what the generators around it add.
#[derive(Clone, Debug, Default)]
pub(super) struct ClusterGenerator {
    /// Its own selector, on the flat parameters.
    selector: Vec<Expression>,
    /// Each post selector, which sees only one Secret of each name.
    filters: Vec<Expression>,
    /// Without a selector of its own, it also yields the hub that has no Secret.
    needs_secret: bool,
    /// The template actions that decide the names of its Applications.
    naming: Vec<Box<str>>,
    /// How each selector key that has a template in it begins and ends.
    templated_keys: Vec<[Box<str>; 2]>,
    pub part: Part,
    /// It names a cluster's Application as every other such generator of the set does.
    pub is_plain: bool,
}

/// What a generator's parameters are for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Part {
    /// Each cluster gets Applications of its own.
    #[default]
    Generates,
    /// They may change the name of an Application that is there anyway, as an override in a `merge` does.
    Renames,
}

impl Generators {
    /// `None` if they are too large or too deep to keep.
    pub fn read(spec: Node<'_>) -> Option<Self> {
        let [generators, template, patch] =
            spec.fields(["generators", "template", "templatePatch"]);
        let patch = patch.text().unwrap_or_default();
        let mut around = ClusterGenerator {
            is_plain: true,
            ..ClusterGenerator::default()
        };
        around.add_naming(&name_in(template));
        if may_set_name(&patch) {
            around.add_naming(&patch);
        }
        let destination = match destination_in(template) {
            [Some(server), None] if is_just(&server, "server") => Some("server"),
            // A name that normalising changes is no cluster's, and makes no Application.
            [None, Some(name)] if is_just(&name, "name") || is_just(&name, "nameNormalized") => {
                Some("name")
            }
            _ => None,
        };
        let mut reader = Reader {
            found: Self {
                of_clusters: Vec::new(),
                has_others: false,
                destination: destination.filter(|_| !may_set_destination(&patch)),
            },
            room: MAX_KEPT_BYTES,
        };
        for generator in generators.items() {
            let earlier = reader.found.of_clusters.len();
            reader.visit(generator, &around, Overrides::Anything, 0)?;
            let mut own = reader.found.of_clusters.iter().skip(earlier);
            reader.found.has_others |= !own.any(|it| it.part == Part::Generates);
        }
        Some(reader.found)
    }
}

/// Its `server` and `name`.
fn destination_in(template: Node<'_>) -> [Option<Cow<'_, str>>; 2] {
    let destination = template.get("spec").get("destination");
    (destination.fields(["server", "name"])).map(|it| it.text().filter(|text| !text.is_empty()))
}

fn name_in(template: Node<'_>) -> String {
    let name = template.get("metadata").get("name").text();
    name.unwrap_or_default().into_owned()
}

/// Whether a `templatePatch` may have more than a namespace under a `destination`.
fn may_set_destination(patch: &str) -> bool {
    let (_, rest) = patch.split_once("destination").unwrap_or_default();
    let is_templated = !rest.is_empty() && !rest.contains("namespace");
    is_templated
        || ["server", "name:", "name\"", "toYaml", "toJson"]
            .iter()
            .any(|it| rest.contains(it))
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
    /// Whether its own selector takes the cluster's Secret.
    pub fn lists(&self, cluster: &Parameters) -> bool {
        (cluster.has_secret || !self.needs_secret)
            && self.selector.iter().all(|it| it.matches(&cluster.flat))
    }

    pub fn yields(&self, cluster: &Parameters) -> bool {
        self.lists(cluster) && self.filters.iter().all(|it| it.matches(&cluster.flat))
    }

    /// Whether a change of this parameter may change which Applications there are.
    pub fn names_by(&self, parameter: &str) -> bool {
        let could_be = |[start, end]: &[Box<str>; 2]| {
            parameter.starts_with(&**start) && parameter.ends_with(&**end)
        };
        self.naming.iter().any(|action| reads(action, parameter))
            || self.templated_keys.iter().any(could_be)
    }

    fn names_by_any_of(&self, collection: &str) -> bool {
        (self.naming.iter()).any(|action| reads_any_of(action, collection))
    }

    /// Notes that the actions of `template` decide the names of its Applications.
    fn add_naming(&mut self, template: &str) {
        self.naming.extend(actions(template).map(Box::from));
    }

    /// The requirements of a label selector that can be checked here, each key behind `prefix`.
    fn requirements(&mut self, selector: Node<'_>, prefix: &str) -> Vec<Expression> {
        let [labels, expressions] = selector.fields(["matchLabels", "matchExpressions"]);
        let mut all = Vec::new();
        for (key, value) in labels.decode::<Labels>().unwrap_or_default() {
            all.extend(self.requirement(format!("{prefix}{key}"), "In", [value].into()));
        }
        for expression in expressions.items() {
            let [key, operator, values] = expression.fields(["key", "operator", "values"]);
            all.extend(self.requirement(
                format!("{prefix}{}", key.text().unwrap_or_default()),
                &operator.text().unwrap_or_default(),
                values.decode().unwrap_or_default(),
            ));
        }
        all
    }

    fn requirement(
        &mut self,
        key: String,
        operator: &str,
        values: BTreeSet<String>,
    ) -> Option<Expression> {
        // What another generator fills in or yields is not known here. Such a requirement may
        // hold, and any change of what it looks at may end it.
        if let (Some((start, _)), Some((_, end))) = (key.split_once("{{"), key.rsplit_once("}}")) {
            self.templated_keys.push([start.into(), end.into()]);
        } else if !Parameters::has(&key) || values.iter().any(|value| value.contains("{{")) {
            self.naming.push(key.into());
        } else {
            return match operator {
                "In" => Some(Expression::In(key, values)),
                "NotIn" => Some(Expression::NotIn(key, values)),
                "Exists" => Some(Expression::Exists(key)),
                "DoesNotExist" => Some(Expression::DoesNotExist(key)),
                _ => None,
            };
        }
        self.is_plain = false;
        None
    }

    fn size(&self) -> usize {
        let cost = |text: &str| text.len() + OVERHEAD_BYTES;
        let requirement = |requirement: &Expression| match requirement {
            Expression::In(key, values) | Expression::NotIn(key, values) => {
                cost(key) + values.iter().map(|value| cost(value)).sum::<usize>()
            }
            other => cost(&other.to_string()),
        };
        let texts = (self.naming.iter()).chain(self.templated_keys.iter().flatten());
        let requirements = self.selector.iter().chain(&self.filters).map(requirement);
        OVERHEAD_BYTES + texts.map(|it| cost(it)).chain(requirements).sum::<usize>()
    }
}

/// What a generator can change in the parameters that a `merge` gives it to override.
#[derive(Clone, Copy, PartialEq)]
enum Overrides {
    Anything,
    /// Both come from the same cluster, and so differ only there.
    ItsValues,
}

/// Collects the generators of one set.
struct Reader {
    found: Generators,
    room: usize,
}

impl Reader {
    /// `None` once the set is too large or too deep.
    fn visit(
        &mut self,
        node: Node<'_>,
        around: &ClusterGenerator,
        overrides: Overrides,
        depth: usize,
    ) -> Option<()> {
        let kinds = ["clusters", "clusterDecisionResource", "matrix", "merge"];
        let bodies = kinds.into_iter().zip(node.fields(kinds));
        for (kind, body) in bodies.filter(|(_, body)| body.exists()) {
            let (mut generator, template) = (around.clone(), body.get("template"));
            let filters = generator.requirements(node.get("selector"), "");
            generator.filters.extend(filters);
            generator.add_naming(&name_in(template));
            generator.is_plain &= kind == "clusters" && name_in(template).is_empty();
            if destination_in(template) != [None, None] {
                self.found.destination = None;
            }
            self.room = self.room.checked_sub(generator.size())?;
            match kind {
                "clusters" => self.visit_clusters(body, generator, overrides)?,
                "clusterDecisionResource" => {
                    // The decisions are not read. They name clusters, so any name may be among them.
                    generator.naming.push("name".into());
                    self.found.of_clusters.push(generator);
                }
                _ if depth == MAX_DEPTH => return None,
                "matrix" => self.visit_matrix(body, generator, depth + 1)?,
                _ => self.visit_merge(body, generator, depth + 1)?,
            }
        }
        Some(())
    }

    fn visit_clusters(
        &mut self,
        body: Node<'_>,
        mut generator: ClusterGenerator,
        overrides: Overrides,
    ) -> Option<()> {
        let [selector, values, flat] = body.fields(["selector", "values", "flatList"]);
        let unchecked = |it: &ClusterGenerator| it.naming.len() + it.templated_keys.len();
        let (size, earlier) = (generator.size(), unchecked(&generator));
        generator.selector = generator.requirements(selector, Parameters::LABELS);
        generator.needs_secret = !generator.selector.is_empty() || unchecked(&generator) > earlier;
        generator.is_plain &= !generator.names_by_any_of("values");

        let mut values: Labels = values.decode().unwrap_or_default();
        values.retain(|key, _| generator.names_by(&format!("values.{key}")));
        values.values().for_each(|it| generator.add_naming(it));
        let mut matters = overrides == Overrides::Anything || !values.is_empty();
        // A flat list is one set of parameters, whichever clusters are in it.
        if flat.decode() == Some(true) {
            matters = generator.names_by_any_of("clusters");
            generator.filters.clear();
            generator.naming.push(EVERYTHING.into());
            (generator.part, generator.is_plain) = (Part::Renames, false);
            self.found.destination = None;
        }
        self.room = (self.room + size).checked_sub(generator.size())?;
        self.found.of_clusters.extend(matters.then_some(generator));
        Some(())
    }

    fn visit_matrix(
        &mut self,
        body: Node<'_>,
        around: ClusterGenerator,
        depth: usize,
    ) -> Option<()> {
        let children = body.get("generators").items();
        // Where both have a parameter, the first one's counts.
        if let (Some(first), Some(parameter)) = (children.first(), self.found.destination)
            && first.json().contains(&format!("\"{parameter}\":"))
        {
            self.found.destination = None;
        }
        // The parameters of each fill the templates in those after it, and so decide what they generate.
        let mut generator = around;
        for child in children.into_iter().rev() {
            self.visit(child, &generator, Overrides::Anything, depth)?;
            generator.add_naming(child.json());
        }
        Some(())
    }

    fn visit_merge(
        &mut self,
        body: Node<'_>,
        mut generator: ClusterGenerator,
        depth: usize,
    ) -> Option<()> {
        let [keys, children] = body.fields(["mergeKeys", "generators"]).map(Node::items);
        let keys = Vec::from_iter(keys.into_iter().filter_map(Node::text));
        let has_key = |wanted: &str| keys.iter().any(|key| key == wanted);
        generator
            .naming
            .extend(keys.iter().map(|it| Box::from(&**it)));
        let Some((&base, later)) = children.split_first() else {
            return Some(());
        };
        self.visit(base, &generator, Overrides::Anything, depth)?;
        generator.part = Part::Renames;
        for &child in later {
            let are_of_clusters = [base, child].iter().all(|it| it.get("clusters").exists());
            if are_of_clusters && (has_key("server") || has_key("name")) {
                self.visit(child, &generator, Overrides::ItsValues, depth)?;
            } else {
                self.found.destination = self.found.destination.filter(|it| has_key(it));
                self.visit(child, &generator, Overrides::Anything, depth)?;
            }
        }
        Some(())
    }
}
