//! Where the release's RHCOS images are (installer, `data/data/coreos/rhcos.json`).

use crate::{api, openshift::machine_config, world::Lab};
use serde_json::{Value, json};

/// The ConfigMap. `iso` is the location and the SHA-256 of the x86_64 live ISO.
pub fn config_map(lab: Lab, iso: Option<(&str, &str)>) -> Value {
    let release = format!("4{}.94.202501010000-0", lab.options.minor());
    let architecture = |name: &str, iso: Option<(&str, &str)>| {
        let file = |kind: &str| {
            let location = format!(
                "https://rhcos.example.test/builds/{release}/{name}/rhcos-{release}-{kind}"
            );
            json!({"location": location, "sha256": "5a".repeat(32)})
        };
        let disk = match iso {
            Some((location, sum)) => json!({"location": location, "sha256": sum}),
            None => file(&format!("live.{name}.iso")),
        };
        json!({"artifacts": {"metal": {"release": release, "formats": {
            "iso": {"disk": disk},
            "pxe": {
                "kernel": file(&format!("live-kernel-{name}")),
                "initramfs": file(&format!("live-initramfs.{name}.img")),
                "rootfs": file(&format!("live-rootfs.{name}.img")),
            },
            "raw.gz": {"disk": file(&format!("metal.{name}.raw.gz"))},
        }}}})
    };
    let stream = json!({
        "stream": format!("rhcos-{}", lab.options.openshift), "metadata": {"last-modified": "2025-01-01T00:00:00Z"},
        "architectures": {"aarch64": architecture("aarch64", None), "x86_64": architecture("x86_64", iso)},
    });
    let data = json!({"releaseVersion": lab.options.release(), "stream": format!("{stream:#}")});
    api::CONFIG_MAP.object(
        machine_config::NAMESPACE,
        "coreos-bootimages",
        json!({"data": data}),
    )
}
