//! The same fleet on clusters of any size, and what each node pays for it.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::broker::Broker;
use crate::client::{Client, PUBACK, split_publish};
use crate::figures::Figures;
use crate::streams::seconds;
use crate::{cluster, process, store};

/// `count` devices with persistent sessions connect, `at_once` at a time, and subscribe. Of those, `clients` stay. Then half of
/// these publish at QoS 1 to the other half, `rate` messages a second in all, with the nodes of the two chosen apart.
pub fn fleet(broker: &mut Broker) -> Figures {
    let ([count, at_once, clients, messages, rate], pids) =
        (["count", "at_once", "clients", "messages", "rate"].map(|key| broker.args.need(key)), broker.node_pids());
    let cpu = || (Vec::from_iter(pids.iter().map(|&pid| process::cpu_seconds(pid))), broker.cpu_seconds());
    let (at_start, mut devices) = (cpu(), Vec::new());
    for first in (0..count).step_by(at_once) {
        let batch = cluster::connect_batch(broker, first..first + at_once);
        if first < count - clients { batch.into_iter().for_each(Client::reset) } else { devices.extend(batch) }
    }
    sleep(Duration::from_secs(1));

    let (connected, start, mut open) = (cpu(), Instant::now(), VecDeque::new());
    let ((publishers, receivers), mut order) = (devices.split_at_mut(clients / 2), Vec::from_iter(0..clients / 2));
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    for number in 0..messages + LAG {
        if number < messages {
            sleep((start + Duration::from_secs(number as u64) / rate as u32).saturating_duration_since(Instant::now()));
            let (from, to) = (number % order.len(), order[number % order.len()]);
            publishers[from].publish(
                format!("devices/{}/commands", count - clients / 2 + to).as_bytes(),
                2,
                1,
                &[b'x'; 64],
            );
            publishers[from].flush();
            open.push_back((from, to));
        }
        if let Some((from, to)) = open.pop_front_if(|_| number >= LAG) {
            publishers[from].await_packets(1, |_, first, _| assert_eq!(first, PUBACK));
            receivers[to].await_packets(1, |out, first, body| {
                out.extend([&[PUBACK, 2], split_publish(first, body, false).0].concat())
            });
        }
    }
    let (at_end, per_second) = (cpu(), messages as f64 / start.elapsed().as_secs_f64());

    let busiest = |each: &dyn Fn(usize) -> f64| (0..pids.len()).map(each).fold(0.0, f64::max);
    let each = |from: &(Vec<f64>, f64), to: &(Vec<f64>, f64), count: usize| {
        let nodes = to.0.iter().sum::<f64>() - from.0.iter().sum::<f64>();
        [nodes, to.1 - from.1 - nodes].map(|seconds| seconds * 1e6 / count as f64)
    };
    let ([connect_us, connect_nats_us], [message_us, message_nats_us]) =
        (each(&at_start, &connected, count), each(&connected, &at_end, messages));
    vec![
        ("cpu_seconds", busiest(&|node| at_end.0[node] - at_start.0[node])),
        ("resident_mib", busiest(&|node| process::resident_bytes(pids[node]) / MIB)),
        ("own_mib", busiest(&|node| process::own_bytes(pids[node]) / MIB)),
        ("connect_us", connect_us),
        ("message_us", message_us),
        ("connect_nats_us", connect_nats_us),
        ("message_nats_us", message_nats_us),
        ("per_second", per_second),
    ]
}

/// What the first node pays for sessions and messages that are all on the others.
pub fn bystander(broker: &mut Broker) -> Figures {
    broker.command("drain");
    broker.ports.remove(0);
    let (pid, count, messages) = (broker.pid(), broker.args.need("count"), broker.args.need("messages"));
    let before = process::resident_bytes(pid);
    store::create_sessions(broker, count);
    sleep(Duration::from_secs(2));
    let bytes_each = (process::resident_bytes(pid) - before) / count as f64;

    let cpu_share = |work: &dyn Fn()| {
        let before = process::cpu_seconds(pid);
        let elapsed = seconds(work);
        (process::cpu_seconds(pid) - before) / elapsed * 100.0
    };
    let idle_percent = cpu_share(&|| sleep(Duration::from_secs(10)));
    let others =
        || Vec::from_iter(broker.node_pids()[1..].iter().map(|&pid| process::own_bytes(pid))).iter().sum::<f64>();
    let (before, busy_percent) =
        (others(), cpu_share(&|| store::fill(broker, broker.args.need("queues"), messages, 64)));
    vec![
        ("bytes_each", bytes_each),
        ("idle_cpu_percent", idle_percent),
        ("busy_cpu_percent", busy_percent),
        ("holder_grown_mib", (others() - before) / MIB),
    ]
}

/// The messages that are published before the answers to one are read.
const LAG: usize = 1000;
const MIB: f64 = 1024.0 * 1024.0;
