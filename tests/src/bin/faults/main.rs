//! The fault run: `faults sqlite|postgres FAULTS JOBS SEED`.
//!
//! Three hosts work while producers enqueue and faults strike. Then a checker compares the store with what the
//! producers were told. The seed fixes the faults and their order; what each one meets is up to the machine.

#[cfg(unix)]
mod chaos;
#[cfg(unix)]
mod check;
#[cfg(unix)]
mod overlaps;
#[cfg(unix)]
mod producers;

use std::process::ExitCode;

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let numbers: Result<Vec<u64>, _> = words.iter().skip(1).map(|word| word.parse()).collect();
    match (words.first().map(String::as_str), numbers.as_deref()) {
        #[cfg(unix)]
        (Some(store @ ("sqlite" | "postgres")), Ok(&[faults @ 1..=1_000_000, jobs @ 1..=100_000_000, seed])) => {
            run(store == "postgres", faults, jobs, seed)
        }
        _ => {
            eprintln!("usage, on Unix: faults sqlite|postgres FAULTS JOBS SEED");
            ExitCode::from(2)
        }
    }
}

#[cfg(unix)]
fn run(on_postgres: bool, faults: u64, jobs: u64, seed: u64) -> ExitCode {
    let start = std::time::Instant::now();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut cluster = chaos::Cluster::start(on_postgres, seed, runtime.handle());
    let producers = producers::Producers::start(cluster.project.store(), runtime.handle());
    // Jobs are let in a share at a time, so that every fault meets work however fast the machine is.
    for fault in 1..=faults {
        producers.allow((jobs * fault).div_ceil(faults));
        cluster.inject_fault();
        cluster.wait(|status| producers.have_caught_up() && chaos::unfinished(status) <= (jobs / faults).max(100));
    }
    // Its last signals wait for hosts, which must be thawed meanwhile.
    let finishing = runtime.spawn(producers.finish());
    cluster.wait(|_| finishing.is_finished());
    let acknowledged = runtime.block_on(finishing).unwrap();
    cluster.wait(|status| chaos::unfinished(status) + status.closed_batches == 0);
    cluster.stop();

    let report = runtime.block_on(check::check(&cluster.client, &acknowledged, &cluster.seen)).unwrap();
    println!("{faults} faults in {:.0?}: {:?}", start.elapsed(), cluster.faults);
    println!("{}", report.summary);
    for violation in report.violations.iter().take(20) {
        println!("VIOLATION: {violation}");
    }
    println!("{} violations", report.violations.len());
    if report.violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
