//! `family NAME...` writes its process id to the file NAME, starts itself for the other names, and never ends.

fn main() -> std::io::Result<()> {
    let names: Vec<_> = std::env::args().skip(1).collect();
    std::fs::write(&names[0], std::process::id().to_string())?;
    if names.len() > 1 {
        std::process::Command::new(std::env::current_exe()?).args(&names[1..]).status()?;
    }
    loop {
        std::thread::park();
    }
}
