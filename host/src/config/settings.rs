//! A work's own `settings`, in which `{ env = "NAME" }` stands for that variable's text.

use serde_json::Value;
use workrole_plugin::__private::protocol::Json;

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
        serde_json::value::to_raw_value(&object(&self.0, &mut Vec::new())?).map_err(|error| error.to_string())
    }

    /// Hides what came from the environment, in a message that may quote a setting.
    pub fn redact(&self, message: &str) -> String {
        let mut secrets = Vec::new();
        _ = object(&self.0, &mut secrets);
        let spellings = secrets.iter().filter(|secret| !secret.is_empty());
        let spellings = spellings.flat_map(|secret| [secret.escape_debug().to_string(), secret.clone()]);
        spellings.fold(message.into(), |message, secret| message.replace(&secret, "***"))
    }
}

/// The name in `{ env = "NAME" }`.
pub(super) fn variable(value: &toml::Value) -> Option<&str> {
    value.as_table().filter(|table| table.len() == 1)?.get("env")?.as_str()
}

pub(super) fn read(variable: &str) -> Result<String, String> {
    std::env::var(variable).map_err(|_| format!("the environment variable {variable} is not set, or not UTF-8; set it"))
}

fn object(table: &toml::Table, secrets: &mut Vec<String>) -> Result<Value, String> {
    table.iter().map(|(key, value)| Ok((key.clone(), json(value, secrets)?))).collect()
}

fn json(value: &toml::Value, secrets: &mut Vec<String>) -> Result<Value, String> {
    if let Some(name) = variable(value) {
        return read(name).inspect(|secret| secrets.push(secret.clone())).map(Value::from);
    }
    Ok(match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(values) => values.iter().map(|value| json(value, secrets)).collect::<Result<_, _>>()?,
        toml::Value::Table(table) => object(table, secrets)?,
    })
}
