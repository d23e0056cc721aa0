//! Saves manifests as a kustomize folder, without overwriting anyone else's files.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::domain::objects::render::yaml;
use crate::model::check_name;
use crate::service::Failure;

/// The first line of every file that we may overwrite.
const MARK: &str = "# Written by replace-node, which overwrites files that start with this line.\n";

struct File {
    name: String,
    text: String,
    mode: u32,
}

impl File {
    fn of(object: &Value, suffix: &str) -> Result<Self, Failure> {
        let kind = object["kind"].as_str().unwrap_or_default().to_lowercase();
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let name = format!("{kind}-{name}{suffix}.yaml");
        check_name(&name)
            .map_err(|why| Failure::bad_input(format!("{name:?} cannot name a file: {why}")))?;
        Ok(Self {
            name,
            text: yaml(std::slice::from_ref(object)),
            mode: if kind == "secret" { 0o600 } else { 0o644 },
        })
    }

    /// Replaces the file in one step, so that a Secret is never readable by others.
    fn write(&self, dir: &Path) -> io::Result<()> {
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(self.mode))
            .tempfile_in(dir)?;
        file.write_all(format!("{MARK}{}", self.text).as_bytes())?;
        Ok(file.persist(dir.join(&self.name)).map(drop)?)
    }
}

fn may_write(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Ok(found) if !found.is_file() => Ok(false),
        found => {
            found?;
            let mut start = Vec::new();
            let mark = MARK.trim_end();
            fs::File::open(path)?
                .take(mark.len() as u64)
                .read_to_end(&mut start)?;
            Ok(start == mark.as_bytes())
        }
    }
}

/// Writes a file for each manifest, and a `kustomization.yaml` that lists them. Patches are partial
/// objects, so the kustomization never offers them to `oc apply`.
pub fn save_with_patches(
    dir: &Path,
    manifests: &[Value],
    patches: &[Value],
) -> Result<(), Failure> {
    write_all(dir, kustomized(manifests, patches)?)
}

/// The same, with files for Git that the kustomization does not list. Each is a name and its text.
pub fn save_with_commits(
    dir: &Path,
    manifests: &[Value],
    commits: impl Iterator<Item = (String, String)>,
) -> Result<(), Failure> {
    let mut files = kustomized(manifests, &[])?;
    files.extend(commits.map(|(name, text)| File {
        name,
        text,
        mode: 0o600,
    }));
    write_all(dir, files)
}

fn kustomized(manifests: &[Value], patches: &[Value]) -> Result<Vec<File>, Failure> {
    let mut files =
        (manifests.iter().map(|object| File::of(object, ""))).collect::<Result<Vec<_>, _>>()?;
    let mut kustomization = json!({
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": files.iter().map(|file| &file.name).collect::<Vec<_>>(),
    });
    let mut entries = Vec::new();
    for patch in patches {
        let file = File::of(patch, ".patch")?;
        // A target's name is a regular expression.
        let name = patch["metadata"]["name"]
            .as_str()
            .map(|name| name.replace('.', "\\."));
        entries.push(json!({"path": file.name, "target": {"kind": patch["kind"], "name": name}}));
        files.push(file);
    }
    if !entries.is_empty() {
        kustomization["patches"] = entries.into();
    }
    files.push(File {
        name: "kustomization.yaml".into(),
        text: yaml(&[kustomization]),
        mode: 0o644,
    });

    Ok(files)
}

fn write_all(dir: &Path, files: Vec<File>) -> Result<(), Failure> {
    let cannot = |error| format!("{} cannot be written: {error}", dir.display());
    let (mut seen, mut foreign) = (HashSet::new(), Vec::new());
    for file in &files {
        if !seen.insert(&file.name) {
            return Err(Failure::bad_input(format!(
                "two manifests would be saved as {}",
                file.name
            )));
        }
        if !may_write(&dir.join(&file.name)).map_err(|error| Failure::bad_input(cannot(error)))? {
            foreign.push(file.name.as_str());
        }
    }
    if !foreign.is_empty() {
        let (dir, foreign) = (dir.display(), foreign.join(", "));
        let message =
            format!("{dir} holds {foreign}, which replace-node did not write; nothing was saved");
        return Err(Failure::refused(message).hint("choose another folder for --output-dir"));
    }
    fs::create_dir_all(dir).map_err(|error| Failure::bad_input(cannot(error)))?;
    (files.iter().try_for_each(|file| file.write(dir)))
        .map_err(|error| Failure::stopped(cannot(error)))
}
