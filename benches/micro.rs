//! The codec and the matcher alone: `cargo bench --bench micro`.

use darter::internals::{self, Matcher};
use divan::counter::ItemsCount;
use divan::{Bencher, black_box};

fn main() {
    divan::main();
}

#[divan::bench(args = ["3.1.1", "5.0"])]
fn decode(bencher: Bencher, version: &str) {
    let (mut stream, is_v5) = (Vec::new(), version == "5.0");
    (0..BATCH).for_each(|_| internals::encode(&topic(42), &[0; 64], is_v5, &mut stream));
    bencher
        .counter(ItemsCount::new(BATCH))
        .bench(|| assert_eq!(internals::decode([black_box(&*stream)], is_v5), BATCH));
}

#[divan::bench(args = ["3.1.1", "5.0"])]
fn encode(bencher: Bencher, version: &str) {
    let (topic, mut out, is_v5) = (topic(42), Vec::new(), version == "5.0");
    bencher.counter(ItemsCount::new(BATCH)).bench_local(|| {
        out.clear();
        (0..BATCH).for_each(|_| internals::encode(black_box(&topic), black_box(&[0; 64]), is_v5, &mut out));
    });
}

#[divan::bench(args = [1000, 100_000])]
fn match_exact(bencher: Bencher, filters: usize) {
    find(bencher, filters, topic);
}

#[divan::bench(args = [1000, 100_000])]
fn match_wildcards(bencher: Bencher, filters: usize) {
    find(bencher, filters, |device| format!("site/+/device/{device}/sensor/#"));
}

fn find(bencher: Bencher, filters: usize, filter: fn(usize) -> String) {
    let (matcher, mut random) = (Matcher::new((0..filters).map(filter)), fastrand::Rng::with_seed(1));
    let topics = || Vec::from_iter((0..BATCH).map(|_| topic(random.usize(..filters))));
    let matches = |topics: &mut Vec<String>| topics.iter().for_each(|topic| assert_eq!(matcher.count(topic), 1));
    bencher.counter(ItemsCount::new(BATCH)).with_inputs(topics).bench_local_refs(matches);
}

fn topic(device: usize) -> String {
    format!("site/7/device/{device}/sensor/0/value")
}

const BATCH: usize = 1000;
