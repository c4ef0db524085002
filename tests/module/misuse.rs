// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Misuses of `gpu/` that must not compile. Each is paired with a correct use that must.

use std::io::Write;
use std::process::{Command, Stdio};

/// What rustc says of a function with this body, or `None` if it compiles.
fn errors_of(body: &str) -> Option<String> {
    let source = format!(
        "include!({:?});
         use gpu::{{callback::CallbackPin, PersistentPin}};
         #[forbid(unsafe_code)]
         fn case(
             mut pin: PersistentPin, mut other: PersistentPin,
             mut callback: CallbackPin, device: runtime::PciDevice, pinner: gpu::Pinner,
             recorder: stats::Recorder, invalidator: runtime::Invalidator, info: stats::MappingInfo,
         ) {{ {body} }}",
        concat!(env!("CARGO_MANIFEST_DIR"), "/module.rs")
    );
    let mut rustc = Command::new("rustc")
        .args([
            "-",
            "--edition=2021",
            "--crate-type=lib",
            "--emit=metadata=-",
            "-Awarnings",
        ])
        .args([
            "--cfg",
            r#"rs_backend="peer_memory""#,
            "--cfg",
            r#"rs_runtime="freestanding""#,
        ])
        .env("RS_PEERMEM_BINDINGS", env!("RS_PEERMEM_BINDINGS"))
        .current_dir(env!("OUT_DIR"))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    rustc
        .stdin
        .take()
        .unwrap()
        .write_all(source.as_bytes())
        .unwrap();
    let output = rustc.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8(output.stderr).unwrap())
}

/// Each misuse has the code of the error that it must get.
#[track_caller]
fn check(correct: &str, misuses: &[(&str, &str)]) {
    assert_eq!(errors_of(correct), None);
    for (body, code) in misuses {
        let errors = errors_of(body).expect(body);
        assert!(errors.contains(&format!("error[{code}]")), "{errors}");
    }
}

const MAP: &str = "let mut mapping = pin.map(&device).unwrap();";

#[test]
fn addresses_cannot_outlive_their_mapping() {
    let read = format!("{MAP} let list = mapping.addresses();");
    check(
        &format!("{read} drop(pin); drop(list); drop(mapping);"),
        &[(&format!("{read} drop(mapping); drop(list);"), "E0505")],
    );
}

/// A mapping names its page table itself. Neither that link nor the driver's handles are within
/// reach.
#[test]
fn a_mapping_cannot_be_used_with_another_pin() {
    check(
        &format!("{MAP} drop(other); drop(mapping);"),
        &[
            (&format!("{MAP} drop(mapping.0);"), "E0616"),
            ("let _: gpu::nv_p2p::RawMapping;", "E0603"),
        ],
    );
}

#[test]
fn a_page_table_that_was_not_verified_for_sharing_is_out_of_reach() {
    check(
        "let _: gpu::Pinner;",
        &[
            ("let _: gpu::sharing::Candidate;", "E0603"),
            ("let _ = PersistentPin;", "E0423"),
        ],
    );
}

#[test]
fn a_persistent_pin_cannot_be_put_twice() {
    check(
        "drop(pin); drop(other);",
        &[
            ("drop(pin); drop(pin);", "E0382"),
            ("drop(pin.clone()); drop(pin);", "E0599"),
            ("drop(pin.0);", "E0616"),
        ],
    );
}

#[test]
fn a_callback_pins_addresses_are_out_of_reach_once_the_pin_has_its_mapping() {
    let map = "let mapping = pinner.map_callback_pin(&callback, &device, &recorder).unwrap();";
    let hand_to_nic = "callback.hand_to_nic(mapping, invalidator, info);";
    check(
        &format!("{map} mapping.addresses(); {hand_to_nic}"),
        &[(
            &format!("{map} {hand_to_nic} mapping.addresses();"),
            "E0382",
        )],
    );
}
