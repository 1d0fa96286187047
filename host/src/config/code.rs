//! Works in Python or JavaScript that are given as files or modules, and the command that runs them.

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::paths::absolute;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Language {
    Python,
    Node,
}

#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub language: Language,
    /// Absolute paths, and Python's modules.
    pub words: Vec<String>,
}

impl Language {
    pub fn of_file(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "py" => Some(Self::Python),
            "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" => Some(Self::Node),
            _ => None,
        }
    }
}

impl Code {
    /// One for each language that `given` has. Relative paths start at `base`.
    pub fn sort(given: &[String], base: &Path) -> Result<Vec<Self>, String> {
        let mut python = Self { language: Language::Python, words: Vec::new() };
        let mut node = Self { language: Language::Node, words: Vec::new() };
        for word in given {
            let file = || absolute(&base.join(word)).display().to_string();
            match Language::of_file(word.as_ref()) {
                Some(Language::Python) => python.words.push(file()),
                Some(Language::Node) => node.words.push(file()),
                None if is_module(word) => python.words.push(word.clone()),
                None => {
                    return Err(format!(
                        "{word:?} is neither a file of Python or JavaScript nor a module; write it like tasks.py, \
                         shop.tasks or dist/tasks.js"
                    ));
                }
            }
        }
        Ok([python, node].into_iter().filter(|code| !code.words.is_empty()).collect())
    }

    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.words.iter().map(Path::new).filter(|path| path.is_absolute())
    }

    /// That of its first file, without the extension, or of its first module.
    pub fn name(&self) -> String {
        match Path::new(&self.words[0]) {
            file if file.is_absolute() => file.file_stem().unwrap_or_default().display().to_string(),
            _ => self.words[0].clone(),
        }
    }

    pub fn command(&self) -> Result<Vec<String>, String> {
        let start = match self.language {
            Language::Python => vec![python(), "-m".into(), "workrole".into()],
            Language::Node => {
                let file = Path::new(&self.words[0]);
                let missing =
                    || format!("no node_modules above {} has the package; `npm install workrole`", file.display());
                let package = node_package(file).ok_or_else(missing)?;
                vec![program_in("WORKROLE_NODE").unwrap_or("node".into()), package.join("src/load.js")]
            }
        };
        Ok(start.iter().map(|word| word.display().to_string()).chain(self.words.clone()).collect())
    }
}

fn is_module(word: &str) -> bool {
    word.split('.').all(|name| {
        name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    })
}

/// A bare name is left for the `PATH`.
fn program_in(variable: &str) -> Option<PathBuf> {
    let program = PathBuf::from(env::var_os(variable).filter(|value| !value.is_empty())?);
    Some(if program.components().count() > 1 { absolute(&program) } else { program })
}

/// pip puts this program beside the Python of its environment, which need not be the active one.
fn python() -> PathBuf {
    if let Some(program) = program_in("WORKROLE_PYTHON") {
        return program;
    }
    let name = if cfg!(windows) { "python.exe" } else { "python3" };
    match env::current_exe().map(|own| own.with_file_name(name)) {
        Ok(beside) if beside.is_file() => beside,
        _ => name.into(),
    }
}

/// The copy of our package that Node would give to an import in this file or folder.
pub(crate) fn node_package(from: &Path) -> Option<PathBuf> {
    from.ancestors().map(|folder| folder.join("node_modules/workrole")).find(|package| package.is_dir())
}
