//! The README's picture is a run in the lab. `UPDATE_README=1` draws it again.

use maud::html;

use super::Lab;
use crate::offline::Ran;

const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/run.svg");
const LINE_HEIGHT: usize = 17;

/// Without the list of steps, and the lines that depend on timing: waits, and warnings.
fn transcript(lab: &Lab, ran: &Ran) -> String {
    let (plan, progress) = ran.stderr.split_at(ran.stderr.find("[ 1/").unwrap());
    let plan = plan.split("Steps\n").next().unwrap();
    let steady = progress
        .lines()
        .filter(|line| line.starts_with('[') || line.contains(" done: "));
    // Whose approval of a CSR comes first is a race.
    let steady = steady.map(|line| line.split_inclusive("serving certificates").next().unwrap());
    let text = format!(
        "$ replace-node cu-master2 --yes\n{plan}{}\n{}",
        Vec::from_iter(steady).join("\n"),
        ran.stdout
    );
    let in_home = |word: &str| match word.split_once("/.local/") {
        Some((home, rest)) if home.starts_with(&lab.path("")) => format!("~/.local/{rest}"),
        _ => word.into(),
    };
    text.split(' ').map(in_home).collect::<Vec<_>>().join(" ")
}

fn picture(text: &str) -> String {
    let options = textwrap::Options::new(104)
        .subsequent_indent("            ")
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = Vec::from_iter(text.lines().flat_map(|line| textwrap::wrap(line, &options)));
    let colour = |line: &str| match line {
        _ if line.starts_with("Done") => "#7ee787",
        _ if line.starts_with(' ') => "#adbac7",
        _ => "#ffffff",
    };
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width="850" height=((lines.len() + 2) * LINE_HEIGHT) font-family="monospace" font-size="13" {
            rect width="100%" height="100%" rx="8" fill="#1c2128" {} "\n"
            @for (index, line) in lines.iter().enumerate() {
                text x="16" y=((index + 2) * LINE_HEIGHT - 4) fill=(colour(line)) xml:space="preserve" { (line) } "\n"
            }
        } "\n"
    };
    svg.into_string()
}

/// Its words, without the names, addresses and times that differ in each lab.
fn shape(picture: &str) -> Vec<&str> {
    let lines = picture
        .split("\"preserve\">")
        .skip(1)
        .filter_map(|rest| rest.split('<').next());
    let varies =
        |word: &&str| word.contains("test-cluster") || word.contains(|c: char| c.is_ascii_digit());
    lines
        .flat_map(str::split_whitespace)
        .filter(|word| !varies(word))
        .collect()
}

#[track_caller]
pub fn assert_readme_shows(lab: &Lab, ran: &Ran) {
    let now = picture(&transcript(lab, ran));
    if std::env::var_os("UPDATE_README").is_some() {
        return std::fs::write(PICTURE, now).unwrap();
    }
    assert!(shape(&now).contains(&"Done:"), "{now}");
    assert_eq!(
        shape(&std::fs::read_to_string(PICTURE).unwrap()),
        shape(&now),
        "the README's picture is out of date; run this test with UPDATE_README=1"
    );
}
