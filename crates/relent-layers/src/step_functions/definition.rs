//! Reads the retries of a state machine.

use std::collections::HashSet;
use std::fmt;

use super::place::{DefinitionError, Place, Read};
use super::retriers::{Retriers, caught_errors, is_caught};
use super::source::for_each_definition;
use super::transitions::states_in_cycles;
use crate::Layer;

/// Integrations that run the user's code, and so the user's SDK client.
const RUN_CODE: [&str; 11] = [
    "lambda",
    "ecs",
    "eks",
    "batch",
    "glue",
    "elasticmapreduce",
    "emr",
    "emrcontainers",
    "emrserverless",
    "codebuild",
    "sagemaker",
];

/// The tasks of a definition in the Amazon States Language, and what is risky in its retries.
///
/// ```
/// use relent_layers::step_functions::StateMachine;
///
/// let machine = StateMachine::parse(r#"{ "StartAt": "Save", "States": { "Save": {
///     "Type": "Task", "Resource": "arn:aws:states:::lambda:invoke", "End": true,
///     "Retry": [{ "ErrorEquals": ["States.ALL"] }]
/// } } }"#)?;
/// // A retrier makes three retries unless it says otherwise.
/// assert_eq!(machine.tasks()[0].runs(), 4);
/// # Ok::<(), relent_layers::step_functions::DefinitionError>(())
/// ```
#[derive(Debug, Clone)]
pub struct StateMachine {
    name: Option<String>,
    tasks: Vec<Task>,
    findings: Vec<Finding>,
}

/// One Task state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Task {
    path: String,
    around: Around,
    runs_code: bool,
    own_retries: OwnRetries,
}

/// The retries of the service that a task hands its work to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum OwnRetries {
    None,
    AsyncLambda,
    Batch { attempts: u32 },
}

/// What the states round a state do to it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Around {
    /// From the outermost state to this one.
    retriers: Vec<Retriers>,
    per_item: bool,
    in_cycle: bool,
}

/// Something risky in a definition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    id: &'static str,
    place: String,
    message: &'static str,
}

impl StateMachine {
    /// Reads a definition in JSON or YAML, or a SAM or CloudFormation template that has exactly one. It checks what bears on
    /// retries, and is no full validator.
    ///
    /// # Errors
    ///
    /// With its place, if the text is malformed, over 2 MiB, or over 128 levels deep. YAML's aliases count as expanded.
    pub fn parse(definition: &str) -> Result<Self, DefinitionError> {
        let [machine] =
            Self::parse_all(definition)?.try_into().map_err(|all: Vec<Self>| DefinitionError {
                place: "/Resources".to_owned(),
                problem: format!("has {} state machines, which StateMachine::parse_all reads", all.len()),
            })?;
        Ok(machine)
    }

    /// [`parse`](Self::parse) for a template with any number of definitions.
    ///
    /// # Errors
    ///
    /// The same, and if a template has none of its own, as when each is in the file that a `DefinitionUri` names.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, DefinitionError> {
        let mut machines = Vec::new();
        for_each_definition(text, |name, definition| {
            let mut machine = Self { name: name.map(str::to_owned), tasks: Vec::new(), findings: Vec::new() };
            machine.read_states(definition, "", &Around::default(), &HashSet::new())?;
            machines.push(machine);
            Ok(())
        })?;
        if machines.is_empty() {
            let problem =
                "has no Definition or DefinitionString: read the file that a DefinitionUri names instead";
            return Err(DefinitionError { place: "/Resources".to_owned(), problem: problem.to_owned() });
        }
        Ok(machines)
    }

    /// Its name in its template, if it came from one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Every Task state, nested ones included.
    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// What is risky.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn read_states<'a>(
        &mut self,
        machine: &Place<'a>,
        parent: &str,
        outside: &Around,
        caught_outside: &HashSet<&'a str>,
    ) -> Read<()> {
        let states = machine.field("States");
        let cyclic = states_in_cycles(machine)?;
        for name in states.names()? {
            let (state, path) = (states.field(name), format!("{parent}{name}"));
            let (retriers, retried) = Retriers::read(&state, &mut self.findings)?;
            let mut around =
                Around { in_cycle: outside.in_cycle || cyclic.contains(name), ..outside.clone() };
            around.retriers.push(retriers);
            let caught = caught_errors(&state)?;
            let inside = match state.field("Type").text()? {
                "Task" => {
                    if !is_caught(&retried, &caught) && !is_caught(&retried, caught_outside) {
                        self.findings.push(Finding::new(
                            "no-catch",
                            &state,
                            "when its attempts run out, the execution fails",
                        ));
                    }
                    let (runs_code, own_retries) =
                        (runs_code(&state.field("Resource")), OwnRetries::of(&state));
                    self.tasks.push(Task { path, around, runs_code, own_retries });
                    continue;
                }
                "Parallel" if state.field("Branches").is_present() => state.field("Branches").members()?,
                "Parallel" => return Err(state.field("Branches").must_be("an array")),
                "Map" => {
                    around.per_item = true;
                    let iterator = state.field("Iterator");
                    vec![if iterator.is_present() { iterator } else { state.field("ItemProcessor") }]
                }
                "Choice" | "Fail" | "Pass" | "Succeed" | "Wait" => continue,
                _ => return Err(state.field("Type").must_be("a type of state")),
            };
            let caught = &caught | caught_outside;
            inside
                .iter()
                .try_for_each(|machine| self.read_states(machine, &format!("{path} > "), &around, &caught))?;
        }
        Ok(())
    }
}

impl Task {
    /// Its name, after those of the Map and Parallel states round it: `Each order > Save`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The most times that it runs, by its own retriers and those of the states round it. It saturates.
    pub fn runs(&self) -> u64 {
        self.around.retriers.iter().map(|state| state.retries + 1).fold(1, u64::saturating_mul)
    }

    /// The most requests, if each run of your code makes one SDK call with `sdk_attempts`. A direct service
    /// integration runs none of your code, and counts once per run. So does one that starts another state machine
    /// or calls an API: what those do is not in this definition. A Batch job's `RetryStrategy` and the two retries of an
    /// asynchronous Lambda invocation are counted.
    pub fn requests(&self, sdk_attempts: u32) -> u64 {
        let own = self.own_retries.layer().map_or(1, |layer| layer.attempts);
        self.runs().saturating_mul(own.into()).saturating_mul(if self.runs_code {
            sdk_attempts.max(1).into()
        } else {
            1
        })
    }

    /// Its layers for a [`Stack`](crate::Stack), outermost first: each state round it that retries, the task itself, and a
    /// Batch job's or an asynchronous invocation's own retries. Add the layers of your code after them.
    pub fn layers(&self) -> Vec<Layer> {
        let states = self.around.retriers.iter().enumerate();
        let states =
            states.filter(|(depth, state)| state.retries > 0 || depth + 1 == self.around.retriers.len());
        states.map(|(_, state)| state.layer()).chain(self.own_retries.layer()).collect()
    }

    /// Whether it is inside a Map, so that the figures are for each item.
    pub fn is_per_item(&self) -> bool {
        self.around.per_item
    }

    /// Whether a `Next` or `Catch` leads back to it, so that the figures are for each time round.
    pub fn is_in_cycle(&self) -> bool {
        self.around.in_cycle
    }
}

impl OwnRetries {
    fn of(state: &Place<'_>) -> Self {
        let resource = state.field("Resource").text().unwrap_or_default();
        let given = |name: &str| {
            ["Parameters", "Arguments"]
                .map(|input| state.field(input).field(name))
                .into_iter()
                .find(Place::is_present)
        };
        let attempts = given("RetryStrategy").and_then(|strategy| strategy.field("Attempts").value.as_u64());
        match attempts.and_then(|attempts| attempts.try_into().ok()) {
            Some(attempts) if resource.contains("batch:submitJob") => Self::Batch { attempts },
            _ if resource.contains("lambda:invoke")
                && given("InvocationType").is_some_and(|it| it.text() == Ok("Event")) =>
            {
                Self::AsyncLambda
            }
            _ => Self::None,
        }
    }

    fn layer(self) -> Option<Layer> {
        match self {
            Self::None => None,
            Self::AsyncLambda => Some(Layer::lambda_async()),
            Self::Batch { attempts } => Some(Layer::batch_job().attempts(attempts)),
        }
    }
}

impl Finding {
    pub(super) fn new(id: &'static str, place: &Place<'_>, message: &'static str) -> Self {
        Self { id, place: place.pointer.clone(), message }
    }

    /// A name that stays the same between releases: `states-all`, `no-jitter`, `no-max-delay` or `no-catch`.
    pub fn id(&self) -> &'static str {
        self.id
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        self.message
    }

    /// A JSON pointer to the state or retrier.
    pub fn place(&self) -> &str {
        &self.place
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}] {}: {}", self.id, self.place, self.message)
    }
}

/// Anything but a direct integration may, a template's placeholder too.
fn runs_code(resource: &Place<'_>) -> bool {
    let integration = resource.text().ok().and_then(|arn| arn.split_once(":states:::"));
    let call = integration.and_then(|(_, call)| call.trim_start_matches("aws-sdk:").split_once(':'));
    call.is_none_or(|(service, action)| {
        let only_reads = ["get", "describe", "list"].iter().any(|verb| action.starts_with(verb));
        RUN_CODE.contains(&service.replace('-', "").as_str()) && !only_reads
    })
}
