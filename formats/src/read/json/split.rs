//! Splitting a JSON value into the raw text of its parts.
//!
//! Python and DuckDB write `NaN` and `Infinity`, which `serde_json` refuses. In a copy of such text
//! they are replaced by numbers of the same length. The copy is split, and its parts lie at the
//! same offsets as those of the text.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Result, from_str};

const NONFINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

#[derive(serde::Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Members<'a>(Vec<(Cow<'a, str>, &'a str)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

/// A string without its quotes and escapes.
pub(super) fn string(text: &str) -> Result<Cow<'_, str>> {
    from_str(text).map(|Text(text)| text)
}

/// The members of an object, in order.
pub(in crate::read) fn members(text: &str) -> Result<Vec<(Cow<'_, str>, &str)>> {
    from_str(text).map(|Members(members)| members).or_else(|_| {
        let copy = with_nonfinite_masked(text);
        let Members(members) = from_str(&copy)?;
        let own = |(name, value): (Cow<str>, _)| {
            (name.into_owned().into(), same_part(text, &copy, value))
        };
        Ok(members.into_iter().map(own).collect())
    })
}

pub(super) fn items(text: &str) -> Result<Vec<&str>> {
    let items = from_str::<Vec<&RawValue>>(text);
    items.map(|items| items.into_iter().map(RawValue::get).collect()).or_else(|_| {
        let copy = with_nonfinite_masked(text);
        let items = from_str::<Vec<&RawValue>>(&copy)?;
        Ok(items.into_iter().map(|item| same_part(text, &copy, item.get())).collect())
    })
}

/// The part of `text` that lies where `part` does in `copy`.
fn same_part<'a>(text: &'a str, copy: &str, part: &str) -> &'a str {
    &text[part.as_ptr().addr() - copy.as_ptr().addr()..][..part.len()]
}

fn with_nonfinite_masked(text: &str) -> String {
    with_nonfinite_replaced(text, |word| format!("{:0<width$}", "0.", width = word.len()))
}

/// Puts `NaN` and the infinities in quotes, so that any JSON parser takes the text.
pub(in crate::read) fn with_nonfinite_quoted(text: &str) -> String {
    with_nonfinite_replaced(text, |word| format!("\"{word}\""))
}

fn with_nonfinite_replaced(text: &str, replace: impl Fn(&str) -> String) -> String {
    let mut replaced = String::with_capacity(text.len());
    let mut copied = 0;
    let mut strings = StringState::default();
    for (offset, byte) in text.bytes().enumerate() {
        // A word must be a whole value, or its mask could join the digits beside it.
        let is_whole = |word: &&&str| {
            text[..offset].trim_end().ends_with([':', ',', '['])
                && text[offset..]
                    .strip_prefix(**word)
                    .is_some_and(|rest| rest.trim_start().starts_with([',', ']', '}']))
        };
        if !strings.holds(byte)
            && matches!(byte, b'N' | b'I' | b'-')
            && let Some(word) = NONFINITE.iter().find(is_whole)
        {
            replaced.extend([&text[copied..offset], &replace(word)]);
            copied = offset + word.len();
        }
    }
    replaced + &text[copied..]
}

/// Follows JSON text into and out of its strings.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum StringState {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl StringState {
    /// Takes the next byte, and returns whether it is part of a string, counting the quotes.
    pub fn holds(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::Inside,
            (Self::Outside, _) => return false,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::AfterBackslash,
            (Self::Inside, _) => Self::Inside,
        };
        true
    }
}
