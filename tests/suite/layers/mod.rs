mod stack;
mod step_functions;
mod templates;
