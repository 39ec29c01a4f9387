//! Parsing JSON into the memory of the thread's last document.
//!
//! A fleet's messages have the same keys time after time, and building their map anew would be most of the cost of a rule.
//! The library's own reader also gives one key a private meaning, with which a payload could pass for another.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use smallvec::SmallVec;

pub(super) struct Document {
    pub value: Value,
    is_small: bool,
}

thread_local! {
    static SPARE: Cell<Value> = const { Cell::new(Value::Null) };
}

impl Document {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        let (mut value, mut parser) = (SPARE.take(), serde_json::Deserializer::from_str(text));
        Overwrite(&mut value).deserialize(&mut parser)?;
        parser.end().map(|()| Self { value, is_small: text.len() <= MAX_KEPT })
    }
}

impl Drop for Document {
    fn drop(&mut self) {
        if self.is_small {
            SPARE.set(self.value.take());
        }
    }
}

/// Nothing of the old value is left afterwards.
struct Overwrite<'a>(&'a mut Value);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Overwrite<'_> {
    fn set<E>(self, value: impl Into<Value>) -> Result<(), E> {
        *self.0 = value.into();
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Overwrite<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Overwrite<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.set(())
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.set(value)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.set(number)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.set(number)
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.set(number)
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        match self.0 {
            Value::String(old) if old.capacity() <= 2 * text.len() + 16 => text.clone_into(old),
            other => *other = text.into(),
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let (mut items, mut item) = (Vec::new(), Value::Null);
        while access.next_element_seed(Overwrite(&mut item))?.is_some() {
            items.push(item.take());
        }
        self.set(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        let mut map = match self.0.take() {
            Value::Object(old) if old.len() <= MAX_KEYS => old,
            _ => Map::new(),
        };
        // A key that comes twice is new the second time, and so its last value counts.
        let (mut unseen, mut new) = (SmallVec::<[_; MAX_KEYS]>::from_iter(&mut map), Vec::new());
        while let Some(Key(key)) = access.next_key()? {
            match unseen.iter().position(|(old, _)| old.as_bytes().first() == key.as_bytes().first() && **old == key) {
                Some(index) => access.next_value_seed(Overwrite(unseen.swap_remove(index).1))?,
                None => {
                    let mut value = Value::Null;
                    access.next_value_seed(Overwrite(&mut value))?;
                    new.push((key.into_owned(), value));
                }
            }
        }
        for stale in Vec::from_iter(unseen.into_iter().map(|(key, _)| key.clone())) {
            map.remove(&stale);
        }
        map.extend(new);
        self.set(map)
    }
}

/// A document from more bytes is freed.
const MAX_KEPT: usize = 4096;
/// A larger map is not searched, and is built anew.
const MAX_KEYS: usize = 32;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mqtt::topic::naive::seeded;

    /// With few keys, so that they repeat within an object and from one to the next.
    fn texts() -> impl Strategy<Value = String> {
        let plain =
            prop::sample::select(&["null", "true", "-1", "2.5", "\"\"", "\"x\\n\"", "\"a longer text\"", "{"][..]);
        plain.prop_map(String::from).prop_recursive(3, 30, 5, |inner| {
            let field = (prop::sample::select(&["a", "\\u0061", "b", "c", ""][..]), inner.clone());
            let fields = prop::collection::vec(field.prop_map(|(key, value)| format!("\"{key}\":{value}")), 0..5);
            prop_oneof![
                1 => prop::collection::vec(inner, 0..3).prop_map(|items| format!("[{}]", items.join(","))),
                4 => fields.prop_map(|fields| format!("{{{}}}", fields.join(","))),
            ]
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_document_has_nothing_of_those_before_it(texts in prop::collection::vec(texts(), 1..20)) {
            for text in texts {
                let parsed = Document::parse(&text).map(|document| document.value.clone());
                prop_assert_eq!(parsed.ok(), serde_json::from_str::<Value>(&text).ok());
            }
        }
    }

    #[test]
    fn no_key_has_a_private_meaning() {
        let key = "$serde_json::private::RawValue";
        assert_eq!(Document::parse(&format!("{{\"{key}\": \"1\"}}")).unwrap().value[key], "1");
    }
}
