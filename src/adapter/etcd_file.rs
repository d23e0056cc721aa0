//! Reads keys from etcd's database file or from a snapshot, with no etcd. Both are bbolt files,
//! whose bucket `key` has every revision that is not compacted, oldest first.

use std::fs::File;
use std::os::unix::fs::FileExt;

use prost::Message;

use crate::domain::recovery::stored::{self, Data};

const MAGIC: u64 = 0xED0C_DAED;
const HEADER: usize = 16;
const ELEMENT: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// etcd takes no request of more than a few megabytes, and a page holds a few of them.
const LARGEST_PAGE: u64 = 256 << 20;

#[derive(Message)]
struct Revision {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "5")]
    value: Vec<u8>,
}

fn number(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(
        bytes
            .get(at..at + length)?
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 8 | u64::from(*byte)),
    )
}

fn index(bytes: &[u8], at: usize, length: usize) -> Option<usize> {
    number(bytes, at, length)?.try_into().ok()
}

struct Database<'a> {
    file: &'a File,
    page_size: u64,
    /// A damaged file may have a page that leads to itself.
    pages_left: u64,
}

impl Database<'_> {
    fn page(&mut self, id: u64) -> Option<Vec<u8>> {
        let (start, mut header) = (id.checked_mul(self.page_size)?, [0; HEADER]);
        self.file.read_exact_at(&mut header, start).ok()?;
        let count = number(&header, 12, 4)? + 1;
        self.pages_left = self.pages_left.checked_sub(count)?;
        let size = Some(count.checked_mul(self.page_size)?).filter(|size| *size <= LARGEST_PAGE)?;
        let mut page = vec![0; size.try_into().ok()?];
        self.file.read_exact_at(&mut page, start).ok()?;
        (number(&page, 0, 8)? == id).then_some(page)
    }

    /// Calls `visit` with each key and value of a bucket, in order.
    fn walk(
        &mut self,
        bucket: &[u8],
        visit: &mut impl FnMut(&[u8], &[u8]) -> Option<()>,
    ) -> Option<()> {
        // A small bucket has its one page right after its header.
        let mut waiting = vec![number(bucket, 0, 8)?];
        while let Some(id) = waiting.pop() {
            let page = if id == 0 {
                bucket.get(16..)?.to_vec()
            } else {
                self.page(id)?
            };
            let elements = (0..index(&page, 10, 2)?).map(|n| HEADER + n * ELEMENT);
            match number(&page, 8, 2)? {
                BRANCH if id != 0 => {
                    for at in elements.rev() {
                        waiting.push(number(&page, at + 8, 8).filter(|id| *id != 0)?);
                    }
                }
                LEAF => {
                    for at in elements {
                        let (key, rest) = page
                            .get(at.checked_add(index(&page, at + 4, 4)?)?..)?
                            .split_at_checked(index(&page, at + 8, 4)?)?;
                        visit(key, rest.get(..index(&page, at + 12, 4)?)?)?;
                    }
                }
                _ => return None,
            }
        }
        Some(())
    }
}

/// The page size, the transaction and the root bucket of a meta page whose checksum holds.
fn meta(file: &File, offset: u64) -> Option<(u64, u64, Vec<u8>)> {
    let mut page = [0; HEADER + 64];
    file.read_exact_at(&mut page, offset).ok()?;
    let meta = &page[HEADER..];
    let fnv = meta[..56]
        .iter()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
        });
    (number(meta, 0, 4)? == MAGIC && number(meta, 56, 8)? == fnv).then_some((
        number(meta, 8, 4)?,
        number(meta, 48, 8)?,
        meta[16..32].into(),
    ))
}

fn latest_values(file: &File, wanted: impl Fn(&str) -> bool) -> Option<Data> {
    let first = meta(file, 0);
    let second = meta(
        file,
        first.as_ref().map_or(4096, |(page_size, ..)| *page_size),
    );
    let (page_size, _, root) = first
        .into_iter()
        .chain(second)
        .max_by_key(|(_, transaction, _)| *transaction)?;
    let mut database = Database {
        file,
        page_size,
        pages_left: file.metadata().ok()?.len().checked_div(page_size)?,
    };
    let (mut bucket, mut data) = (None, Data::default());
    database.walk(&root, &mut |name, value| {
        if name == b"key" {
            bucket = Some(value.to_vec());
        }
        Some(())
    })?;
    database.walk(&bucket?, &mut |revision, value| {
        data.revision = i64::from_be_bytes(*revision.first_chunk()?);
        let Revision { key, value } = Revision::decode(value).ok()?;
        match String::from_utf8(key) {
            // A deletion has a `t` after its revision.
            Ok(path) if revision.get(17) == Some(&b't') => drop(data.values.remove(&path)),
            Ok(path) if wanted(&path) => drop(data.values.insert(path, value)),
            _ => {}
        }
        Some(())
    })?;
    Some(data)
}

pub const DAMAGED: &str = "its etcd database is damaged";

/// The keys that a recovery reads.
pub fn read_file(file: &File) -> Result<Data, String> {
    let prefixes = stored::prefixes();
    let wanted = |path: &str| {
        stored::is_mon_list(path) || prefixes.iter().any(|prefix| path.starts_with(prefix))
    };
    latest_values(file, wanted).ok_or(DAMAGED.into())
}
