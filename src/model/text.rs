//! Types that are stored and shown as one piece of text.

/// `value` as JSON with the keys of every object in alphabetical order. Checksums, digests and
/// stored records depend on that order, and the nmstate crate makes JSON objects keep the order in
/// which their keys were added.
pub fn sorted(value: impl serde::Serialize) -> serde_json::Value {
    let mut value = serde_json::json!(value);
    value.sort_all_objects();
    value
}

/// An enum with one name for each variant, in JSON and for people alike.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            #[allow(dead_code)]
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

/// Stores and debugs a type as it is displayed. `$parse` reads it back.
macro_rules! as_text {
    ($name:ident, $parse:expr) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(&self.to_string())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $parse(&*String::deserialize(from)?).map_err(serde::de::Error::custom)
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

pub fn wanted<T, const N: usize>(all: [(bool, T); N]) -> Vec<T> {
    let wanted = all.into_iter().filter(|(wanted, _)| *wanted);
    wanted.map(|(_, item)| item).collect()
}
