// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which tools are tried, and when none is needed.

use crate::fake_host::{options, FakeHost, DMA_BUF_SYMVERS};
use rs_peermem_host::module_source::checksum;
use rs_peermem_host::prebuilt::Prebuilt;
use rs_peermem_host::rust_tools::{candidates, SYSTEM_PATH};
use rs_peermem_host::Host;
use std::path::{Path, PathBuf};

#[test]
fn versioned_tools_come_after_the_plain_one_and_a_given_one_stands_alone() {
    let host = FakeHost::debian();
    let found = |given: Option<&str>| {
        candidates(
            &host.host(),
            SYSTEM_PATH.as_ref(),
            "rustc",
            given.map(Path::new),
        )
    };
    assert_eq!(found(None), [PathBuf::from("/usr/bin/rustc")]);
    let files = [
        "/usr/bin/rustc",
        "/usr/lib/rust-1.100/bin/rustc",
        "/usr/bin/rustc-1.85",
    ];
    for file in files
        .iter()
        .chain(&["/usr/lib/rust-1.85/bin/rustc", "/usr/bin/rustc-wrapper"])
    {
        host.write(&file[1..], "");
    }
    assert_eq!(found(None), files.map(PathBuf::from));
    assert_eq!(found(Some("rustc-1.85")), [PathBuf::from(files[2])]);
    assert_eq!(found(Some("/no/rustc")), [PathBuf::from("/no/rustc")]);
}

#[test]
fn the_prebuilt_object_serves_unless_there_is_a_reason() {
    let host = FakeHost::debian();
    host.write("lib/modules/RELEASE/build/Module.symvers", DMA_BUF_SYMVERS);
    for file in [
        "Kbuild",
        "conftest/probes/a.c",
        "include/a.h",
        "rust/a.rs",
        "rust/a.c",
    ] {
        host.write(&format!("source/{file}"), "");
    }
    let source = PathBuf::from(host.outer("source"));
    let find = |variables: &[(&str, &str)]| {
        let survey = host.survey(variables).unwrap();
        survey
            .prebuilt(&Host::new("/"), &source, &options(variables).unwrap())
            .unwrap()
    };
    let assert_unsuited = |variables: &[(&str, &str)], reason: &str| match find(variables) {
        Prebuilt::Unsuited(said) => assert!(said.contains(reason), "{said}"),
        other => panic!("{other:?}"),
    };
    assert_eq!(find(&[]), Prebuilt::NotOffered);

    let object = "source/prebuilt/x86_64-peer-memory.o_shipped";
    host.write(object, "");
    let sum = checksum(&Host::new("/"), &source, |file| file.ends_with("a.rs")).unwrap();
    host.write("source/prebuilt/source.crc", &sum);
    host.write("source/rust/a.c", "a patch for a new kernel");
    assert_eq!(find(&[]), Prebuilt::Suits(host.outer(object).into()));
    assert_eq!(find(&[("RUSTC", "rustc")]), Prebuilt::NotOffered);
    assert_eq!(find(&[("BINDGEN", "bindgen")]), Prebuilt::NotOffered);
    assert_unsuited(&[("BACKEND", "dma-buf")], "x86_64-dma-buf.o_shipped");

    host.write("source/rust/a.rs", "a patch");
    assert_unsuited(&[], "has changed");
    for option in ["CONFIG_KASAN_GENERIC=y", "CONFIG_FUNCTION_PADDING_BYTES=64"] {
        let config = format!("CONFIG_X86_64=y\n{option}\n");
        host.write("lib/modules/RELEASE/build/.config", &config);
        assert_unsuited(&[], option.trim_end_matches("=y"));
    }
}
