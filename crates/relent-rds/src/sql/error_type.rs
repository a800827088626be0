//! Finds the database's error inside the error that a closure returned.

use std::error::Error;

use sqlx::error::DatabaseError;

pub(super) enum ErrorType<E> {
    Direct(fn(&E) -> Option<&sqlx::Error>),
    #[cfg_attr(not(feature = "anyhow"), expect(dead_code))]
    Chain(fn(&E) -> &(dyn Error + 'static)),
}

impl<E> ErrorType<E> {
    pub(super) fn find<'a>(
        &self,
        error: &'a E,
    ) -> (Option<&'a sqlx::Error>, Option<&'a (dyn DatabaseError + 'static)>) {
        let (driver, bare) = match self {
            Self::Direct(driver_error) => (driver_error(error), None),
            Self::Chain(outermost) => {
                let chain = || std::iter::successors(Some(outermost(error)), |error| (*error).source());
                // A transparent wrapper hides the `sqlx::Error`, and shows only its source.
                (
                    chain().find_map(<dyn Error>::downcast_ref),
                    chain().find_map(<dyn Error>::downcast_ref::<Box<dyn DatabaseError>>),
                )
            }
        };
        (driver, driver.and_then(sqlx::Error::as_database_error).or(bare.map(|error| &**error)))
    }
}

// Derived, these would require them of `E`.
impl<E> Clone for ErrorType<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for ErrorType<E> {}
