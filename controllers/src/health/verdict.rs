//! Turns a member's probe results into a verdict. A single failed probe does not change the verdict.

use fleet_client::probe::Reason;
use fleet_tools::Cluster;

/// How a member's last probe ended.
#[derive(Default)]
pub struct History {
    last_failure: Option<Reason>,
}

impl History {
    /// The verdict after one more probe, or `None` if it takes another to tell.
    ///
    /// One success makes a member healthy, and two failures in a row make it unhealthy. From then
    /// on the reason changes only when the new one comes twice.
    pub fn judge(&mut self, recorded: Option<&str>, failure: Option<Reason>) -> Option<String> {
        let before = std::mem::replace(&mut self.last_failure, failure);
        let Some(reason) = failure else {
            return Some(Cluster::HEALTHY.to_owned());
        };
        let verdict = reason.to_string();
        match recorded.filter(|&recorded| recorded != Cluster::HEALTHY) {
            Some(recorded) if recorded == verdict || before == failure => Some(verdict),
            Some(recorded) => Some(recorded.to_owned()),
            None => before.map(|_| verdict),
        }
    }
}

#[cfg(test)]
mod tests {
    use Reason::{Refused, Timeout};

    use super::*;

    /// What is recorded after each probe.
    fn verdicts(first: Option<&str>, probes: &[Option<Reason>]) -> String {
        let (mut history, mut recorded) = (History::default(), first.map(str::to_owned));
        let after = probes.iter().map(|&failure| {
            recorded = history
                .judge(recorded.as_deref(), failure)
                .or(recorded.take());
            recorded.clone().unwrap_or("-".into())
        });
        after.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn one_lost_probe_changes_nothing_and_two_do() {
        let probes = [Some(Timeout), None, Some(Timeout), Some(Refused), None];
        assert_eq!(verdicts(None, &probes), "- Healthy Healthy Refused Healthy");
    }

    #[test]
    fn a_member_that_fails_in_two_ways_keeps_one_reason() {
        let probes = [Some(Timeout), Some(Refused), Some(Timeout), Some(Timeout)];
        assert_eq!(
            verdicts(Some("Refused"), &probes),
            "Refused Refused Refused Timeout"
        );
    }
}
