//! A plugin that is a program. It speaks over a loopback connection, which every language has on every system, and
//! which nothing that it prints can reach.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};

const KEY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub is_quiet: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

/// 128 random bits, as hexadecimal digits.
pub(crate) fn make_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Anyone on the machine can connect, and only the program has the key.
pub(crate) fn accept(listener: TcpListener, key: &str) -> io::Result<TcpStream> {
    loop {
        let (mut stream, _) = listener.accept()?;
        stream.set_read_timeout(Some(KEY_TIMEOUT))?;
        let mut given = vec![0; key.len()];
        if stream.read_exact(&mut given).is_ok() && given == key.as_bytes() {
            stream.set_read_timeout(None)?;
            stream.set_nodelay(true)?;
            return Ok(stream);
        }
    }
}
