//! Finds the line of a field. Parsed values keep no places, so an error has its document parsed again.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::syntax::yaml_options;

/// The line, from 1, of the field at `path`, such as `spec.classes[1].name`. If that field is
/// missing, it is the line of the nearest field or item around it.
pub fn line_of(document: &str, path: &str) -> Option<usize> {
    let outlines: Vec<Outline> =
        serde_saphyr::from_multiple_with_options(document, yaml_options()).ok()?;
    outlines.first()?.line_of(path)
}

/// The fields of a mapping or the items of a list. A scalar has none.
#[derive(Default)]
struct Outline(Vec<Part>);

struct Part {
    /// As a path spells it: `spec`, or `[1]`.
    name: String,
    line: usize,
    within: Outline,
}

impl Outline {
    fn line_of(&self, path: &str) -> Option<usize> {
        let on_path = self.0.iter().filter_map(|part| {
            let rest = path.strip_prefix(&part.name)?;
            if rest.is_empty() || rest.starts_with('[') {
                return Some((part, rest));
            }
            Some((part, rest.strip_prefix('.')?))
        });
        // A key may have dots in it, as a label's does, so the longest that fits is the one meant.
        let (part, rest) = on_path.max_by_key(|(part, _)| part.name.len())?;
        Some(part.within.line_of(rest).unwrap_or(part.line))
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, within)) = fields.next_entry::<Spanned<String>, Self>()? {
            self.0.push(Part {
                line: key.referenced.line() as usize,
                name: key.value,
                within,
            });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push(Part {
                name: format!("[{}]", self.0.len()),
                line: item.referenced.line() as usize,
                within: item.value,
            });
        }
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }
}
