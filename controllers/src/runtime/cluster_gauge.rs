//! A gauge with a series for each cluster, which goes when the cluster or the leadership does.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{AddMetric, lock};

type Labels = [(&'static str, String); 1];

#[derive(Clone)]
pub struct ClusterGauge {
    family: Family<Labels, Gauge>,
    /// The very name that the latest [`Series`] of each cluster holds.
    latest: Arc<Mutex<HashSet<Arc<str>>>>,
}

/// One cluster's series. It is exposed from the first [`Series::set`] until it is dropped.
///
/// The task of a cluster that was detached may end after that of its successor has begun. So only
/// the latest `Series` of a name has any effect.
pub struct Series {
    gauge: ClusterGauge,
    cluster: Arc<str>,
}

impl ClusterGauge {
    pub fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self {
            family: registry.add(name, help),
            latest: Arc::default(),
        }
    }

    pub fn series(&self, cluster: &str) -> Series {
        let series = Series {
            gauge: self.clone(),
            cluster: cluster.into(),
        };
        lock(&self.latest).replace(Arc::clone(&series.cluster));
        series.unset();
        series
    }
}

impl Series {
    pub fn set(&self, value: i64) {
        self.if_latest(|_, labels| _ = self.gauge.family.get_or_create(labels).set(value));
    }

    pub fn unset(&self) {
        self.if_latest(|_, labels| _ = self.gauge.family.remove(labels));
    }

    /// Whether no successor has taken its place.
    pub fn is_latest(&self) -> bool {
        self.if_latest(|_, _| ()).is_some()
    }

    fn if_latest(&self, change: impl FnOnce(&mut HashSet<Arc<str>>, &Labels)) -> Option<()> {
        let mut latest = lock(&self.gauge.latest);
        let is_latest = Arc::ptr_eq(latest.get(&self.cluster)?, &self.cluster);
        is_latest.then(|| change(&mut latest, &[("cluster", self.cluster.to_string())]))
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.if_latest(|latest, labels| {
            latest.remove(&self.cluster);
            self.gauge.family.remove(labels);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_ends_late_leaves_the_series_of_its_successor() {
        let mut registry = Registry::default();
        let gauge = ClusterGauge::register(&mut registry, "age", "");
        let exposed = || {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
            let mut lines = text.lines();
            lines.find_map(|line| line.strip_prefix(r#"age{cluster="a"} "#)?.parse().ok())
        };
        let (detached, rejoined) = (gauge.series("a"), gauge.series("a"));
        rejoined.set(2);
        detached.set(1);
        drop(detached);
        assert_eq!(exposed(), Some(2));
        drop(rejoined);
        assert_eq!(exposed(), None);
    }
}
