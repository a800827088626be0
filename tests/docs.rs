//! Compiles and runs the Rust snippets of the README and of docs/.
#![cfg(doctest)]

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {$(
        #[doc = include_str!($path)]
        mod $name {}
    )+};
}

pages! {
    readme: "../README.md",
    retries: "../docs/retries.md",
}
