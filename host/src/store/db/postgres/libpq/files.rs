//! The files that libpq reads: services, passwords, and the default certificates.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Once,
};

use super::url::Pairs;
use crate::{Error, Result, paths::from_start};

/// A file of the user's, by its path from home on Unix and from `%APPDATA%\postgresql` on Windows.
fn in_home(unix: &str, windows: &str) -> Option<PathBuf> {
    if cfg!(windows) {
        Some(Path::new(&std::env::var_os("APPDATA")?).join("postgresql").join(windows))
    } else {
        Some(std::env::home_dir()?.join(unix))
    }
}

/// A default file for TLS, if it is there.
pub(super) fn tls_default(name: &str) -> Option<PathBuf> {
    in_home(&format!(".postgresql/{name}"), name).filter(|path| path.exists())
}

/// The parameters of a service, from the user's file or else the system's.
pub(super) fn service(name: &str, file: Option<&str>) -> Result<Pairs> {
    let user =
        file.map(from_start).or_else(|| in_home(".pg_service.conf", ".pg_service.conf").filter(|it| it.exists()));
    // libpq has its folder compiled in. These are those of Debian, of PostgreSQL's own RPMs, and of Red Hat.
    let folders = match std::env::var_os("PGSYSCONFDIR") {
        Some(folder) => vec![from_start(folder)],
        None => ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"].map(PathBuf::from).into(),
    };
    let system = folders.iter().map(|folder| folder.join("pg_service.conf")).find(|path| path.exists());
    for path in user.into_iter().chain(system) {
        let refuse = |why| Error::config(format!("cannot use the service file {}: {why}", path.display()));
        let text = fs::read_to_string(&path).map_err(|error| refuse(error.to_string()))?;
        if let Some(pairs) = section(&text, name).map_err(refuse)? {
            return Ok(pairs);
        }
    }
    Err(Error::config(format!(
        "the store's service {name:?} is not defined; add it to ~/.pg_service.conf, or name its file in PGSERVICEFILE"
    )))
}

fn section(text: &str, name: &str) -> Result<Option<Pairs>, String> {
    let mut lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|(line, _)| line.starts_with(&format!("[{name}]"))) {
        return Ok(None);
    }
    let mut pairs = Pairs::new();
    for (line, number) in lines.take_while(|(line, _)| !line.starts_with('[')) {
        match line.split_once('=') {
            _ if line.starts_with("ldap") => {
                return Err(format!("line {number} looks up LDAP, which is not supported"));
            }
            Some(("service" | "servicefile", _)) => return Err(format!("line {number} names another service")),
            Some((key, value)) if !key.contains(' ') => _ = pairs.entry(key.into()).or_insert(value.into()),
            _ => return Err(format!("line {number} is not name=value, without spaces")),
        }
    }
    pairs.retain(|_, value| !value.is_empty());
    Ok(Some(pairs))
}

/// The password for a host, port, database and user. As in libpq, a file that cannot be used gives none.
pub(super) fn password(file: Option<&str>, wanted: [&str; 4]) -> Option<String> {
    static WARNING: Once = Once::new();
    let path = file.map(from_start).or_else(|| in_home(".pgpass", "pgpass.conf"))?;
    match read_private(&path) {
        Ok(text) => text.lines().find_map(|line| password_in(line, wanted)),
        Err(_) if file.is_none() && !path.exists() => None,
        Err(error) => {
            WARNING.call_once(|| tracing::warn!("the password file {} is not used: {error}", path.display()));
            None
        }
    }
}

fn read_private(path: &Path) -> io::Result<String> {
    #[cfg(unix)]
    if fs::metadata(path).map(|file| file.is_file() && std::os::unix::fs::MetadataExt::mode(&file) & 0o077 != 0)? {
        return Err(io::Error::other("others have access to it; run `chmod 600` on it"));
    }
    Ok(String::from_utf8_lossy(&fs::read(path)?).into())
}

fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = Some(line).filter(|line| !line.starts_with('#'))?.chars();
    let mut field = || {
        let is_any = rest.as_str().starts_with("*:");
        let mut text = String::new();
        loop {
            match rest.next() {
                Some('\\') => text.push(rest.next().unwrap_or('\\')),
                Some(':') | None => return (is_any, text),
                Some(other) => text.push(other),
            }
        }
    };
    let matches = wanted.iter().all(|wanted| {
        let (is_any, text) = field();
        is_any || text == *wanted
    });
    Some(field().1).filter(|password| matches && !password.is_empty())
}

/// For `crate::fuzz`: any password can be written in the password file, and no service gets a value of another.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_libpq_files(text: &str) {
    let wanted = ["db", "5432", "app", "ada"];
    password_in(text, wanted);
    let escaped = text.replace('\\', "\\\\").replace(':', "\\:");
    assert_eq!(password_in(&format!("*:*:app:ada:{escaped}"), wanted).unwrap_or_default(), text);

    // An example has one line.
    let own = format!("[app]\n{}", text.replace('|', "\n"));
    assert_eq!(section(&format!("{own}\n[other]\npassword=secret"), "app"), section(&own, "app"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_line_of_the_password_file() {
        for (line, password) in [
            (r"\:\:1:5432:app:ada:a\:b\\c:rest", Some(r"a:b\c")),
            ("*:*:*:ada:*", Some("*")),
            (r"\*:*:*:*:no", None),
            ("*:5433:*:*:no", None),
            ("#*:*:*:*:no", None),
            ("*:*:app", None),
        ] {
            assert_eq!(password_in(line, ["::1", "5432", "app", "ada"]).as_deref(), password, "{line}");
        }
    }

    #[test]
    fn reads_a_section_of_the_service_file() {
        let text =
            "[apple]\nhost=no\n[app]\r\n # note\n host=a\nhost=b\noptions=-c x=1\n[bad]\nhost = a\n[far]\nldap://x";
        let pairs = [("host", "a"), ("options", "-c x=1")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!((section(text, "app"), section(text, "ap")), (Ok(Some(pairs.into())), Ok(None)));
        assert!(section(text, "bad").unwrap_err().contains("line 9"));
        assert!(section(text, "far").unwrap_err().contains("LDAP"));
    }
}
