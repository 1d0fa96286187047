//! A work's own `settings`, in which `{ env = "NAME" }` stands for that variable's text.

use serde_json::Value;
use workrole_plugin::__private::protocol::Json;

use super::{
    redaction::hide,
    value::{read_variable, variable},
};

#[derive(Clone, Default)]
pub(crate) struct Settings(pub(super) toml::Table);

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.keys()).finish()
    }
}

impl Settings {
    /// Only a host reads the variables, so that `status` and `enqueue` work without the secrets.
    pub fn resolve(&self) -> Result<Json, String> {
        serde_json::value::to_raw_value(&object(&self.0)?).map_err(|error| error.to_string())
    }
}

fn object(table: &toml::Table) -> Result<Value, String> {
    table.iter().map(|(key, value)| Ok((key.clone(), json(value)?))).collect()
}

fn json(value: &toml::Value) -> Result<Value, String> {
    if let Some(name) = variable(value) {
        let secret = read_variable(name)?;
        hide(&secret);
        return Ok(secret.into());
    }
    Ok(match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(values) => values.iter().map(json).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => object(table)?,
    })
}
