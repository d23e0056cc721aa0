//! YAML as a tree of text with line numbers. No value is retyped, so `0123` and `yes` stay as
//! they were written.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use super::report::Report;
use super::row::VAULT;
use crate::model::Line;
use crate::model::slip_of;

const MAX_DEPTH: usize = 64;
/// Both count what aliases expand to.
const MAX_VALUES: usize = 2_000_000;
const MAX_TEXT_MIB: usize = 64;

#[derive(Clone)]
pub struct Node {
    pub line: Line,
    shape: Rc<Shape>,
}

enum Shape {
    Text { text: String, quoted: bool },
    List(Vec<Node>),
    Map(Vec<KeyValue>),
}

#[derive(Clone)]
pub struct KeyValue {
    pub key: String,
    pub line: Line,
    pub value: Node,
}

impl Node {
    /// A value of a format that is not YAML.
    pub fn plain(line: Line, text: &str) -> Self {
        Self {
            line,
            shape: Rc::new(Shape::Text {
                text: text.into(),
                quoted: true,
            }),
        }
    }

    /// An unquoted value of an INI file, with what looks like a comment at its end.
    pub fn commented(line: Line, text: &str) -> Self {
        Self {
            line,
            shape: Rc::new(Shape::Text {
                text: text.into(),
                quoted: false,
            }),
        }
    }

    pub fn has_comment(&self) -> bool {
        matches!(&*self.shape, Shape::Text { text, quoted: false } if text.contains(" #") || text.contains(" ;"))
    }

    pub fn entries(&self) -> &[KeyValue] {
        match &*self.shape {
            Shape::Map(entries) => entries,
            Shape::Text { .. } | Shape::List(_) => &[],
        }
    }

    pub fn items(&self) -> Option<&[Node]> {
        match &*self.shape {
            Shape::List(items) => Some(items),
            Shape::Text { .. } | Shape::Map(_) => None,
        }
    }

    /// The text as written, even if that is `null`.
    pub fn text(&self) -> Option<&str> {
        match &*self.shape {
            Shape::Text { text, .. } => Some(text),
            Shape::List(_) | Shape::Map(_) => None,
        }
    }

    /// Roughly how many bytes it holds.
    pub fn size(&self) -> usize {
        1 + match &*self.shape {
            Shape::Text { text, .. } => text.len(),
            Shape::List(items) => items.iter().map(Self::size).sum(),
            Shape::Map(entries) => entries
                .iter()
                .map(|entry| entry.key.len() + entry.value.size())
                .sum(),
        }
    }

    pub fn is_collection(&self) -> bool {
        self.text().is_none()
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.shape, Shape::Map(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(&*self.shape, Shape::Text { text, quoted: false }
            if matches!(text.as_str(), "" | "~" | "null" | "Null" | "NULL"))
    }

    pub fn entry(&self, key: &str) -> Option<&KeyValue> {
        self.entries().iter().find(|entry| entry.key == key)
    }

    /// The value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        Some(&self.entry(key)?.value).filter(|value| !value.is_null())
    }

    pub fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// Trimmed, unless it is empty.
    pub fn text_at(&self, path: &[&str]) -> Option<&str> {
        Some(self.at(path)?.text()?.trim()).filter(|text| !text.is_empty())
    }

    /// As [`Node::expect_keys`], for a format that gains keys with each release: only a slip of
    /// one of the `used` keys is reported.
    pub fn expect_no_slips(&self, what: &str, used: &[&str], report: &mut Report) -> bool {
        let mut others = self
            .entries()
            .iter()
            .map(|entry| entry.key.as_str())
            .filter(|key| slip_of(key, used).is_none());
        let known: Vec<_> = used.iter().copied().chain(&mut others).collect();
        self.expect_keys(what, &known, report)
    }
    /// Reports what is not a mapping of `known` keys, and tells whether all is well.
    pub fn expect_keys(&self, what: &str, known: &[&str], report: &mut Report) -> bool {
        if !self.is_map() {
            report.error(
                self.line,
                format!("{what} should hold keys and values; check the indentation"),
            );
            return false;
        }
        let unknown = self
            .entries()
            .iter()
            .filter(|entry| !known.contains(&entry.key.as_str()));
        unknown
            .map(|entry| entry.reject(what, known, report))
            .count()
            == 0
    }

    /// Typed, for settings that are passed on to another program.
    pub fn to_json(&self, verbatim: bool) -> Value {
        match &*self.shape {
            Shape::Text { text, quoted } if *quoted || verbatim => text.as_str().into(),
            Shape::Text { .. } if self.is_null() => Value::Null,
            Shape::Text { text, .. } => match (text.to_lowercase().as_str(), text.parse::<i64>()) {
                ("true" | "yes", _) => true.into(),
                ("false" | "no", _) => false.into(),
                (_, Ok(number)) if number.to_string() == *text => number.into(),
                _ => text.as_str().into(),
            },
            Shape::List(items) => items.iter().map(|item| item.to_json(false)).collect(),
            Shape::Map(entries) => (entries.iter())
                .map(|entry| {
                    (
                        entry.key.clone(),
                        entry.value.to_json(entry.key.contains("password")),
                    )
                })
                .collect(),
        }
    }
}

impl KeyValue {
    /// The key, unless it may be the tail of a password that YAML split at a comma or colon.
    pub fn shown(&self) -> &str {
        let word = (self.key.chars()).all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if word && self.key.len() <= 64 && !self.value.is_null() {
            &self.key
        } else {
            "on this line"
        }
    }

    /// Reports this key as unknown.
    pub fn reject(&self, what: &str, known: &[&str], report: &mut Report) {
        if report.is_full() {
            return;
        }
        let fix = match slip_of(&self.key, known) {
            Some(near) => format!("did you mean {near}?"),
            None if self.value.is_null() => {
                "check the indentation, and quote values that hold punctuation".into()
            }
            None => format!("check the indentation, or use one of {}", known.join(", ")),
        };
        report.error(
            self.line,
            format!("the key {} is unknown in {what}; {fix}", self.shown()),
        );
    }
}

/// What a node amounts to once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    bytes: usize,
    /// How many levels it has.
    depth: usize,
}

struct Open {
    line: Line,
    is_map: bool,
    anchor: usize,
    children: Vec<Node>,
    /// The running total when it was opened.
    before: Weight,
    depth: usize,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Weight)>,
    total: Weight,
}

fn mapping(children: &[Node], report: &mut Report) -> Result<Vec<KeyValue>, String> {
    let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for [key, value] in children.as_chunks().0 {
        let text = key
            .text()
            .ok_or("a key is not text; quote values that start with { or [")?;
        let entry = KeyValue {
            key: text.into(),
            line: key.line,
            value: value.clone(),
        };
        if text == "<<" {
            merged.extend(value.items().unwrap_or(std::slice::from_ref(value)));
        } else if seen.insert(text) {
            entries.push(entry);
        } else {
            let text = format!(
                "the key {} is given twice; remove one, or look for a missing - or ---",
                entry.shown()
            );
            report.error(key.line, text);
        }
    }
    let inherited = merged.into_iter().flat_map(Node::entries);
    entries.extend(inherited.filter(|entry| seen.insert(&entry.key)).cloned());
    Ok(entries)
}

impl Builder {
    fn count(&mut self, weight: Weight) -> Result<(), String> {
        self.total.values += weight.values;
        self.total.bytes += weight.bytes;
        if self.open.len() + weight.depth > MAX_DEPTH {
            Err(format!("the limit is {MAX_DEPTH} levels of nesting"))
        } else if self.total.values > MAX_VALUES || self.total.bytes > MAX_TEXT_MIB << 20 {
            Err(format!(
                "the limit is {MAX_VALUES} values and {MAX_TEXT_MIB} MiB of text, with aliases expanded"
            ))
        } else {
            Ok(())
        }
    }

    fn add(&mut self, node: Node, weight: Weight, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.depth = parent.depth.max(weight.depth + 1);
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None => self.documents.push(node),
        }
    }

    fn take(&mut self, event: Event, span: Span, report: &mut Report) -> Result<(), String> {
        let line = report.line(span.start.line());
        let node = |line, shape| Node {
            line,
            shape: Rc::new(shape),
        };
        let single = |bytes| Weight {
            values: 1,
            bytes,
            depth: 1,
        };
        let is_vault = matches!(&event, Event::Scalar(text, ..) if text.starts_with(VAULT));
        if !is_vault && event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            report.error(
                line,
                "YAML reads a value that starts with ! as a tag; put it in quotes",
            );
        }
        let is_map = matches!(event, Event::MappingStart(..));
        match event {
            Event::Scalar(text, style, anchor, _) => {
                let quoted = style != ScalarStyle::Plain;
                // The parser spells a missing value as `~`, in a span of another length.
                let missing = !quoted && text == "~" && span.end.index() != span.start.index() + 1;
                let text = if missing {
                    String::new()
                } else {
                    text.into_owned()
                };
                let weight = single(text.len());
                self.count(weight)?;
                self.add(node(line, Shape::Text { text, quoted }), weight, anchor);
            }
            Event::Alias(id) => {
                let (node, weight) = self
                    .anchors
                    .get(&id)
                    .cloned()
                    .ok_or("an alias refers to itself")?;
                self.count(weight)?;
                self.add(node, weight, 0);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let before = self.total;
                self.count(single(0))?;
                self.open.push(Open {
                    line,
                    is_map,
                    anchor,
                    children: Vec::new(),
                    before,
                    depth: 1,
                });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let done = self.open.pop().ok_or("a bracket closes nothing")?;
                let weight = Weight {
                    values: self.total.values - done.before.values,
                    bytes: self.total.bytes - done.before.bytes,
                    depth: done.depth,
                };
                let shape = if done.is_map {
                    Shape::Map(mapping(&done.children, report)?)
                } else {
                    Shape::List(done.children)
                };
                self.add(node(done.line, shape), weight, done.anchor);
            }
            _ => {}
        }
        Ok(())
    }
}

/// The documents of a file, or none if it cannot be read to its end.
pub fn parse(text: &str, report: &mut Report) -> Vec<Node> {
    let mut builder = Builder::default();
    let mut parser = Parser::new_from_str(text);
    while let Some(next) = parser.next_event() {
        let (line, why) = match next {
            Ok((event, span)) => match builder.take(event, span, report) {
                Ok(()) => continue,
                Err(why) => (span.start.line(), why),
            },
            Err(error) => {
                // What follows a backtick is a piece of the file.
                let info = error.info();
                let info = info
                    .split('`')
                    .next()
                    .unwrap_or_default()
                    .trim_end_matches([':', ' ']);
                let fix =
                    "indent with spaces, and put values that hold punctuation in single quotes";
                (
                    error.marker().line(),
                    format!("this is not valid YAML ({info}); {fix}"),
                )
            }
        };
        report.error(report.line(line), why);
        return Vec::new();
    }
    builder.documents
}
