# SPDX-License-Identifier: GPL-2.0 OR MIT

%global debug_package %{nil}
# These would rewrite the prebuilt objects too. The programs are stripped by name.
%global __brp_strip %{nil}
%global __brp_strip_lto %{nil}
# The library is only ever preloaded.
%global __provides_exclude librs_peermem_preload
# Not _libexecdir, which is /usr/lib on SLES 15
%global libexec %{_prefix}/libexec/rs-peermem
%global setup_program %{libexec}/setup

# Without the prebuilt Rust objects, each node compiles the Rust.
%bcond_without prebuilt

Name:           rs-peermem
Version:        @VERSION@
Release:        1%{?dist}
Summary:        GPUDirect RDMA for NVIDIA GPUs
License:        GPL-2.0-only OR MIT
Group:          System Environment/Kernel
Packager:       rs_peermem developers <rs-peermem@rs-peermem.invalid>
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64
BuildRequires:  cargo >= 1.85
BuildRequires:  gcc
BuildRequires:  make
%if %{with prebuilt}
BuildRequires:  /usr/bin/bindgen
BuildRequires:  (rust-src or rust1.85-src)
%endif
Requires:       kmod

%description
Lets RDMA network cards read and write GPU memory, in place of NVIDIA's own
module. This package has the programs and the library, and loads nothing.

%package dkms
Summary:        Source of the kernel module for GPUDirect RDMA
Group:          System Environment/Kernel
Requires:       %{name} = %{version}-%{release}
Requires:       dkms
Requires:       gcc
Requires:       make
%if %{without prebuilt}
Requires:       /usr/bin/bindgen
Requires:       rust >= 1.85
Requires:       rust-src
%endif

%description dkms
Builds the module for each kernel, builds it again whenever the GPU driver or
OFED changes, and loads it at boot.

%prep
%setup -q

%build
%if %{defined built_tools}
mkdir build
cp -R --preserve=timestamps "%{built_tools}" build
%else
make tools %{?with_prebuilt:objects}
%endif

%install
make install DESTDIR=%{buildroot} PREFIX=%{_prefix} LIBDIR=%{_libdir}
chmod 755 %{buildroot}%{_libdir}/rs-peermem/*.so
%{__strip} %{buildroot}%{_bindir}/rs-peermem
%{__strip} %{buildroot}%{_libdir}/rs-peermem/*.so
%{__strip} %{buildroot}%{libexec}/conftest %{buildroot}%{setup_program}
# link-loader adds this hook, unless the administrator has one.
rm -r %{buildroot}%{_exec_prefix}/lib/nvidia

%preun
[ "$1" != 0 ] || %{libexec}/link-loader remove || :

%posttrans
%{libexec}/link-loader || :

%preun dkms
%{setup_program} remove || :

%postun dkms
%{libexec}/link-loader || :

%posttrans dkms
%{libexec}/link-loader || :
%{setup_program} sync --auto || :

%transfiletriggerin dkms -- /usr/src /lib/modules /usr/lib/modules
%{setup_program} sync --auto || :

%transfiletriggerpostun dkms -- /usr/src /lib/modules /usr/lib/modules
%{setup_program} sync --auto || :

%files
%license LICENSES/*
%doc %{_datadir}/doc/rs-peermem
%config(noreplace) %{_sysconfdir}/cdi/rs-peermem.yaml
%{_sysconfdir}/enroot/hooks.d/60-rs-peermem.sh
%dir %{libexec}
%{setup_program}
%{libexec}/link-loader
%{libexec}/slurm-health-check
%{_bindir}/rs-peermem
%{_datadir}/rs-peermem
%{_datadir}/bash-completion/completions/rs-peermem
%{_datadir}/fish/vendor_completions.d/rs-peermem.fish
%{_datadir}/zsh/site-functions/_rs-peermem
%{_mandir}/man1/rs-peermem*.1*
%{_includedir}/rs_peermem.h
%{_libdir}/rs-peermem

%files dkms
%config(noreplace) %{_sysconfdir}/rs-peermem.conf
%{_sysconfdir}/kernel/header_postinst.d/rs-peermem
%{_sysconfdir}/kernel/postinst.d/rs-peermem
%{libexec}/conftest
%{_exec_prefix}/lib/kernel/install.d/45-rs-peermem.install
%{_exec_prefix}/lib/modprobe.d/00-rs-peermem.conf
%{_exec_prefix}/lib/systemd/system/rs-peermem.service
%{_exec_prefix}/lib/systemd/system/multi-user.target.wants/rs-peermem.service
%{_exec_prefix}/lib/udev/rules.d/90-rs-peermem.rules
%{_usrsrc}/%{name}-%{version}

%changelog
* Fri Dec 25 2026 rs_peermem developers <rs-peermem@rs-peermem.invalid> - @VERSION@-1
- The changes and the upgrade steps are in CHANGELOG.md, beside the manual.
