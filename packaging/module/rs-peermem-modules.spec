# SPDX-License-Identifier: GPL-2.0 OR MIT

# Stripping would take the module's signature off.
%global __os_install_post %{nil}
%global debug_package %{nil}

Name:           rs-peermem-modules-@RELEASE@-@PROVIDERS@
Version:        @VERSION@
Release:        @BUILD@%{?dist}
Summary:        GPUDirect RDMA for NVIDIA GPUs, built for one kernel
License:        GPL-2.0-only OR MIT
Group:          System Environment/Kernel
Packager:       rs_peermem developers <rs-peermem@rs-peermem.invalid>
Source0:        rs_peermem.ko
Requires:       kernel-uname-r = @RELEASE@
Requires:       kmod
Requires:       rs-peermem >= %{version}
Provides:       rs-peermem-modules-@RELEASE@ = %{version}-%{release}
Conflicts:      rs-peermem-dkms
Conflicts:      rs-peermem-modules-@RELEASE@

%description
This module loads only on Linux @RELEASE@, and beside
the GPU driver and the OFED in the package's name.

%install
install -D -m 644 %{SOURCE0} %{buildroot}/lib/modules/@RELEASE@/extra/rs_peermem.ko

%post
depmod -a @RELEASE@ || :

%posttrans
/usr/libexec/rs-peermem/link-loader || :

%postun
depmod -a @RELEASE@ || :
/usr/libexec/rs-peermem/link-loader || :

%files
/lib/modules/@RELEASE@/extra/rs_peermem.ko

%changelog
* Fri Dec 25 2026 rs_peermem developers <rs-peermem@rs-peermem.invalid> - @VERSION@-@BUILD@
- The changes and the upgrade steps are in CHANGELOG.md, in the package rs-peermem.
