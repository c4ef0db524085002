// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Misuses of `gpu/` that must not compile. Each is paired with a correct use that must.

use std::io::Write;
use std::process::{Command, Stdio};

/// What rustc says of a function with this body, or `None` if it compiles.
fn errors_of(body: &str) -> Option<String> {
    let source = format!(
        "include!({:?});
         use gpu::callback::{{CallbackPin, Invalidate}};
         use gpu::{{Mapping, Observer, PersistentPin}};
         #[forbid(unsafe_code)]
         fn case<O: Observer, I: Invalidate>(
             mut pin: PersistentPin<O>, mut other: PersistentPin<O>,
             mut callback: CallbackPin<O, I>, device: runtime::PciDevice,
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

const MAP: &str = "let mapping = pin.map(0, device).unwrap();";

#[test]
fn a_mapping_cannot_outlive_its_pin() {
    check(
        &format!("{MAP} mapping.addresses(); drop(pin);"),
        &[
            (&format!("{MAP} drop(pin); mapping.addresses();"), "E0505"),
            (
                &format!("{MAP} let list = mapping.addresses(); pin.unmap(0); drop(list);"),
                "E0499",
            ),
            (
                &format!("{MAP} let list = mapping.addresses(); mapping.unmap(); drop(list);"),
                "E0505",
            ),
        ],
    );
}

/// A mapping names its pin itself. Neither that link nor the driver's handles are within reach.
#[test]
fn a_mapping_cannot_be_used_with_another_pin() {
    check(
        &format!("{MAP} other.unmap(0); mapping.unmap();"),
        &[
            (&format!("{MAP} other.unmap(mapping);"), "E0308"),
            (&format!("{MAP} mapping.table = &mut other.table;"), "E0616"),
            ("other.first_mapping = pin.first_mapping.take();", "E0616"),
            ("let _: gpu::nv_p2p::DmaMapping;", "E0603"),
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
            ("pin.table.put();", "E0616"),
        ],
    );
}

#[test]
fn a_callback_pins_addresses_cannot_outlive_its_guard() {
    let read = "let guard = callback.lock(); let list = guard.addresses();";
    check(
        &format!("{read} drop(list); drop(guard); callback.put();"),
        &[
            (&format!("{read} drop(guard); drop(list);"), "E0505"),
            (&format!("{read} callback.put(); drop(list);"), "E0502"),
        ],
    );
}
