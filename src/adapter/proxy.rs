//! Which proxy leads to the cluster, by kubectl's rules, and which to the BMCs.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use reqwest::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    Socks,
}

pub struct Proxy {
    pub protocol: Protocol,
    /// With its port, and without the login.
    pub uri: Uri,
    pub login: Option<(String, String)>,
}

/// How the BMCs are reached.
pub enum BmcRoute {
    /// By `HTTPS_PROXY` and `NO_PROXY`.
    Shared,
    Direct,
    Through(Box<reqwest::Proxy>),
}

/// The error never quotes `text`, which may hold a password.
fn url(text: &str, setting: &str) -> Result<(Url, Protocol), String> {
    let wrong = || format!("{setting} is not an http://, https:// or socks5:// URL");
    let url = match text.contains("://") {
        true => Url::parse(text),
        false => Url::parse(&format!("http://{text}")),
    };
    let url = url.ok().filter(Url::has_host).ok_or_else(wrong)?;
    let protocol = match url.scheme() {
        "http" => Protocol::Http,
        "https" => Protocol::Https,
        "socks5" | "socks5h" => Protocol::Socks,
        _ => return Err(wrong()),
    };
    Ok((url, protocol))
}

impl Proxy {
    fn parse(text: &str, setting: &str) -> Result<Self, String> {
        let (url, protocol) = url(text, setting)?;
        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or(1080);
        let uri = format!("{}://{host}:{port}", url.scheme()).parse();
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let password = decoded(url.password().unwrap_or_default());
        Ok(Self {
            protocol,
            uri: uri.map_err(|_| format!("{setting} has no usable host"))?,
            login: (!url.username().is_empty()).then(|| (decoded(url.username()), password)),
        })
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let (user, password) = self.login.as_ref()?;
        let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
        format!("Basic {login}").try_into().ok()
    }
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|address| address.is_loopback())
}

/// Whether one entry of `NO_PROXY` covers a host. Both are in lower case.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| address(entry).is_none()) {
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    match (name, address(host)) {
        ("*", _) => true,
        ("", _) => false,
        (_, Some(own)) => address(name) == Some(own),
        _ if name.starts_with("*.") => host.ends_with(&name[1..]),
        _ if name.starts_with('.') => host.ends_with(name),
        _ => host == name || host.ends_with(&format!(".{name}")),
    }
}

/// A kubeconfig's `proxy-url` always applies. The variables never apply to loopback.
pub fn for_cluster(
    server: &Uri,
    proxy_url: Option<String>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Proxy>, String> {
    if let Some(text) = proxy_url.filter(|text| !text.is_empty()) {
        return Proxy::parse(&text, "its proxy-url").map(Some);
    }
    let either_case = |name: &str| {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        set(name).or_else(|| set(&name.to_lowercase()))
    };
    let (setting, port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let port = server.port_u16().unwrap_or(port);
    let host = server.host().unwrap_or_default().to_lowercase();
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let direct = is_loopback(&host)
        || (exceptions.split(',')).any(|entry| covers(entry.trim(), &host, port));
    (either_case(setting).filter(|_| !direct))
        .map(|text| Proxy::parse(&text, setting))
        .transpose()
}

/// `BMC_PROXY` is a variable and not a flag, since a proxy's URL may hold a password.
pub fn for_bmcs() -> Result<BmcRoute, String> {
    let text = std::env::var_os("BMC_PROXY").unwrap_or_default();
    let (mut url, protocol) = match text.to_string_lossy().trim() {
        "" => return Ok(BmcRoute::Shared),
        "direct" => return Ok(BmcRoute::Direct),
        text => url(text, "BMC_PROXY")?,
    };
    if protocol == Protocol::Socks {
        // The proxy resolves names, as it does for the cluster.
        let _ = url.set_scheme("socks5h");
    }
    let proxy = reqwest::Proxy::all(url).map_err(|_| "BMC_PROXY cannot be used")?;
    Ok(BmcRoute::Through(proxy.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: &str, variables: &[(&str, &str)]) -> Option<Proxy> {
        let variable = |name: &str| {
            let found = variables.iter().find(|(known, _)| *known == name);
            found.map(|(_, value)| value.to_string())
        };
        for_cluster(&server.parse().unwrap(), Some(proxy_url.into()), variable).unwrap()
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        let (name, v4, v6) = ("api.ocp.example.test", "192.0.2.7", "[2001:db8::7]");
        for (host, exceptions, direct) in [
            (name, "", false),
            (name, "*", true),
            (name, "other, Example.TEST ,", true),
            (name, ".example.test", true),
            (name, "*.example.test", true),
            (name, ".api.ocp.example.test", false),
            (name, "ample.test", false),
            (name, "example.test:6443", true),
            (name, "example.test:443", false),
            (v4, "192.0.2.0/24", true),
            (v4, "192.0.2.7:6443", true),
            (v4, "192.0.2.70,0.2.7,198.51.100.0/24", false),
            (v6, "2001:db8:0::7", true),
            (v6, "[2001:db8::7]:6443", true),
            (v6, "2001:db8::/32", true),
            (v6, "2001:db8::8", false),
            ("localhost", "", true),
            ("127.0.3.1", "", true),
        ] {
            let variables = [("https_proxy", "proxy:3128"), ("NO_PROXY", exceptions)];
            let proxy = chosen(&format!("https://{host}:6443"), "", &variables);
            assert_eq!(proxy.is_none(), direct, "{host} with {exceptions:?}");
        }
    }

    #[test]
    fn a_proxy_url_outranks_the_variables() {
        let variables = [("HTTPS_PROXY", "http://other"), ("NO_PROXY", "*")];
        let proxy = chosen("https://localhost", "socks5://me:p%40ss@own", &variables).unwrap();
        assert_eq!(proxy.uri, "socks5://own:1080");
        assert_eq!(proxy.login, Some(("me".into(), "p@ss".into())));
    }
}
