//! An audit as a table, and as JSON.

use std::fmt;
use std::time::Duration;

use super::{Audit, WorstCase};

impl Audit {
    /// The settings, the worst cases and the findings. Times are in seconds, and `null` is no limit.
    /// It needs the feature `json`.
    #[cfg(feature = "json")]
    pub fn to_json(&self) -> String {
        use serde_json::json;

        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let worst = |case: WorstCase| json!({ "attempts": case.attempts, "attempts_in_outage": case.attempts_in_outage, "seconds": seconds(case.duration) });
        let finding = |found: super::Finding| json!({ "id": found.id(), "severity": found.severity().to_string(), "message": found.message(), "fix": found.fix() });
        let mut object = json!({
            "mode": self.mode_name(),
            "max_attempts": self.max_attempts(),
            "after_sdk": self.policy.as_ref().map(|policy| format!("{:?}", policy.after_sdk())),
            "max_outage": seconds(self.max_outage()),
            "client_alone": worst(self.client_alone()),
            "worst_case": worst(self.worst_case()),
            "findings": self.findings().into_iter().map(finding).collect::<Vec<_>>(),
        });
        for (name, time) in self.times() {
            object[name] = seconds(time).into();
        }
        object.to_string()
    }

    pub(super) fn mode_name(&self) -> String {
        format!("{:?}", self.mode()).to_lowercase()
    }

    fn times(&self) -> [(&'static str, Option<Duration>); 7] {
        [
            ("initial_backoff", Some(self.initial_backoff_unthrottled())),
            ("initial_backoff_throttled", Some(self.retries.initial_backoff())),
            ("max_backoff", Some(self.retries.max_backoff())),
            ("connect_timeout", self.timeouts.connect_timeout()),
            ("read_timeout", self.timeouts.read_timeout()),
            ("attempt_timeout", self.timeouts.operation_attempt_timeout()),
            ("operation_timeout", self.timeouts.operation_timeout()),
        ]
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![("mode", self.mode_name()), ("max_attempts", self.max_attempts().to_string())];
        rows.extend(
            self.times()
                .map(|(name, time)| (name, time.map_or("none".to_owned(), |time| format!("{time:?}")))),
        );
        rows.push(("worst case, client alone", self.client_alone().to_string()));
        if let Some(policy) = &self.policy {
            rows.push(("after_sdk", format!("{:?}", policy.after_sdk())));
            let held = |limit: Duration| {
                format!(
                    "entries are held for {limit:?}, and pass the SDK's limit only if the service answers"
                )
            };
            rows.extend(self.max_outage().map(|limit| ("a batch run in an outage", held(limit))));
            rows.push(("worst case, under relent", self.under_policy(policy).to_string()));
        }
        if self.loop_attempts > 1 {
            rows.push(("worst case, in your loop", self.worst_case().to_string()));
        }
        let rows = rows.into_iter().map(|(name, value)| format!("{name:27}{value}"));
        let findings = self.findings().into_iter().map(|finding| format!("\n{finding}"));
        f.write_str(&rows.chain(findings).collect::<Vec<_>>().join("\n"))
    }
}

impl fmt::Display for WorstCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempts: {}", self.attempts)?;
        if self.attempts_in_outage != self.attempts {
            write!(f, " if throttled, {} in an outage", self.attempts_in_outage)?;
        }
        write!(f, "; time: {}", describe(self.duration))
    }
}

pub(super) fn describe(time: Option<Duration>) -> String {
    time.map_or("unbounded".to_owned(), |time| format!("{time:?}"))
}
