# Packs the tree that scripts/dist.sh has staged, unchanged.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every supported RHEL reads gzip.
%global _binary_payload w6.gzdio

Name: replace-node
Version: %{dist_version}
Release: 1
Summary: %{dist_summary}
License: Apache-2.0
AutoReqProv: no
Recommends: ipmitool, openssh-clients

%description
%{dist_summary}.

%install
mkdir -p %{buildroot}
cp -a %{dist_root}/. %{buildroot}

%files
%defattr(-,root,root,-)
/usr/bin/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/replace-node
