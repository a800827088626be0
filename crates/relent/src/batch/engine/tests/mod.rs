//! The whole engine on a fake adapter, with no SDK.

mod fake;
mod faulty_adapters;
mod look_ups;
mod outages;
mod producers;
mod rejections;
mod reports;
mod schedules;
mod sending;
