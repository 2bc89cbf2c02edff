//! A gauge with a series for each cluster, which goes when the cluster or the leadership does.

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::AddMetric;

type Labels = [(&'static str, String); 1];

#[derive(Clone)]
pub struct ClusterGauge(Family<Labels, Gauge>);

/// One cluster's series. It is exposed from the first [`Series::set`] until it is dropped.
pub struct Series {
    gauge: ClusterGauge,
    labels: Labels,
}

impl ClusterGauge {
    pub fn register(registry: &mut Registry, name: &str, help: &str) -> Self {
        Self(registry.add(name, help))
    }

    pub fn series(&self, cluster: &str) -> Series {
        Series {
            gauge: self.clone(),
            labels: [("cluster", cluster.to_owned())],
        }
    }
}

impl Series {
    pub fn set(&self, value: i64) {
        self.gauge.0.get_or_create(&self.labels).set(value);
    }

    pub fn unset(&self) {
        self.gauge.0.remove(&self.labels);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.unset();
    }
}
