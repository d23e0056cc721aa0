//! Types that are stored and shown as one piece of text.

/// `value` as JSON with the keys of every object in alphabetical order. Checksums, digests and
/// stored records depend on that order, and the nmstate crate makes JSON objects keep the order in
/// which their keys were added.
pub fn sorted(value: impl serde::Serialize) -> serde_json::Value {
    let mut value = serde_json::json!(value);
    value.sort_all_objects();
    value
}

/// Escapes control and direction characters, which a file or a BMC could use to fake output.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        let direction = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if (c.is_control() && c != '\n') || direction {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// An enum with one name for each variant, in JSON and for people alike.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] #[strum(serialize = $text)] $variant,)*
        }

        impl $name {
            #[allow(dead_code)]
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    };
}
