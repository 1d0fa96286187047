//! Users' values to and from JSON.

mod finite;
mod unfit;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Error, Result, limits, protocol::Json};
pub(crate) use finite::write;
pub use unfit::without_types;

pub(crate) const SETTINGS: &str = "settings";

/// Reads JSON as `T`, naming the field that does not fit. Only a setting's value is shown.
///
/// A job's error is not permanent: in a rolling deploy, its next attempt may meet newer code.
pub fn decode<T: DeserializeOwned>(what: &str, json: &RawValue) -> Result<T> {
    // Tracking the path costs time, so it is done only for a value that is known to be wrong.
    serde_json::from_str(json.get()).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.get())).map_err(|error| {
            let path = error.path().clone();
            let error = error.into_inner();
            let reason = error.to_string().replace(&format!(" at line {} column {}", error.line(), error.column()), "");
            let at = |place: &str| if path.iter().next().is_none() { String::new() } else { format!(" at `{place}`") };
            if what == SETTINGS {
                return Error::permanent(format!("cannot read the {what}{}: {reason}", at(&path.to_string())));
            }
            let (place, reason) = unfit::without_data::<T>(json.get(), &path, &reason);
            Error::new(format!("cannot read the {what}{}: {reason}", at(&place)))
        })
    })
}

pub(crate) fn encode(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Json> {
    let json =
        write(value).map_err(|error| Error::permanent(format!("the {what} cannot be written as JSON: {error}")))?;
    limits::json(what, json.get()).map_err(Error::permanent)?;
    Ok(json)
}
