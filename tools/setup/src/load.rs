// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The commands behind the rules in `00-rs-peermem.conf`.
//!
//! modprobe has one set of rules for all kernels, but the module is NVIDIA's stand-in on one, has
//! its own name on another, and is missing on a third. So each rule decides here, and otherwise
//! does what the rule that it hides would have done.

use crate::explain::{failed_unload, KernelLog};
use crate::{command, module_options};
use rs_peermem_host::clients::{Clients, NVIDIAS, OURS};
use rs_peermem_host::modprobe::Rules;
use rs_peermem_host::modules::{is_nvidias_client, Modules};
use rs_peermem_host::operators::Operator;
use rs_peermem_host::settings::{Client, SETTINGS_FILE};
use rs_peermem_host::{Diagnostic, Host};
use rs_peermem_uapi::proc::DIR as PROC;
use std::env;

/// Set for the modprobes that a load runs. A `softdep` of the driver can lead them back here.
const IS_LOADING: &str = "RS_PEERMEM_IS_LOADING";
const NOT_A_STAND_IN: &str = "rs_peermem answers to this name only on a kernel for which it is \
                              built with the peer-memory backend and DROP_IN=yes";

/// What the running kernel's module will be called once it is loaded, if there is one.
pub fn installed_name() -> Option<String> {
    let name = command::run("modinfo", &["--field=name", OURS]).ok()?;
    Some(name.trim().into())
}

/// As modprobe sees them, and so with those of the kernel's command line.
fn rules() -> Rules {
    Rules::parse(&command::run("modprobe", &["--showconfig"]).unwrap_or_default())
}

/// [`load`], with the options that modprobe gave to the shell `pid`.
pub fn load_for_rule(host: &Host, name: &str, pid: u32) -> Result<(), Diagnostic> {
    load(
        host,
        name,
        &module_options::of_rule(host, pid, &rules(), name)?,
    )
}

/// A mistake in the setting is printed, and leaves the default.
pub fn chosen_client(host: &Host) -> Client {
    Client::of(host)
        .inspect_err(|mistake| eprintln!("{mistake}"))
        .unwrap_or(Client::Ours)
}

/// What `modprobe NAME OPTIONS` does. `options` override those in `modprobe.d`.
pub fn load(host: &Host, name: &str, options: &[String]) -> Result<(), Diagnostic> {
    if env::var_os(IS_LOADING).is_some() {
        return Ok(());
    }
    let installed = installed_name();
    if chosen_client(host) == Client::Nvidias {
        load_chosen_nvidias(host, options)
    } else if name == OURS {
        load_ours(host, installed, options)
    } else if installed.as_deref() == Some(NVIDIAS) {
        load_ours(host, installed, options).or_else(|refusal| fall_back(host, refusal, options))
    } else {
        load_nvidias(options)
    }
}

pub fn load_chosen_nvidias(host: &Host, options: &[String]) -> Result<(), Diagnostic> {
    let choice = format!("CLIENT in {SETTINGS_FILE} selects NVIDIA's nvidia-peermem");
    if Clients::of(host).ours.is_some() {
        let remedy =
            format!("when no job is using it, run: modprobe -r {OURS} && modprobe nvidia-peermem");
        return Err(Diagnostic::new(
            "rs_peermem is still loaded",
            [choice],
            remedy,
        ));
    }
    eprintln!("rs_peermem: {choice}");
    load_nvidias(options)
}

/// Loads NVIDIA's module in place of ours, which has given `refusal`. So a node never has less than
/// it had before the installation.
pub fn fall_back(host: &Host, refusal: Diagnostic, options: &[String]) -> Result<(), Diagnostic> {
    if !Clients::of(host).others.is_empty() || !has_nvidias(host) {
        return Err(refusal);
    }
    if load_nvidias(options).is_err() || Clients::of(host).others.is_empty() {
        return Err(refusal.because("NVIDIA's nvidia-peermem does not load either"));
    }
    eprintln!("{refusal}\nrs_peermem: loaded NVIDIA's nvidia-peermem instead");
    Ok(())
}

fn has_nvidias(host: &Host) -> bool {
    host.running_kernel()
        .is_ok_and(|release| Modules::indexed(host, &release).lists(is_nvidias_client))
}

fn load_nvidias(options: &[String]) -> Result<(), Diagnostic> {
    env::set_var(IS_LOADING, "1");
    let rules = rules();
    let configured = rules
        .all("options", NVIDIAS)
        .flat_map(module_options::uncommented);
    let all: Vec<String> = configured
        .map(String::from)
        .chain(options.iter().cloned())
        .collect();
    run_shadowed_rule("install", NVIDIAS, &all)
}

/// `installed` is from [`installed_name`].
fn load_ours(host: &Host, installed: Option<String>, options: &[String]) -> Result<(), Diagnostic> {
    env::set_var(IS_LOADING, "1");
    let is_drop_in = installed.as_deref() == Some(NVIDIAS);
    let clients = Clients::of(host);
    if clients.ours.is_some() {
        return Ok(());
    }
    if installed.is_none() {
        return Err(Diagnostic::new(
            "rs_peermem is not built for the running kernel",
            [format!("the kernel is {}", host.running_kernel()?)],
            format!(
                "run `sudo {} sync`, which builds it, or says why it cannot",
                env::current_exe().unwrap_or_default().display()
            ),
        ));
    }
    check_operators(host, installed.as_deref().unwrap_or(OURS))?;
    if let Some(rival) = clients.others.first() {
        return Err(Diagnostic::new(
            "rs_peermem was not loaded, because NVIDIA's own module is",
            [format!("/sys/module/{rival} exists, and {PROC} does not")],
            format!("when no job is using it, run: rmmod {rival} && modprobe {OURS}"),
        ));
    }

    // Those for NVIDIA's module first, by either of its names, so that the others can override.
    let rules = rules();
    let inherited = rules
        .0
        .iter()
        .filter(|rule| is_drop_in && rule.verb == "options" && is_nvidias_client(&rule.module));
    let mut arguments = vec!["--ignore-install", "--", OURS];
    let configured = inherited
        .map(|rule| &*rule.rest)
        .chain(rules.all("options", OURS));
    arguments.extend(
        configured
            .flat_map(module_options::uncommented)
            .chain(options.iter().map(String::as_str)),
    );

    let log = KernelLog::from_now();
    // Or else the driver that depmod chose would be loaded, which Debian may not have selected. If
    // no rule or file has that name, the module's own dependency on the driver will do.
    let _ = command::run("modprobe", &["nvidia"]);
    match command::run("modprobe", &arguments) {
        Ok(_) if Clients::of(host).ours.is_some() => Ok(()),
        Ok(_) => Err(log.explain(host, vec![format!("there is no {PROC}")])),
        Err(complaint) => Err(log.explain(host, complaint)),
    }
}

/// Refuses a module that would stand in the way of an Operator's next driver upgrade.
fn check_operators(host: &Host, name: &str) -> Result<(), Diagnostic> {
    let blocked = [Operator::Gpu, Operator::Network]
        .into_iter()
        .find(|operator| {
            let providers =
                || command::run("modinfo", &["--field=providers", OURS]).unwrap_or_default();
            operator.is_present(host)
                && operator.is_blocked_by(name, !providers().starts_with("dma-buf"))
        });
    blocked.map_or(Ok(()), |operator| {
        Err(Diagnostic::new(
            format!(
                "rs_peermem was not loaded, because {} could not unload it",
                operator.name()
            ),
            [format!(
                "its driver is in {}, and it unloads only names such as {NVIDIAS}",
                operator.root()
            )],
            "for peer memory, build with DROP_IN=yes or use the Helm chart; for dma-buf, the \
             preload library needs no module",
        ))
    })
}

pub fn unload(host: &Host, name: &str) -> Result<(), Diagnostic> {
    let clients = Clients::of(host);
    let (loaded, parameters) = (clients.ours, clients.parameters(host));
    if let Some(loaded) = loaded {
        command::run("rmmod", &[loaded]).map_err(|complaint| failed_unload(host, complaint))?;
    }
    if name == OURS {
        return Ok(());
    }
    // The module was only in the driver's way. If that stays all the same, so does the module.
    run_shadowed_rule("remove", name, &[]).inspect_err(|_| {
        let options: Vec<String> = parameters
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let reload = || {
            load_ours(host, installed_name(), &options)
                .or_else(|refusal| fall_back(host, refusal, &[]))
        };
        if let Some(Err(refusal)) = loaded.map(|_| reload()) {
            eprintln!("{refusal}");
        }
    })
}

/// Does what modprobe would do without our rule to `verb` the module `name`.
fn run_shadowed_rule(verb: &str, name: &str, options: &[String]) -> Result<(), Diagnostic> {
    let rules = rules();
    let hidden = rules
        .all(verb, name)
        .find(|rule| !rule.contains("rs-peermem/setup"));
    let script = match (hidden, verb) {
        (Some(rule), _) => rule.replace("$CMDLINE_OPTS", r#""$@""#),
        (None, "remove") => format!("modprobe --remove --ignore-remove {name}"),
        // Since there is a rule for the name, modprobe itself would blame an unknown symbol.
        (None, _) if command::run("modinfo", &[name]).is_err() => {
            return Err(Diagnostic::new(
                format!("module {name} not found"),
                [],
                NOT_A_STAND_IN,
            ))
        }
        (None, _) => format!(r#"modprobe --ignore-install -- {name} "$@""#),
    };
    match command::new("sh", &["-c", &script, "sh"])
        .args(options)
        .status()
    {
        Ok(status) if status.success() => Ok(()),
        _ => Err(Diagnostic::new(
            format!("could not {verb} {name}"),
            [format!("the system's own way is: {}", script.trim())],
            match verb {
                "remove" => "end what is using the GPU driver; lsmod shows the modules that are",
                _ => NOT_A_STAND_IN,
            },
        )),
    }
}
