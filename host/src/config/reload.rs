//! What a reload cannot change.

use super::Config;
use crate::{Result, store::Location};

impl Config {
    /// Takes from a running host's configuration what only a restart can change, and names the keys that differed.
    pub(crate) fn keep_fixed(&mut self, running: &Self) -> Result<Vec<String>> {
        let store = std::mem::replace(&mut self.store, running.store.clone())?;
        self.schema.clone_from(&running.schema);
        let mut differing = Differing::default();
        match (&store, &running.store) {
            (_, Ok(old)) if store == *old => {}
            (Location::Postgres { url, schema }, Ok(Location::Postgres { url: old_url, schema: old_schema })) => {
                differing.compare("store", url, old_url);
                differing.compare("schema", schema, old_schema);
            }
            _ => differing.keys.push("store".into()),
        }
        differing.restore("encryption_keys", &mut self.encryption_keys, &running.encryption_keys);
        differing.restore("name", &mut self.name, &running.name);
        differing.restore("isolation", &mut self.isolation, &running.isolation);
        differing.restore("lease", &mut self.lease, &running.lease);
        differing.restore("watchdog", &mut self.watchdog, &running.watchdog);
        differing.restore("store_outage", &mut self.store_outage, &running.store_outage);
        Ok(differing.keys)
    }
}

#[derive(Default)]
struct Differing {
    keys: Vec<String>,
}

impl Differing {
    fn compare<T: PartialEq>(&mut self, key: &str, new: &T, old: &T) {
        if new != old {
            self.keys.push(key.into());
        }
    }

    fn restore<T: Clone + PartialEq>(&mut self, key: &str, new: &mut T, old: &T) {
        self.compare(key, new, old);
        new.clone_from(old);
    }
}
