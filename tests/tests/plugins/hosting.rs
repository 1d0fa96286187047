//! The four ways to host a drop-in: the binary or an application, with or without isolation.

use tokio::runtime::Runtime;
use workrole::Host;
use workrole_tests::*;

#[derive(Clone, Copy)]
pub struct Hosting {
    pub embedded: bool,
    pub isolated: bool,
}

/// A host in the background, until it is dropped.
pub enum Running {
    Binary(Process),
    Embedded { _host: Host, _runtime: Runtime },
}

impl Running {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Binary(process) => process.pid(),
            Self::Embedded { .. } => std::process::id(),
        }
    }
}

impl Hosting {
    /// `HERE` in the configuration becomes the `folder` setting, which an application's works need: the library never
    /// changes the directory.
    pub fn project(self, config: &str) -> Project {
        let project = Project::misbehaving("").with_plugin("typed");
        let isolation = if self.isolated { "process" } else { "none" };
        let config = format!("isolation = '{isolation}'\n{config}\n[work.do]\nsettings = {{ HERE }}");
        project.configure(&config.replace("HERE", &format!("folder = {}", json!(project.folder()))));
        project
    }

    pub fn start(self, project: &Project) -> Running {
        if !self.embedded {
            return Running::Binary(project.start());
        }
        let runtime = Runtime::new().unwrap();
        let host = runtime.block_on(Host::new(project.config())).unwrap();
        let running = host.clone();
        runtime.spawn(async move { running.run().await });
        Running::Embedded { _host: host, _runtime: runtime }
    }

    /// Runs until idle. The error is all that the host said.
    pub fn drain(self, project: &Project) -> Result<(), String> {
        if !self.embedded {
            let output = project.run(&["run", "--until-idle"]);
            return if output.code == Some(0) { Ok(()) } else { Err(output.stderr) };
        }
        let drained = async { Host::new(project.config()).await?.run_until_idle().await };
        let ended = Runtime::new().unwrap().block_on(async { tokio::time::timeout(PATIENCE, drained).await });
        ended.expect("the host did not become idle").map_err(|error| error.to_string())
    }
}

/// Makes four tests of each function that takes a [`Hosting`].
macro_rules! however_hosted {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::hosting::Hosting;

            #[test]
            fn binary_isolated() {
                super::$test(Hosting { embedded: false, isolated: true });
            }

            #[test]
            fn binary_in_process() {
                super::$test(Hosting { embedded: false, isolated: false });
            }

            #[test]
            fn embedded_isolated() {
                super::$test(Hosting { embedded: true, isolated: true });
            }

            #[test]
            fn embedded_in_process() {
                super::$test(Hosting { embedded: true, isolated: false });
            }
        }
    )*};
}
pub(crate) use however_hosted;
