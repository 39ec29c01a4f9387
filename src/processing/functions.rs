//! What expressions can call: standard CEL with its extensions for strings and mathematics, and a few functions more.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelBytes, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString, CelTimestamp};
use cel::common::types::{CelUInt, DYN_TYPE, STRING_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{Context, DeclarationError, Env, ExecutionError, extensions};
use chrono::DateTime;
use parking_lot::RwLock;
use regex::Regex;

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("no two functions have one name")));

pub(super) static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| Context::with_env(ENVIRONMENT.clone()));

/// The patterns that configurations have had. They are literals, so no client can add to them.
static PATTERNS: RwLock<BTreeMap<String, Regex>> = RwLock::new(BTreeMap::new());

thread_local! {
    /// What the expression or the schema that is at work may still spend.
    pub(super) static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
}

/// The function that charges for its argument and returns it. No expression can name it.
pub(super) const CHARGE: &str = "@charge";

/// The operators of CEL that take only two numbers of one type, and the functions that stand in for them.
pub(super) const ARITHMETIC: [(&str, &str); 5] =
    [("_+_", "@+"), ("_-_", "@-"), ("_*_", "@*"), ("_/_", "@/"), ("_%_", "@%")];

type Exact = fn(i64, i64) -> Option<i64>;
type Arguments<'b, 'v> = Vec<CowVal<'b, 'v>>;
type Returned<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

fn environment() -> Result<Env, DeclarationError> {
    let mut env = Env::stdlib();
    env.add_extension(extensions::strings)?;
    env.add_extension(extensions::math)?;
    for (_, name) in ARITHMETIC {
        env.add_overload_with(name, name, vec![DYN_TYPE, DYN_TYPE], move |both| calculate(&name[1..], both))?;
    }
    env.add_overload(CHARGE, CHARGE, vec![DYN_TYPE], charge)?;
    env.add_overload("matches", "matches", vec![STRING_TYPE, STRING_TYPE], matches)?;
    env.add_member_overload("matches", "string_matches", STRING_TYPE, vec![STRING_TYPE], matches)?;
    env.add_overload("timestampSeconds", "timestamp_seconds", vec![DYN_TYPE], |one| timestamp(1e6, one))?;
    env.add_overload("timestampMillis", "timestamp_millis", vec![DYN_TYPE], |one| timestamp(1e3, one))?;
    Ok(env)
}

/// JSON has one kind of number, and a device sends `12` in one message and `12.5` in the next. So the result must not
/// depend on the types: whole numbers stay exact, and `/` never rounds.
fn calculate<'b, 'v>(operator: &str, both: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let (left, right) = (both[0].as_ref(), both[1].as_ref());
    let Some((a, b)) = number(left).zip(number(right)) else {
        let result = match operator {
            "+" => left.as_adder().map(|left| left.add(right)),
            "-" => left.as_subtractor().map(|left| left.sub(right)),
            _ => None,
        };
        let types = || Vec::from_iter([left, right].map(|value| value.get_type().name().to_owned()));
        let result = result.and_then(Result::ok).ok_or_else(|| ExecutionError::no_such_overload(operator, types()))?;
        return Ok(CowVal::Owned(result.into_owned()));
    };
    if b == 0.0 && matches!(operator, "/" | "%") {
        return Err(ExecutionError::DivisionByZero(cel::Value::Null));
    }
    let (exact, rounded) = match operator {
        "+" => (i64::checked_add as Exact, a + b),
        "-" => (i64::checked_sub as Exact, a - b),
        "*" => (i64::checked_mul as Exact, a * b),
        "/" => ((|a, b| (a.checked_rem(b)? == 0).then(|| a / b)) as Exact, a / b),
        _ => (i64::checked_rem as Exact, a % b),
    };
    let integers = left.downcast_ref::<CelInt>().zip(right.downcast_ref::<CelInt>());
    Ok(match integers.and_then(|(a, b)| exact(*a.inner(), *b.inner())) {
        Some(exact) => CowVal::owned(CelInt::from(exact)),
        None => CowVal::owned(CelDouble::from(rounded)),
    })
}

fn number(value: &dyn Val) -> Option<f64> {
    let signed = || value.downcast_ref::<CelInt>().map(|number| *number.inner() as f64);
    let unsigned = || value.downcast_ref::<CelUInt>().map(|number| *number.inner() as f64);
    value.downcast_ref::<CelDouble>().map(|number| *number.inner()).or_else(signed).or_else(unsigned)
}

fn timestamp<'b, 'v>(microseconds_per_unit: f64, one: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let microseconds = number(one[0].as_ref()).map(|count| (count * microseconds_per_unit).round());
    let time = microseconds.filter(|count| (0.0..END_OF_YEAR_9999).contains(count));
    let time = time.and_then(|count| DateTime::from_timestamp_micros(count as i64));
    let time = time.ok_or_else(|| ExecutionError::function_error("timestamp", ""))?;
    Ok(CowVal::owned(CelTimestamp::from(time.fixed_offset())))
}

pub(super) fn add_pattern(pattern: &str) -> Result<(), regex::Error> {
    if !PATTERNS.read().contains_key(pattern) {
        let regex = Regex::new(pattern)?;
        PATTERNS.write().insert(pattern.into(), regex);
    }
    Ok(())
}

fn matches<'b, 'v>(both: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let [text, pattern] = [0, 1].map(|index| both[index].downcast_ref::<CelString>().map_or("", CelString::inner));
    Ok(CowVal::owned(CelBool::from(PATTERNS.read().get(pattern).is_some_and(|regex| regex.is_match(text)))))
}

fn charge<'b, 'v>(mut one: Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let left = STEPS_LEFT.get().saturating_sub(weight(one[0].as_ref()));
    STEPS_LEFT.set(left);
    if left == 0 { Err(ExecutionError::Interrupted) } else { Ok(one.swap_remove(0)) }
}

/// One step for each value in it, and one for every 64 bytes of text.
fn weight(value: &dyn Val) -> usize {
    1 + if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / 64
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(&**item)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| weight(key.inner()) + weight(&**value)).sum()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() / 64
    } else {
        value.downcast_ref::<CelOptional>().and_then(CelOptional::inner).map_or(0, weight)
    }
}

/// In microseconds.
const END_OF_YEAR_9999: f64 = 253_402_300_800e6;
