//! The customised ISO. coreos-installer changes only a few sectors, so those are kept in memory and
//! laid over the original. Nothing that it adds is ever on this machine's disk.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use itertools::Itertools;
use rustix::fs::{MemfdFlags, memfd_create};
use secrecy::{ExposeSecret, SecretString};

use super::base;
use crate::adapter::backup::Checksum;
use crate::domain::network::network_data::holds_keys;

pub const PROGRAM: &str = "coreos-installer";
const BLOCK: usize = 256 << 10;
/// The embed areas are a few hundred KiB.
const MAX_CHANGED_BLOCKS: usize = 32;

/// What goes into the ISO.
pub struct Contents {
    pub device: String,
    pub ignition: String,
    pub nmstate: Option<SecretString>,
    /// To run before coreos-installer, and after it.
    pub scripts: [String; 2],
}

pub struct Image {
    base: File,
    pub length: u64,
    /// By offset.
    changed: BTreeMap<u64, Vec<u8>>,
}

/// What `coreos-installer --version` prints.
pub fn version() -> io::Result<String> {
    let output = Command::new(PROGRAM)
        .arg("--version")
        .stdin(Stdio::null())
        .output()?;
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A running coreos-installer, which is killed if it is dropped early.
struct Customizer {
    child: Child,
    errors: File,
    hides_errors: bool,
    _inputs: (Vec<File>, tempfile::TempDir),
}

impl Drop for Customizer {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Customizer {
    fn start(iso: &Path, contents: &Contents) -> io::Result<Self> {
        let (folder, mut files, mut command) =
            (tempfile::tempdir()?, Vec::new(), Command::new(PROGRAM));
        command.args([
            "iso",
            "customize",
            "--force",
            "--output",
            "-",
            "--dest-device",
            &contents.device,
        ]);
        let inputs = [
            (
                "--dest-ignition",
                "node.ign",
                Some(contents.ignition.as_str()),
            ),
            (
                "--network-nmstate",
                "network.yaml",
                contents.nmstate.as_ref().map(ExposeSecret::expose_secret),
            ),
            ("--pre-install", "replace-node", Some(&contents.scripts[0])),
            (
                "--post-install",
                "replace-node-end",
                Some(&contents.scripts[1]),
            ),
        ];
        for (flag, name, text) in inputs {
            let Some(text) = text else { continue };
            // The files are in memory. Their names go into the ISO, so each gets a link with a steady one.
            let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
            file.write_all(text.as_bytes())?;
            let link = folder.path().join(name);
            std::os::unix::fs::symlink(
                format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()),
                &link,
            )?;
            command.arg(flag).arg(link);
            files.push(file);
        }
        let errors = File::from(memfd_create("errors", MemfdFlags::CLOEXEC)?);
        command
            .arg("--")
            .arg(iso)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?);
        Ok(Self {
            child: command.spawn()?,
            errors,
            hides_errors: contents
                .nmstate
                .as_ref()
                .is_some_and(|text| holds_keys(text.expose_secret())),
            _inputs: (files, folder),
        })
    }

    /// Fills `block` with the next part of its output, or says why it has stopped.
    fn read(&mut self, block: &mut [u8]) -> io::Result<()> {
        if self
            .child
            .stdout
            .as_mut()
            .is_some_and(|output| output.read_exact(block).is_ok())
        {
            return Ok(());
        }
        let (status, mut text) = (self.child.wait()?, Vec::new());
        self.errors.rewind()?;
        (&self.errors).take(4096).read_to_end(&mut text)?;
        let text = String::from_utf8_lossy(&text);
        let why = match text.split_once("Error:") {
            _ if self.hides_errors => {
                "its message is not shown, since it may quote a key of the network data".into()
            }
            Some((_, why)) => why.split_whitespace().join(" "),
            None => status.to_string(),
        };
        Err(io::Error::other(format!(
            "{PROGRAM} has failed: {}",
            why.trim_end_matches('.')
        )))
    }
}

/// Whether coreos-installer accepts these inputs. It checks all of them before it writes a byte.
pub fn try_out(iso: &Path, contents: &Contents) -> Result<(), String> {
    Customizer::start(iso, contents)
        .and_then(|mut own| own.read(&mut [0]))
        .map_err(|error| error.to_string())
}

impl Image {
    /// Customises the ISO, which must still have the checksum `sha256`.
    pub fn make(iso: &Path, sha256: &str, contents: &Contents) -> Result<Self, String> {
        let (base, _) = base::open(iso)?;
        let compare = || {
            let (length, mut customizer) =
                (base.metadata()?.len(), Customizer::start(iso, contents)?);
            let (mut sum, mut changed) = (Checksum::default(), BTreeMap::new());
            let (mut old, mut new) = (vec![0; BLOCK], vec![0; BLOCK]);
            for offset in (0..length).step_by(BLOCK) {
                let size = BLOCK.min(usize::try_from(length - offset).unwrap_or(BLOCK));
                base.read_exact_at(&mut old[..size], offset)?;
                customizer.read(&mut new[..size])?;
                sum.update(&old[..size]);
                if old[..size] != new[..size] {
                    changed.insert(offset, new[..size].to_vec());
                }
                if changed.len() > MAX_CHANGED_BLOCKS {
                    return Err(io::Error::other(format!(
                        "{PROGRAM} has changed more than its embed areas"
                    )));
                }
            }
            Ok((sum.finish(), changed))
        };
        let ((length, own), changed) = compare().map_err(|error| error.to_string())?;
        match own == sha256 {
            true => Ok(Self {
                base,
                length,
                changed,
            }),
            false => Err("it is not the file that the plan was made with".into()),
        }
    }

    /// A checksum of what has been changed.
    pub fn digest(&self) -> String {
        let mut sum = Checksum::default();
        self.changed.values().for_each(|block| sum.update(block));
        sum.finish().1
    }

    /// The bytes from `offset` up to `end`, or up to the end of their block if that is nearer.
    pub fn read(&self, offset: u64, end: u64) -> io::Result<Vec<u8>> {
        let start = offset - offset % BLOCK as u64;
        let (from, to) = (
            (offset - start) as usize,
            (end.min(self.length).min(start + BLOCK as u64) - start) as usize,
        );
        if let Some(block) = self.changed.get(&start) {
            return Ok(block[from..to].into());
        }
        let mut bytes = vec![0; to - from];
        self.base.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }

    /// Writes the whole ISO for a web server, which runs as another user.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        use std::os::unix::fs::PermissionsExt;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        for offset in (0..self.length).step_by(BLOCK) {
            file.write_all(&self.read(offset, self.length)?)?;
        }
        file.as_file()
            .set_permissions(PermissionsExt::from_mode(0o644))?;
        file.persist(path).map(drop).map_err(|error| error.error)
    }
}
