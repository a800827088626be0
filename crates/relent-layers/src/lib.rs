#![doc = include_str!("guide.md")]

mod layer;
mod limits;
mod propose;
mod stack;
pub mod step_functions;

pub use layer::Layer;
pub use limits::{Excess, Limits};
pub use propose::DoesNotFit;
pub use relent::{InvalidSetting, Jitter, Policy};
pub use stack::Stack;
