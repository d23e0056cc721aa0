//! Ansible's INI format.

use super::groups::Groups;
use crate::inventory::report::Report;
use crate::inventory::tree::{KeyValue, Node};
use crate::model::Line;

/// The group and the kind of a line such as `[workers:vars]`.
fn section(line: &str) -> Option<(&str, &str)> {
    let (inside, rest) = line.strip_prefix('[')?.split_once(']')?;
    let is_word = !inside.is_empty()
        && inside
            .chars()
            .all(|c| c.is_alphanumeric() || "_-.:".contains(c));
    (is_word && (rest.trim().is_empty() || rest.trim().starts_with(['#', ';'])))
        .then(|| inside.split_once(':').unwrap_or((inside, "hosts")))
}

/// Ansible reads a value as a Python literal if it is one, which takes one pair of quotes off.
fn literal(value: &str) -> Result<Option<String>, &'static str> {
    let (mut chars, mut text) = (value.chars(), String::new());
    let Some(quote) = chars.next().filter(|c| ['"', '\''].contains(c)) else {
        return Ok(None);
    };
    while let Some(c) = chars.next() {
        match c {
            _ if c == quote => {
                let rest = chars.as_str().trim();
                return Ok((rest.is_empty() || rest.starts_with('#')).then_some(text));
            }
            '\\' => match chars.next() {
                Some(own @ ('\\' | '"' | '\'')) => text.push(own),
                Some(code) if "abfnrtvxuUN01234567".contains(code) => {
                    return Err(
                        "Ansible reads a backslash in these quotes as the start of a code; write it twice",
                    );
                }
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            _ => text.push(c),
        }
    }
    Ok(None)
}

fn variable(text: &str, line: Line) -> Result<KeyValue, &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("write each variable as key=value, and put a value with spaces in quotes")?;
    let value = value.trim();
    Ok(KeyValue {
        key: key.trim().into(),
        line,
        value: Node::plain(line, &literal(value)?.unwrap_or(value.into())),
    })
}

/// Ansible ends a host's line at any `#` that is not quoted, and so cuts a password short.
fn has_bare_hash(text: &str) -> bool {
    let (mut quote, mut last) = (None, ' ');
    for c in text.chars() {
        match (quote, c) {
            _ if last == '\\' => {}
            (None, '#') => return !last.is_whitespace(),
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            _ => {}
        }
        last = c;
    }
    false
}

impl Groups {
    fn add_line(
        &mut self,
        (group, kind): (&str, &str),
        text: &str,
        line: Line,
    ) -> Result<(), &'static str> {
        if kind == "vars" {
            let mut entry = variable(text, line)?;
            let commented = Node::commented(line, entry.value.text().unwrap_or_default());
            if commented.has_comment() && !text.contains(['"', '\'']) {
                entry.value = commented;
            }
            self.group(group).variables.push(entry);
            return Ok(());
        }
        if has_bare_hash(text) {
            return Err(
                "Ansible reads the rest of this line as a comment from the # on; put that value in quotes",
            );
        }
        let words = shlex::split(text).ok_or("a quote is never closed")?;
        match (kind, &words[..]) {
            ("children", [child]) => self.group(child).parents.push(group.into()),
            ("children", _) => return Err("a line under :children holds the name of one group"),
            ("hosts", [name, ..]) if name.contains('=') => {
                return Err(
                    "a line of hosts starts with a name; variables for the group go under [GROUP:vars]",
                );
            }
            ("hosts", [name, words @ ..]) => {
                let variables: Result<Vec<_>, _> =
                    words.iter().map(|word| variable(word, line)).collect();
                self.add_host(name, line, group, variables?);
            }
            _ => {
                return Err(
                    "this line is in a section that is none of [GROUP], [GROUP:vars] and [GROUP:children]",
                );
            }
        }
        Ok(())
    }
}

/// `None` unless the text starts with a section, or with a host and its variables.
pub fn ini(text: &str, report: &mut Report) -> Option<Groups> {
    let text = text.replace("\r\n", "\n");
    let numbered = text
        .trim_end_matches('\u{1a}')
        .split(['\n', '\r'])
        .map(str::trim)
        .zip(1..);
    let lines = numbered.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']));
    let (first, _) = lines.clone().next()?;
    let is_word = |word: &str| {
        !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    let mut words = first.split_whitespace();
    let is_host = words.next().is_some_and(is_word)
        && words
            .next()
            .and_then(|word| word.split_once('='))
            .is_some_and(|(key, _)| is_word(key));
    let has_section = || is_word(first) && lines.clone().any(|(line, _)| section(line).is_some());
    if section(first).is_none() && !is_host && !has_section() {
        return None;
    }
    let (mut groups, mut current) = (Groups::default(), ("ungrouped", "hosts"));
    for (text, number) in lines {
        let line = report.line(number);
        match section(text) {
            _ if report.is_full() => break,
            Some(next) => current = next,
            None => groups
                .add_line(current, text, line)
                .unwrap_or_else(|why| report.error(line, why)),
        }
    }
    Some(groups)
}
