//! Puts the results of a reply into the order of its request.

use std::collections::HashMap;
use std::hash::Hash;

use super::{BatchError, BatchResult};

/// For a reply that names entries by an id, in any order. `sent` has the id of each entry of the request.
///
/// An entry that the reply leaves out, or names twice, is in doubt.
///
/// ```
/// use relent::Class;
/// use relent::batch::match_by_id;
///
/// let results = match_by_id(["a", "b", "c"], [("c", Ok(3)), ("a", Ok(1))])?;
/// assert!(matches!(results[..], [Ok(1), Err(_), Ok(3)]));
/// assert_eq!(results[1].as_ref().unwrap_err().class(), Class::MayHaveApplied);
/// # Ok::<(), relent::batch::BatchError>(())
/// ```
///
/// # Errors
///
/// All are in doubt if the reply names no entry or one that was not sent, or if `sent` repeats an id.
pub fn match_by_id<Id: Hash + Eq, O>(
    sent: impl IntoIterator<Item = Id>,
    replied: impl IntoIterator<Item = (Id, Result<O, BatchError>)>,
) -> BatchResult<O> {
    let results = by_position(sent, replied)?;
    if !results.is_empty() && results.iter().all(Option::is_none) {
        return Err(BatchError::in_doubt("the reply names no entry"));
    }
    let left_out = || Err(BatchError::in_doubt("the reply does not name the entry"));
    Ok(results.into_iter().map(|result| result.unwrap_or_else(left_out)).collect())
}

/// For a reply that lists only the entries that failed, by id. All the others succeeded.
///
/// Make sure first that the reply is whole: an empty list here says that every entry is stored.
///
/// ```
/// use relent::Class;
/// use relent::batch::{BatchError, match_failures};
///
/// let results = match_failures(["a", "b", "c"], [("b", BatchError::new(Class::Throttled))])?;
/// assert!(matches!(results[..], [Ok(()), Err(_), Ok(())]));
/// assert!(match_failures(["a"], [("z", BatchError::new(Class::Throttled))]).is_err());
/// # Ok::<(), BatchError>(())
/// ```
///
/// # Errors
///
/// All are in doubt if the reply names an entry that was not sent, or if `sent` repeats an id.
pub fn match_failures<Id: Hash + Eq>(
    sent: impl IntoIterator<Item = Id>,
    failed: impl IntoIterator<Item = (Id, BatchError)>,
) -> BatchResult<()> {
    let results = by_position(sent, failed.into_iter().map(|(id, error)| (id, Err(error))))?;
    Ok(results.into_iter().map(|result| result.unwrap_or(Ok(()))).collect())
}

/// `None` for each entry that the reply does not name.
fn by_position<Id: Hash + Eq, O>(
    sent: impl IntoIterator<Item = Id>,
    replied: impl IntoIterator<Item = (Id, Result<O, BatchError>)>,
) -> Result<Vec<Option<Result<O, BatchError>>>, BatchError> {
    let mut positions = HashMap::new();
    for (position, id) in sent.into_iter().enumerate() {
        if positions.insert(id, position).is_some() {
            return Err(BatchError::in_doubt("two entries of the request have one id"));
        }
    }
    let mut results: Vec<Option<Result<O, BatchError>>> = positions.iter().map(|_| None).collect();
    for (id, result) in replied {
        let position = positions.get(&id);
        let position =
            position.ok_or_else(|| BatchError::in_doubt("the reply names an entry that was not sent"))?;
        results[*position] = Some(match results[*position] {
            None => result,
            Some(_) => Err(BatchError::in_doubt("the reply names the entry twice")),
        });
    }
    Ok(results)
}
