// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `/etc/rs-peermem.conf`.

use crate::fake_host::assert_says;
use rs_peermem_host::settings::{Client, Settings};
use rs_peermem_host::Host;

#[test]
fn settings_may_be_written_as_shell_or_make_and_saved_by_any_editor() {
    for text in [
        "DROP_IN=no\nOFED_DIR=/opt/ofed#1/${KVER}\n",
        "\u{feff}DROP_IN=no\r\n\r\nOFED_DIR=/opt/ofed#1/$KVER",
        "# Why\rDROP_IN = no # because\r\tOFED_DIR := /opt/ofed#1/$(KVER) \r",
        "drop_in=False\nOfed_Dir=/opt/ofed#1/$KVER\n",
        "OFED_DIR=/opt/ofed#1/$KVER DROP_IN=no # both\n",
        "export RUSTC= OFED_DIR='/opt/ofed#1/$KVER'; export drop_in = no;\n",
        "DROP_IN=no\nDROP_IN ?= yes\nOFED_DIR?=/opt/ofed#1/$KVER\n",
        "DROP_IN=yes\nexport DROP_IN='no'\nOFED_DIR=\"/opt/ofed#1/${KVER}\" # here\nRUSTC= # \
         none\n",
    ] {
        let options = Settings::parse(text).unwrap().options("6.1").unwrap();
        assert!(!options.drop_in && options.for_installation, "{text:?}");
        assert_eq!(options.ofed_dir, Some("/opt/ofed#1/6.1".into()), "{text:?}");
        assert_eq!(options.rustc, None);
    }
}

#[test]
fn a_mistake_in_the_settings_is_named_with_its_line() {
    for (line, remedy) in [
        ("DROP_IN", "NAME=value"),
        ("DROPIN=no", "BACKEND, DROP_IN"),
        ("KVER=6.1", "use one of"),
        ("DROP_IN=maybe", "yes, no"),
        ("KDIR=/a KDRI=/b", "use one of"),
        ("KDIR='/a' b", "NAME=value"),
        ("CLIENT=mellanox", "rs_peermem, nvidia-peermem"),
        (
            "KDIR=/lib/modules/$KVERSION/build",
            "only ${KVER} is replaced",
        ),
        ("KDIR=/opt/$KVER_FULL", "only ${KVER} is replaced"),
        ("RUSTC=\"/opt/rustc", "its quote"),
        ("RUSTC=~/.cargo/bin/rustc", "whole path"),
        ("RUSTC=$(which rustc)", "write the value out"),
    ] {
        let refusal = Settings::parse(&format!("# First\r\n{line}\n")).unwrap_err();
        assert_says(&refusal, &["/etc/rs-peermem.conf", "line 2", remedy]);
    }
    assert_says(
        &Settings::parse("D\0R\0").unwrap_err(),
        &["save it as UTF-8"],
    );
}

#[test]
fn the_settings_that_are_shipped_change_nothing_and_their_examples_are_valid() {
    let shipped = include_str!("../../../packaging/rs-peermem.conf");
    let variables = |text: &str| Settings::parse(text).unwrap().variables("6.1");
    assert_eq!(variables(shipped), variables(""));
    let examples = shipped.lines().filter(|line| !line.starts_with("# "));
    let examples: Vec<&str> = examples.map(|line| line.trim_start_matches('#')).collect();
    assert!(variables(&examples.join("\n")).len() > 9);
}

#[test]
fn the_choice_of_client_survives_a_mistake_in_another_setting() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("etc")).unwrap();
    for (text, client) in [
        ("# CLIENT=nvidia-peermem\n", Some(Client::Ours)),
        (
            "BACKEND=both\r\nclient = NVIDIA_peermem # until Monday\r\n",
            Some(Client::Nvidias),
        ),
        ("CLIENT=nvidia\nCLIENT=rs-peermem\n", Some(Client::Ours)),
        ("CLIENT=nvida\n", None),
    ] {
        std::fs::write(root.path().join("etc/rs-peermem.conf"), text).unwrap();
        assert_eq!(Client::of(&Host::new(root.path())).ok(), client, "{text}");
    }
}

#[test]
fn the_release_may_stand_before_a_suffix() {
    let settings = Settings::parse("KDIR=/opt/$KVER_build/$KVER-a/${KVER}b").unwrap();
    assert_eq!(
        settings.variables("6.1")["KDIR"],
        "/opt/6.1_build/6.1-a/6.1b"
    );
}

/// dpkg stops an upgrade to ask a question if both the package and the administrator have changed
/// a configuration file.
#[test]
fn the_settings_that_are_shipped_are_those_of_the_first_release() {
    let mut crc = flate2::Crc::new();
    crc.update(include_bytes!("../../../packaging/rs-peermem.conf"));
    assert_eq!(crc.sum(), 0x481f750c);
}
