//! A page of metrics in Prometheus' text format.

use std::fmt::{self, Display};

use itertools::Itertools;

struct Family {
    name: &'static str,
    kind: &'static str,
    help: &'static str,
    /// Each with its name, its labels as text, and its value.
    samples: Vec<(&'static str, Vec<String>, String)>,
}

#[derive(Default)]
pub struct Page(Vec<Family>);

fn pair((key, text): &(&str, &str)) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{key}=\"{escaped}\"")
}

impl Page {
    /// The samples that follow belong to this family.
    pub fn family(&mut self, name: &'static str, kind: &'static str, help: &'static str) {
        self.0.push(Family {
            name,
            kind,
            help,
            samples: Vec::new(),
        });
    }

    pub fn sample(&mut self, name: &'static str, labels: &[(&str, &str)], value: impl Display) {
        if let Some(family) = self.0.last_mut() {
            family
                .samples
                .push((name, labels.iter().map(pair).collect(), value.to_string()));
        }
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, &[], value);
    }

    /// Adds the samples of `other`, each with `labels` too. The format wants a family in one piece.
    pub fn absorb(&mut self, other: Self, labels: &[(&str, &str)]) {
        for mut family in other.0 {
            family
                .samples
                .iter_mut()
                .for_each(|(_, own, _)| drop(own.splice(..0, labels.iter().map(pair))));
            match self.0.iter_mut().find(|own| own.name == family.name) {
                Some(own) => own.samples.extend(family.samples),
                None => self.0.push(family),
            }
        }
    }
}

impl Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Family {
            name,
            kind,
            help,
            samples,
        } in &self.0
        {
            writeln!(
                f,
                "# HELP replace_node_{name} {help}\n# TYPE replace_node_{name} {kind}"
            )?;
            for (name, labels, value) in samples {
                match labels[..] {
                    [] => writeln!(f, "replace_node_{name} {value}")?,
                    _ => writeln!(
                        f,
                        "replace_node_{name}{{{}}} {value}",
                        labels.iter().format(",")
                    )?,
                }
            }
        }
        Ok(())
    }
}
