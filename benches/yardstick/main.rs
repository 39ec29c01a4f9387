//! Runs the same workloads against Darter and its peers, in turn, and prints medians and ratios.
//!
//! `docs/performance.md` describes the method.

mod args;
mod bridge;
mod broker;
mod client;
mod cluster;
mod costs;
mod directory;
mod figures;
mod footprint;
mod growth;
mod hostile;
mod jetstream;
mod kind;
mod logins;
mod nodes;
mod probe;
mod process;
mod readings;
mod relay;
mod rules;
mod scale;
mod sinks;
mod soak;
mod store;
mod streams;
mod traffic;
mod transport;
mod users;
mod workloads;

use std::path::{Path, PathBuf};
use std::thread;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

use self::args::Args;
use self::broker::Broker;
use self::figures::{Figures, medians};
use self::kind::Kind;
use self::workloads::{WORKLOADS, Workload};

#[derive(Parser)]
struct Options {
    /// The workloads to run; by default, all but the soak
    #[arg(value_parser = WORKLOADS.map(|workload| workload.name))]
    workloads: Vec<String>,
    /// The programs to compare with; by default, flashmq, mosquitto and nats-server if they are on PATH, and relay
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    peers: Option<Vec<PathBuf>>,
    /// The darter to measure, in place of the one that Cargo has built
    #[arg(long, default_value = env!("CARGO_BIN_EXE_darter"), hide_default_value = true)]
    darter: PathBuf,
    /// Replace an argument of the workloads, such as count=1000
    #[arg(long, value_name = "KEY=NUMBER")]
    set: Vec<String>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// Let the broker use every core
    #[arg(long)]
    unpinned: bool,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
    /// Be the relay, with these arguments
    #[arg(long, hide = true)]
    relay: Option<String>,
}

fn main() {
    let options = Options::parse();
    if let Some(words) = &options.relay {
        return relay::serve(&Args::parse(words));
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut programs = vec![std::path::absolute(&options.darter).unwrap()];
    programs.extend(options.peers.clone().unwrap_or_else(installed_peers));
    let is_wanted = |workload: &&Workload| {
        (options.workloads.is_empty() && workload.name != "soak")
            || options.workloads.iter().any(|name| name == workload.name)
    };
    WORKLOADS.iter().filter(is_wanted).for_each(|workload| compare(workload, &programs, &options));
}

fn installed_peers() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let find = |name| std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    ["flashmq", "mosquitto", "nats-server"].into_iter().filter_map(find).chain(["relay".into()]).collect()
}

/// The brokers alternate, so that a change in the machine's speed affects all alike.
fn compare(workload: &Workload, programs: &[PathBuf], options: &Options) {
    let programs = Vec::from_iter(programs.iter().filter(|program| workload.runs_on(Kind::of(program))));
    let mut runs = vec![Vec::new(); programs.len()];
    for _ in 0..options.runs {
        for (program, runs) in programs.iter().zip(&mut runs) {
            runs.push(measure(workload, program, options));
        }
    }
    println!("{} ({})", workload.name, workload.figure);
    let mut ours = None;
    for (index, (program, runs)) in programs.iter().zip(runs).enumerate() {
        let label = program.file_name().unwrap_or_default().to_string_lossy();
        let Some(runs) = runs.into_iter().collect::<Option<Vec<_>>>() else {
            println!("  {label:12} does not count");
            continue;
        };
        let mut figures = medians(&runs);
        let place = figures.iter().position(|(name, _)| *name == workload.figure).unwrap();
        let ((_, value), all) = (figures.remove(place), runs.iter().map(|figures| figures[place].1));
        let spread = format!("{}..{}", number(all.clone().fold(value, f64::min)), number(all.fold(value, f64::max)));
        let ratio = ours.map(|ours| if workload.figure.starts_with("per_") { ours / value } else { value / ours });
        let ratio = ratio.map(|ratio: f64| format!("x{ratio:.2}")).unwrap_or_default();
        let rest = Vec::from_iter(figures.iter().map(|&(name, value)| format!("{name}={}", number(value))));
        println!("  {label:12} {:>10} {ratio:>7} {spread:>19}   {}", number(value), rest.join(" "));
        ours = ours.or((index == 0).then_some(value));
    }
}

/// A run that loses or reorders anything panics, says why, and does not count.
fn measure(workload: &Workload, program: &Path, options: &Options) -> Option<Figures> {
    let run = || {
        let args = Args::parse(&format!("{} {}", workload.arguments, options.set.join(" ")));
        let pinned = !options.unpinned && !args.has("unpinned") && !args.has("cluster");
        let mut broker = Broker::start(program, args, pinned);
        if pinned {
            let mut second = CpuSet::new();
            second.set(1);
            sched_setaffinity(None, &second).expect("pinning takes two cores");
        }
        (workload.run)(&mut broker)
    };
    thread::scope(|scope| scope.spawn(run).join().ok())
}

fn number(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { 0 })
}
