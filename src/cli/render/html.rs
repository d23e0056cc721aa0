//! What both reports share. A page is one file with no script, and maud escapes all text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::model::printable;

/// What stands between two backquotes is a command or a name.
fn with_code(text: &str) -> Markup {
    html! {
        @if text.matches('`').count() % 2 == 1 { (text) } @else {
            @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } }
        }
    }
}

pub fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! { table { tbody { @for (label, text) in rows { tr { th { (label) } td { (with_code(&text)) } } } } } }
}

pub fn page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (body)
                footer { "Written by replace-node " (env!("CARGO_PKG_VERSION")) ". Times are in UTC." }
            }
        }
    };
    printable(&page.into_string())
}
