//! A batch read's items come back in any order, so each must carry its key, whatever the caller projects.

use std::collections::HashMap;

#[derive(Clone)]
pub(crate) struct Projection {
    pub(crate) expression: String,
    pub(crate) names: HashMap<String, String>,
}

impl Projection {
    pub(crate) fn includes(&self, attribute: &str) -> bool {
        let named = |path: &str| self.names.get(path).map_or(path, String::as_str) == attribute;
        // Keys are scalars, so a path into one is no concern of ours.
        self.expression.split(',').map(str::trim).any(named)
    }

    /// Adds only the attributes that are missing, as DynamoDB refuses paths that overlap.
    pub(crate) fn with<'a>(&self, attributes: impl Iterator<Item = &'a String>) -> Self {
        let mut wider = self.clone();
        for attribute in attributes.filter(|attribute| !self.includes(attribute)) {
            let mut placeholder = String::from("#key");
            while wider.names.contains_key(&placeholder) {
                placeholder.push('_');
            }
            wider.expression = format!("{}, {placeholder}", wider.expression);
            wider.names.insert(placeholder, attribute.clone());
        }
        wider
    }
}
