//! How to reach a BMC: its address as Metal3 spells it, its login and whom to trust.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::names::{check_name, nearest};
use super::version::Version;

/// One of Metal3's BMC drivers.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Driver {
    name: &'static str,
    redfish: bool,
    /// Whether it boots the server over the provisioning network.
    network_boot: bool,
    /// What may follow a `+` in the scheme.
    transports: &'static [&'static str],
    first: Option<Version>,
    last: Option<Version>,
}

const fn redfish(name: &'static str, network_boot: bool) -> Driver {
    Driver {
        name,
        redfish: true,
        network_boot,
        transports: &["http", "https"],
        first: None,
        last: None,
    }
}

const fn other(
    name: &'static str,
    transports: &'static [&'static str],
    last: Option<Version>,
) -> Driver {
    Driver {
        redfish: false,
        transports,
        last,
        ..redfish(name, true)
    }
}

const IPMI: Driver = other("ipmi", &[], None);

const DRIVERS: &[Driver] = &[
    redfish("redfish", true),
    redfish("idrac-redfish", true),
    redfish("ilo5-redfish", true),
    redfish("redfish-virtualmedia", false),
    redfish("idrac-virtualmedia", false),
    redfish("ilo5-virtualmedia", false),
    Driver {
        first: Some(Version(4, 18)),
        ..redfish("redfish-uefihttp", false)
    },
    IPMI,
    other("libvirt", &[], None),
    other("idrac", &["http", "https"], Some(Version(4, 15))),
    other("ibmc", &["http", "https"], Some(Version(4, 15))),
    other("ilo4", &["https"], Some(Version(4, 20))),
    other("ilo5", &["https"], Some(Version(4, 20))),
    Driver {
        network_boot: false,
        ..other("ilo4-virtualmedia", &["https"], Some(Version(4, 20)))
    },
    other("irmc", &[], Some(Version(4, 21))),
];

/// A Metal3 address, or a bare `HOST[:PORT]` whose scheme and system are yet to be discovered.
#[derive(Clone, PartialEq, Eq, Hash, SerializeDisplay, Deserialize, derive_more::Debug)]
#[serde(try_from = "String")]
#[debug("{self}")]
pub struct BmcAddress {
    driver: Option<&'static Driver>,
    // Without this, serde would borrow the field from its input.
    #[serde(skip)]
    transport: Option<&'static str>,
    /// Without brackets.
    host: String,
    port: Option<u16>,
    path: String,
    /// Only drivers other than Redfish read one.
    query: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct IpmiTarget {
    pub host: String,
    pub port: u16,
    pub privilege: String,
}
/// Finds the driver and transport of a scheme. The error names only schemes that exist.
fn scheme(text: &str) -> Result<(&'static Driver, Option<&'static str>), String> {
    let text = text.to_lowercase();
    let (name, transport) = split(&text, '+');
    let Some(driver) = DRIVERS.iter().find(|driver| driver.name == name) else {
        if matches!(name, "http" | "https") {
            return Err(
                "a web address is not a BMC address: give just HOST[:PORT] to discover \
                        it, or start with redfish-virtualmedia://"
                    .into(),
            );
        }
        let near = nearest(name, DRIVERS.iter().map(|driver| driver.name));
        return Err(format!(
            "Metal3 has no such scheme; did you mean {}://?",
            near[0]
        ));
    };
    let known = (driver.transports.iter().copied()).find(|known| Some(*known) == transport);
    if transport.is_some() && known.is_none() {
        return Err(format!("{name} does not take that suffix; write {name}://"));
    }
    Ok((driver, known))
}

fn split(text: &str, at: char) -> (&str, Option<&str>) {
    (text.split_once(at)).map_or((text, None), |(head, tail)| (head, Some(tail)))
}

fn host_and_port(authority: &str) -> Result<(&str, Option<u16>), String> {
    const IPV6: &str = "an IPv6 address goes in brackets and has no zone, as in [2001:db8::1]";
    let (host, port) = match authority.strip_prefix('[') {
        Some(rest) => match rest.split_once(']') {
            Some((host, _)) if host.parse::<Ipv6Addr>().is_err() => return Err(IPV6.into()),
            Some((host, "")) => (host, None),
            Some((host, port)) => (host, Some(port.strip_prefix(':').ok_or(IPV6)?)),
            None => return Err(IPV6.into()),
        },
        None if authority.matches(':').count() > 1 => return Err(IPV6.into()),
        None => split(authority, ':'),
    };
    if host.is_empty() {
        return Err("the BMC address has no host".into());
    }
    let number = |port: &str| {
        let digits = port.bytes().all(|byte| byte.is_ascii_digit());
        let number = port.parse().ok().filter(|number| digits && *number > 0);
        number.ok_or("a BMC's port is a number from 1 to 65535")
    };
    Ok((host, port.map(number).transpose()?))
}

fn check_host(host: &str) -> Result<(), String> {
    if host.parse::<IpAddr>().is_ok() {
        return Ok(());
    }
    // URL parsers read a name that ends in a number as some other IPv4 address.
    let name = host.to_ascii_lowercase();
    let last = name.rsplit('.').next().unwrap_or_default();
    if last.bytes().all(|byte| byte.is_ascii_digit()) && !last.is_empty() || last.starts_with("0x")
    {
        return Err("an IPv4 address is four numbers from 0 to 255, with no leading zeros".into());
    }
    if check_name(&name).is_err() || name.split('.').any(|label| label.len() > 63) {
        return Err(
            "a BMC's host is an IP address or a DNS name, with no underscore and no \
                    final dot"
                .into(),
        );
    }
    Ok(())
}

fn check_system_path(path: &str) -> Result<(), String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-._~:+%=,()".contains(c);
    let parts: Vec<_> = path.trim_end_matches('/').split('/').collect();
    let sound = |part: &&str| !matches!(*part, "" | "." | "..") && part.chars().all(plain);
    match parts.as_slice() {
        [""] => Ok(()),
        // An emulator may put its systems in groups, as in Systems/PROVIDER/NAME.
        ["", above @ .., _]
            if above
                .iter()
                .any(|part| part.eq_ignore_ascii_case("systems"))
                && parts[1..].iter().all(sound) =>
        {
            Ok(())
        }
        _ => {
            Err("the path must name a system, as /redfish/v1/Systems/1 does, or be left out".into())
        }
    }
}

impl BmcAddress {
    /// Splits an address without judging its host or path. Any userinfo is dropped.
    fn split(text: &str) -> Result<Self, String> {
        // Metal3 repairs a missing `//` after a scheme.
        let unslashed = text.split_once(':').filter(|(name, rest)| {
            scheme(name).is_ok() && !rest.bytes().all(|byte| byte.is_ascii_digit())
        });
        let (driver, transport, rest) = match text.split_once("://").or(unslashed) {
            Some((name, rest)) => scheme(name).map(|(d, transport)| (Some(d), transport, rest))?,
            None => (None, None, text),
        };
        let rest = rest.rsplit_once('@').map_or(rest, |(_, rest)| rest);
        let (rest, query) = split(rest, '?');
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = host_and_port(authority)?;
        if driver.is_none() && (query.is_some() || !path.is_empty()) {
            return Err(
                "an address with a path needs a scheme, such as redfish-virtualmedia://".into(),
            );
        }
        let query = query.filter(|_| driver.is_some_and(|driver| !driver.redfish));
        Ok(Self {
            driver,
            transport,
            host: host.into(),
            port,
            path: path.into(),
            query: query.map(String::from),
        })
    }

    /// Reads `spec.bmc.address` as Metal3 does: leniently, and with no scheme meaning IPMI.
    pub fn from_cluster(text: &str) -> Result<Self, String> {
        let mut address = Self::split(text)?;
        if address.is_bare() && address.host.contains(':') && address.port.is_none() {
            return Err("Metal3 cannot read an IPv6 address with neither scheme nor port".into());
        }
        address.driver.get_or_insert(&IPMI);
        Ok(address)
    }

    pub fn is_bare(&self) -> bool {
        self.driver.is_none()
    }

    /// A bare address is taken to speak Redfish.
    pub fn is_redfish(&self) -> bool {
        self.driver.is_none_or(|driver| driver.redfish)
    }

    pub fn ipmi(&self) -> Option<IpmiTarget> {
        let port = match self.driver?.name {
            "ipmi" | "libvirt" => self.port,
            // Its port is that of the web interface.
            "irmc" => None,
            _ => return None,
        };
        let mut settings = self.query.iter().flat_map(|query| query.split('&'));
        let privilege = settings.find_map(|setting| setting.strip_prefix("privilegelevel="));
        Some(IpmiTarget {
            host: self.host.clone(),
            port: port.unwrap_or(623),
            privilege: privilege.unwrap_or("ADMINISTRATOR").to_uppercase(),
        })
    }

    /// Whether we can ask it which server it controls.
    pub fn can_be_asked(&self) -> bool {
        self.is_redfish() || self.ipmi().is_some()
    }

    /// In brackets, if it is an IPv6 address.
    pub fn host(&self) -> String {
        Self {
            port: None,
            ..self.clone()
        }
        .authority()
    }
    /// Whether the password would travel unencrypted.
    pub fn is_cleartext(&self) -> bool {
        self.transport == Some("http")
    }

    pub fn is_loopback(&self) -> bool {
        let ip = self.host.parse::<IpAddr>();
        ip.is_ok_and(|ip| ip.is_loopback()) || self.host.eq_ignore_ascii_case("localhost")
    }

    /// The Redfish system, without a final slash.
    pub fn system_path(&self) -> Option<&str> {
        let path = self.path.trim_end_matches('/');
        (self.is_redfish() && !path.is_empty()).then_some(path)
    }

    /// `HOST[:PORT]`, as typed.
    pub fn authority(&self) -> String {
        let port = self.port.map(|port| format!(":{port}")).unwrap_or_default();
        if self.host.contains(':') {
            format!("[{}]{port}", self.host)
        } else {
            format!("{}{port}", self.host)
        }
    }

    /// Where its Redfish service is.
    pub fn origin(&self) -> String {
        let transport = self.transport.unwrap_or("https");
        format!("{transport}://{}", self.authority())
    }

    /// The BMC itself in one spelling: the parsed host, and the port unless it is the default.
    pub fn endpoint(&self) -> (String, Option<u16>) {
        let default = match self.driver.map(|driver| driver.name) {
            Some("ipmi" | "libvirt") => 623,
            _ if self.is_cleartext() => 80,
            _ => 443,
        };
        let host = match self.host.parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().to_string(),
            Err(_) => self.host.to_lowercase(),
        };
        (host, self.port.filter(|port| *port != default))
    }

    /// Whether both lead to one server, whatever the scheme. An address with no path stands for
    /// its BMC's only system, so it matches any path there.
    pub fn same_system(&self, other: &Self) -> bool {
        let paths = self.system_path().zip(other.system_path());
        self.endpoint() == other.endpoint() && paths.is_none_or(|(a, b)| a.eq_ignore_ascii_case(b))
    }

    /// Fills in the scheme and the system path, where this address lacks them.
    pub fn completed(&self, with_scheme: &str, path: &str) -> Result<Self, String> {
        let mut full = self.clone();
        if full.is_bare() {
            let (driver, transport) = scheme(with_scheme)?;
            (full.driver, full.transport) = (Some(driver), transport);
        }
        if full.is_redfish() && full.system_path().is_none() {
            check_system_path(path)?;
            full.path = path.into();
        }
        Ok(full)
    }

    /// The same BMC, with no system named.
    pub fn without_system(&self) -> Self {
        Self {
            path: String::new(),
            ..self.clone()
        }
    }
    /// Whether Metal3 refuses this address on a host that has no boot MAC.
    pub fn needs_boot_mac(&self, version: Version) -> bool {
        self.driver.is_some_and(|driver| match driver.name {
            "ipmi" | "idrac" => false,
            name => !name.ends_with("-virtualmedia") || !driver.redfish || version < Version(4, 20),
        })
    }

    /// Whether a cluster can use this scheme. A bare address has none to object to.
    pub fn check_for(&self, version: Version, provisioning_network: bool) -> Result<(), String> {
        let Some(driver) = self.driver else {
            return Ok(());
        };
        let name = driver.name;
        if let Some(first) = driver.first.filter(|first| version < *first) {
            Err(format!(
                "{name}:// needs OpenShift {first}, and this is {version}"
            ))
        } else if let Some(last) = driver.last.filter(|last| version > *last) {
            Err(format!(
                "{name}:// was dropped after OpenShift {last}, and this is {version}"
            ))
        } else if driver.network_boot && !provisioning_network {
            Err(format!(
                "{name}:// boots from a provisioning network, and this cluster has none"
            ))
        } else {
            Ok(())
        }
    }
}

/// A stored address is not checked again, since an earlier release may have accepted more.
impl TryFrom<String> for BmcAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::split(&text).map_err(|why| why.to_string())
    }
}

impl FromStr for BmcAddress {
    type Err = String;

    /// Stricter than Metal3, which stores addresses that can never work.
    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err("a BMC address must not hold a login; give that separately".into());
        }
        if text.len() > 1024 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("a BMC address is at most 1024 ASCII characters, with no spaces".into());
        }
        let address = Self::split(text)?;
        check_host(&address.host)?;
        if address.is_redfish() {
            check_system_path(&address.path)?;
        }
        Ok(address)
    }
}

impl fmt::Display for BmcAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match (self.driver, self.transport) {
            (Some(driver), Some(transport)) => format!("{}+{transport}://", driver.name),
            (Some(driver), None) => format!("{}://", driver.name),
            (None, _) => String::new(),
        };
        let query = self.query.as_ref().map(|query| format!("?{query}"));
        let (authority, query) = (self.authority(), query.unwrap_or_default());
        f.pad(&format!("{scheme}{authority}{}{query}", self.path))
    }
}

// Lenient, so that an address that was read from a cluster survives a journal.

#[derive(Clone, Debug)]
pub struct Login {
    pub username: String,
    pub password: SecretString,
}

impl Login {
    /// Trims both as Metal3 does, so that we try the very login that it will.
    pub fn new(username: &str, password: &str) -> Result<Self, String> {
        match (username.trim(), password.trim()) {
            ("", _) => Err("the BMC username is empty".into()),
            (_, "") => Err("the BMC password is empty".into()),
            (username, password) => Ok(Self {
                username: username.into(),
                password: password.into(),
            }),
        }
    }
}

impl PartialEq for Login {
    fn eq(&self, other: &Self) -> bool {
        self.username == other.username
            && self.password.expose_secret() == other.password.expose_secret()
    }
}

impl Eq for Login {}

/// A Redfish account, and the lengths that its password may have.
#[derive(Clone, Debug, Default)]
pub struct BmcAccount {
    pub path: String,
    pub read_only: bool,
    pub shortest: Option<usize>,
    pub longest: Option<usize>,
}
/// How a BMC's certificate is checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    /// Against this machine's authorities.
    Verify,
    Insecure,
    /// Against the authorities in this PEM text, or as one of its certificates exactly.
    Ca(String),
}

#[cfg(test)]
mod tests;
