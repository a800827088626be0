//! Step Functions: a policy as a `Retry` field, and the worst case of a state machine.

mod definition;
mod place;
mod retriers;
mod retry_field;
mod source;
mod transitions;

pub use definition::{Finding, StateMachine, Task};
pub use place::DefinitionError;
pub use retry_field::RetryField;
