//! What a member's Secret records of its Cluster, and how it follows that Cluster's labels.

use std::collections::BTreeSet;

use fleet_core::keys::annotation;
use fleet_core::labels::Labels;
use fleet_registry::edit::Changes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::source::Source;

#[derive(Clone, PartialEq)]
pub struct Origin {
    pub source: Source,
    /// The UID of the Cluster that is known to be this member.
    pub uid: String,
    /// The keys of the labels that came from the Cluster.
    carried: BTreeSet<String>,
    /// All of the member's labels.
    labels: Labels,
}

impl Origin {
    /// Of a member that has just the `carried` labels.
    pub fn new(source: &Source, uid: &str, carried: &Labels) -> Self {
        Self {
            source: source.clone(),
            uid: uid.to_owned(),
            carried: carried.keys().cloned().collect(),
            labels: carried.clone(),
        }
    }

    pub fn of(member: &ObjectMeta) -> Option<Self> {
        let annotations = member.annotations.as_ref()?;
        let value = |key| annotations.get(key).map_or("", String::as_str);
        let carried = value(annotation::JOINED_LABELS).split_terminator(',');
        Some(Self {
            source: Source::parse(value(annotation::JOINED_FROM))?,
            uid: value(annotation::JOINED_FROM_UID).to_owned(),
            carried: carried.map(str::to_owned).collect(),
            labels: member.labels.clone().unwrap_or_default(),
        })
    }

    pub fn annotations(&self) -> Labels {
        let carried = Vec::from_iter(self.carried.iter().map(String::as_str)).join(",");
        Labels::from([
            (annotation::JOINED_FROM.to_owned(), self.source.to_string()),
            (annotation::JOINED_FROM_UID.to_owned(), self.uid.clone()),
            (annotation::JOINED_LABELS.to_owned(), carried),
        ])
    }

    /// The changes of labels and of annotations that lead to `wanted`, unless there are none.
    ///
    /// A label goes only if it came from the Cluster, and the Cluster's labels, `of_cluster`, have
    /// lost it. So one that a user added stays, and so does one that the entry no longer lists.
    pub fn changes(&self, wanted: &Self, of_cluster: &Labels) -> Option<(Changes, Changes)> {
        let lost = (self.carried.iter())
            .filter(|&key| !of_cluster.contains_key(key) && self.labels.contains_key(key))
            .map(|key| (key.clone(), None));
        let new = (wanted.labels.iter())
            .filter(|&(key, value)| self.labels.get(key) != Some(value))
            .map(|(key, value)| (key.clone(), Some(value.clone())));
        let labels: Changes = lost.chain(new).collect();
        let annotations = wanted.annotations();
        (!labels.is_empty() || annotations != self.annotations()).then(|| {
            let annotations = annotations.into_iter();
            (
                labels,
                annotations.map(|(key, value)| (key, Some(value))).collect(),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use fleet_core::labels::parse_pairs;

    use super::*;

    #[test]
    fn only_a_label_that_came_from_the_cluster_and_has_left_it_goes() {
        let (source, labels) = (Source::new("a", "b"), |text| parse_pairs(text).unwrap());
        let joined = Origin::new(&source, "1", &labels("env=dev,lost=x,unlisted=x"));
        let stored = Origin::of(&ObjectMeta {
            labels: Some(labels("env=dev,lost=x,unlisted=x,own=x")),
            annotations: Some(joined.annotations()),
            ..ObjectMeta::default()
        });
        let stored = stored.unwrap();
        assert_eq!(stored.changes(&joined, &joined.labels), None);

        let wanted = Origin::new(&source, "1", &labels("env=prod"));
        let (changes, _) = stored
            .changes(&wanted, &labels("env=prod,unlisted=x"))
            .unwrap();
        assert_eq!(
            changes,
            [("env".into(), Some("prod".into())), ("lost".into(), None)].into()
        );
    }
}
