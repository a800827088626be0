//! The whole engine on a fake adapter, with no SDK.

mod fake;
mod faulty_adapters;
mod schedules;
