//! `workrole store`.

use std::{collections::BTreeMap, path::PathBuf};

use super::{
    global,
    output::{Format, count, line, table},
};
use crate::{
    Config, Error, ErrorKind, Result,
    store::{FORMAT, Keyring, Location, OldStore, Store, admin::copy::copy, existing_format},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Copy everything into an empty store, and check the counts; stop the hosts first
    Copy {
        /// The new store: a postgres:// URL or a SQLite file
        #[arg(long, value_name = "PATH|URL")]
        to: PathBuf,
        /// The schema of the new store, on PostgreSQL [default: that of the store]
        #[arg(long, value_name = "NAME", value_parser = global::schema)]
        to_schema: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Seal every value with the first of the encryption keys, so that the others can be dropped; hosts may run
    Reseal(Format),
    /// Bring the store to this release's format now; stop the hosts of earlier releases first
    Upgrade {
        /// Create the store if there is none
        #[arg(long)]
        create: bool,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub async fn run(self, config: Config) -> Result<()> {
        match self {
            Self::Copy { to, to_schema, format } => {
                let mut to = Config::default().store(to).lasting()?.store?;
                if let Some(schema) = to_schema.or(config.schema.filter(|_| to.is_postgres())) {
                    to = to.in_schema(&schema)?;
                }
                copy_to(config.store?, to, format).await
            }
            Self::Reseal(format) => reseal(&config, format).await,
            Self::Upgrade { create: false, format } => upgrade(&config, false, format).await,
            Self::Upgrade { create: true, format } => upgrade(&config.lasting()?, true, format).await,
        }
    }
}

/// It is an `ErrorKind::Config` if there is no store.
async fn format_of(location: Location) -> Result<i64> {
    tokio::task::spawn_blocking(move || existing_format(&location)).await.map_err(Error::failed)?
}

async fn reseal(config: &Config, format: Format) -> Result<()> {
    let location = config.store.clone()?;
    format_of(location.clone()).await?;
    // Not as a writer, which would bring in its key even if it is then refused.
    let client = global::connect(config, OldStore::Refuse).await?;
    let values = client.reseal().await?;
    let key = &config.keyring()?[0];
    let done =
        format!("Resealed {}. All of {location} is now sealed with the key {key}.", count(values as usize, "value"));
    format.print(&serde_json::json!({"resealed": values, "key": key.id}), |_| line(done))
}

async fn upgrade(config: &Config, create: bool, format: Format) -> Result<()> {
    let location = config.store.clone()?;
    let before = match format_of(location.clone()).await {
        Ok(before) => Some(before),
        Err(error) if create && error.kind() == ErrorKind::Config => None,
        Err(error) => return Err(error),
    };
    // A new store gets the keys, so that it takes no plain value even before its first host.
    let keys = if before.is_none() { config.keyring()? } else { Keyring::default() };
    Store::open(location.clone(), OldStore::Upgrade, keys).await?;
    let done = match before {
        None => format!("Created {location}, with format {FORMAT}."),
        Some(FORMAT) => format!("{location} has format {FORMAT} already, so nothing was changed."),
        Some(before) => format!("Upgraded {location} from format {before} to {FORMAT}."),
    };
    format.print(&serde_json::json!({"format": FORMAT, "before": before}), |_| line(done))
}

async fn copy_to(from: Location, to: Location, format: Format) -> Result<()> {
    let done = line(format!("Copied {from} to {to}, and the counts agree. Set `store` to the new one."));
    let tables = tokio::task::spawn_blocking(move || copy(&from, &to)).await.map_err(Error::failed)??;
    let rows = tables.iter().map(|(name, rows)| [name.to_string(), rows.to_string()]);
    let json = serde_json::json!({"rows": tables.iter().copied().collect::<BTreeMap<_, _>>()});
    format.print(&json, |_| format!("{}\n{done}", table(["TABLE", "ROWS"], rows)))
}
