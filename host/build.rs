//! Embeds the sources that a plugin is built from, so that `workrole new` needs neither a registry nor a checkout.
//! A package from a registry has no workspace around it: it embeds nothing, and `new` then names versions.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

const WORKSPACE_FILES: [&str; 4] = ["Cargo.toml", "Cargo.lock", "LICENSE-APACHE", "LICENSE-MIT"];
/// Named one by one, so that no store or configuration that lies in a checkout ends up in the program.
const CRATE_PARTS: [&str; 5] = ["Cargo.toml", "askama.toml", "build.rs", "src", "templates"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let folder = |variable| PathBuf::from(env::var_os(variable).expect("cargo sets it"));
    let host = folder("CARGO_MANIFEST_DIR");
    let root = host.parent().unwrap_or(&host);
    let mut files = Vec::new();
    if root.join("plugin-api/abi/Cargo.toml").exists() {
        let mut crates =
            ["host", "plugin-api", "plugin-api/abi", "plugin-api/macros", "tls"].map(|it| root.join(it)).to_vec();
        // Cargo reads the manifests of the builtins even when their features are off.
        crates.extend(entries(&root.join("plugins"))?);
        let parts = crates.iter().flat_map(|folder| CRATE_PARTS.map(|part| folder.join(part)));
        for path in parts.chain(WORKSPACE_FILES.map(|file| root.join(file))).filter(|path| path.exists()) {
            println!("cargo::rerun-if-changed={}", path.display());
            collect(path, &mut files)?;
        }
    }
    let row = |file: &PathBuf| {
        let name = file.strip_prefix(root).unwrap_or(file).to_string_lossy().replace('\\', "/");
        format!("({name:?}, include_bytes!({file:?})),\n")
    };
    fs::write(folder("OUT_DIR").join("sources.rs"), format!("&[\n{}]", files.iter().map(row).collect::<String>()))
}

fn collect(path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if path.is_dir() {
        return entries(&path)?.into_iter().try_for_each(|entry| collect(entry, files));
    }
    files.push(path);
    Ok(())
}

/// Sorted, for a build that repeats, and without what editors leave.
fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}
