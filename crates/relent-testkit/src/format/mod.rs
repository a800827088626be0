//! How each service writes its requests and replies. The simulators and the injector share this.

pub(crate) mod dynamodb;
pub(crate) mod kinesis;
pub(crate) mod value;
