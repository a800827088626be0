mod control_plane;
mod data_api;
#[macro_use]
mod rough_sql;
mod servers;
mod sql;
