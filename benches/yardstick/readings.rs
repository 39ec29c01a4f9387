//! The payloads that streams, rules and sinks are measured with.

use std::io::Write;

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Size {
    /// 64 bytes.
    Small,
    /// About 200.
    Typical,
}

/// JSON with a sequence number and random measurements.
pub struct Readings {
    size: Size,
    rng: Rng,
    text: Vec<u8>,
}

impl Readings {
    pub fn new(size: Size) -> Self {
        Self { size, rng: Rng::with_seed(1), text: Vec::new() }
    }

    pub fn payload(&mut self, number: usize) -> &[u8] {
        let Self { size, rng, text } = self;
        text.clear();
        write!(
            text,
            r#"{{"seq":{},"watts":{},"volts":{}"#,
            FIRST_NUMBER + number,
            rng.u16(1000..9999),
            rng.u16(220..240)
        )
        .unwrap();
        if *size == Size::Small {
            text.extend(br#","state":"running"}"#);
            return text;
        }
        let (device, round) = (number % DEVICES, number / DEVICES);
        let (time, energy) = (1_772_352_000_000 + number * 17 / 10, (device * 7919) % 90_000 + round / 100);
        write!(
            text,
            r#".{},"meter":"m-{device:05}","time":{time},"energy_kwh":{energy}.{:03}"#,
            rng.u8(..10),
            rng.u16(..1000)
        )
        .unwrap();
        write!(text, r#","amps":{}.{:02},"hertz":49.{}"#, rng.u8(..40), rng.u8(..100), rng.u8(90..100)).unwrap();
        write!(text, r#","temperature":{}.{},"rssi":-{}"#, rng.u8(15..35), rng.u8(..10), rng.u8(40..95)).unwrap();
        text.extend(br#","firmware":"2.4.1","state":"ok"}"#);
        text
    }
}

pub fn number_of(payload: &[u8]) -> usize {
    payload[7..17].iter().fold(0, |number, digit| 10 * number + usize::from(digit - b'0')) - FIRST_NUMBER
}

pub const DEVICES: usize = 10_000;
/// So that all have ten digits.
const FIRST_NUMBER: usize = 1_000_000_000;
