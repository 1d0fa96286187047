//! `workrole new`: a plugin's project.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use workrole_plugin::__private::limits::excerpt;

use super::output;
use crate::{Error, Result};

/// The path and the content of each of our own source files; see `build.rs`.
static SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

const VENDOR: &str = "vendor/workrole";
const RUST: &[(&str, &str)] = &[
    ("Cargo.toml", include_str!("Cargo.toml.in")),
    ("src/lib.rs", include_str!("lib.rs.in")),
    ("workrole.toml", include_str!("workrole.toml.in")),
    (".gitignore", "/target\n/workrole.db*\n"),
];
const PYTHON: &[(&str, &str)] = &[
    ("tasks.py", include_str!("python/tasks.py.in")),
    ("test_tasks.py", include_str!("python/test_tasks.py.in")),
    ("workrole.toml", include_str!("python/workrole.toml.in")),
    ("requirements.txt", concat!("workrole==", env!("CARGO_PKG_VERSION"), "\n")),
    (".gitignore", "__pycache__\n/.venv\n/workrole.db*\n"),
];
const TYPESCRIPT: &[(&str, &str)] = &[
    ("package.json", include_str!("typescript/package.json.in")),
    ("tsconfig.json", include_str!("typescript/tsconfig.json.in")),
    ("src/tasks.ts", include_str!("typescript/tasks.ts.in")),
    ("src/tasks.test.ts", include_str!("typescript/tasks.test.ts.in")),
    ("workrole.toml", include_str!("typescript/workrole.toml.in")),
    (".gitignore", "/dist\n/node_modules\n/workrole.db*\n"),
];
/// The names of the builtins. Our crates bear these and the others after `workrole-`.
const BUILTINS: [&str; 6] = ["exec", "exec-once", "exec-poll", "watch-folder", "email", "webhook"];
const CRATES: [&str; 4] = ["abi", "macros", "plugin", "tls"];

#[derive(clap::Args)]
pub(super) struct Args {
    /// The name of the work and of the folder
    name: String,
    /// In Python, and not in Rust
    #[arg(long, conflicts_with = "typescript")]
    python: bool,
    /// In TypeScript, and not in Rust
    #[arg(long)]
    typescript: bool,
}

/// What a project in one language is made of, and the commands that its user is told.
struct Language {
    templates: &'static [(&'static str, &'static str)],
    vendored: &'static [(&'static str, &'static [u8])],
    /// The file that has the work.
    work: &'static str,
    /// The lines that come before `run`, with the indent of the next.
    build: &'static str,
    program: &'static str,
    test: &'static str,
}

impl Language {
    fn choose(python: bool, typescript: bool) -> Self {
        if python {
            let test = "python3 -m unittest";
            return Self { templates: PYTHON, vendored: &[], work: "tasks.py", build: "", program: "workrole", test };
        }
        if typescript {
            return Self {
                templates: TYPESCRIPT,
                vendored: &[],
                work: "src/tasks.ts",
                build: "npm install\n    npm run build\n    ",
                program: "npx workrole",
                test: "npm test",
            };
        }
        let builds_elsewhere = ["CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR"].map(std::env::var_os) != [None, None];
        let build = if builds_elsewhere { "cargo build --target-dir target\n    " } else { "cargo build\n    " };
        Self { templates: RUST, vendored: SOURCES, work: "src/lib.rs", build, program: "workrole", test: "cargo test" }
    }
}

pub(super) fn run(Args { name, python, typescript }: &Args) -> Result<()> {
    check(name)?;
    let language = Language::choose(*python, *typescript);
    let folder = Path::new(name);
    fs::create_dir(folder).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Error::conflict(format!("{name} exists already; choose another name")),
        _ => Error::failed(format!("cannot create {name}: {error}")),
    })?;
    if let Err(error) = fill(folder, name, &language) {
        _ = fs::remove_dir_all(folder);
        return Err(Error::failed(format!("cannot write into {name}: {error}")));
    }
    let Language { work, build, program, test, .. } = language;
    output::print(&format!(
        "Created the plugin {name}; its work is in {name}/{work}. To run it:\n\n    \
         cd {name}\n    {build}{program} run\n\n\
         In that folder, `{program} call {name}` then sends it a request, and `{test}` tests it.\n"
    ))
}

/// The name must suit a work, a crate and a folder alike.
fn check(name: &str) -> Result<()> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if !is_word || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name.len() > 64 {
        return Err(Error::invalid(format!(
            "{:?} cannot name a crate; use up to 64 ASCII letters, digits, `-` and `_`, with a letter first",
            excerpt(name)
        )));
    }
    if ["alloc", "core", "crate", "proc-macro", "proc_macro", "self", "std", "super", "test"].contains(&name) {
        return Err(Error::invalid(format!(
            "Rust keeps the name {name:?} for itself; choose another, such as my-{name}"
        )));
    }
    let plain = name.to_lowercase().replace('_', "-");
    let is_ours = plain.strip_prefix("workrole-").is_some_and(|it| CRATES.contains(&it) || BUILTINS.contains(&it));
    if is_ours || plain == "workrole" || BUILTINS.contains(&name) {
        return Err(Error::invalid(format!("{name:?} names a part of workrole; choose another, such as my-{name}")));
    }
    Ok(())
}

/// The package that is installed in or above the current folder, which no registry need have.
fn installed_node_package() -> Option<String> {
    let here = std::env::current_dir().ok()?;
    let package = crate::config::node_package(&here)?;
    let steps = here.strip_prefix(package.parent()?.parent()?).ok()?.components().count() + 1;
    Some(format!("file:{}node_modules/workrole", "../".repeat(steps)))
}

fn fill(folder: &Path, name: &str, language: &Language) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let source = |path: &str| match SOURCES {
        [] => format!("version = {version:?}"),
        _ => format!("path = \"{VENDOR}/{path}\""),
    };
    let words = [
        ("@NAME@", name.into()),
        ("@LIBRARY@", name.to_lowercase().replace('-', "_")),
        ("@PLUGIN_API@", source("plugin-api")),
        ("@HOST@", source("host")),
        ("@PACKAGE@", installed_node_package().unwrap_or(version.into())),
    ];
    for (path, template) in language.templates {
        let mut text = template.to_string();
        for (mark, word) in &words {
            text = text.replace(mark, word);
        }
        write(folder.join(path), text.as_bytes())?;
    }
    for (path, content) in language.vendored {
        // Cargo keeps to the versions in a lock file that it finds, and these are the ones that were tested.
        let base = if *path == "Cargo.lock" { folder.into() } else { folder.join(VENDOR) };
        write(base.join(path), content)?;
    }
    Ok(())
}

fn write(path: PathBuf, content: &[u8]) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(path, content)
}
