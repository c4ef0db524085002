// SPDX-License-Identifier: GPL-2.0 OR MIT

//! When the agent loads and unloads the module.
//!
//! A loaded module holds both drivers, and so always suits them. The Operators unload it by name
//! before they replace either. So the agent has only to load it again when both are ready.

use rs_peermem_host::operators::Operator;
use rs_peermem_host::Diagnostic;
use std::time::{Duration, Instant, SystemTime};

/// After a failure, unless a driver restarts first.
const RETRY: Duration = Duration::from_secs(30);
/// A driver pod that was killed leaves its flag behind. If the module disappears under such a
/// flag, the Operator is probably unloading the driver, and is given this long to finish.
const HOLD_OFF: Duration = Duration::from_secs(60);

/// When each Operator set its flag. A restart of a driver changes it.
pub type Flags = Vec<SystemTime>;

/// What the agent sees of its node, and does to it.
pub trait Node {
    type Built;

    fn now(&self) -> Instant;
    fn is_stopping(&self) -> bool;
    /// The error is the first Operator that is not ready.
    fn flags(&self) -> Result<Flags, Operator>;
    fn is_loaded(&self) -> bool;
    fn build(&self) -> Result<Self::Built, Diagnostic>;
    fn load(&self, built: &Self::Built) -> Result<(), Diagnostic>;
    /// Says what became of the module.
    fn unload(&self) -> String;
}

pub struct Follower {
    /// The flags under which the module was last seen loaded.
    loaded_under: Option<Flags>,
    /// Nothing is tried before this time, while the flags stay as they are.
    paused: Option<(Instant, Flags)>,
    /// An earlier agent's module is still loaded, and differs from what this one would load.
    is_outdated: bool,
}

impl Follower {
    pub fn new(is_outdated: bool) -> Self {
        Self {
            loaded_under: None,
            paused: None,
            is_outdated,
        }
    }

    /// Returns the pod's readiness with its reason, unless that stays as it was.
    pub fn step(&mut self, node: &impl Node) -> Option<Result<String, String>> {
        if self.is_outdated && node.flags().is_ok() {
            let outcome = node.unload();
            if node.is_loaded() {
                return Some(Ok(format!("an outdated module was {outcome}")));
            }
            self.loaded_under = None;
        }
        self.is_outdated &= node.is_loaded();
        if node.is_loaded() {
            self.loaded_under = node.flags().ok();
            return Some(Ok("loaded".into()));
        }
        let loaded_under = self.loaded_under.take();
        let flags = match node.flags() {
            Ok(flags) => flags,
            Err(operator) => return Some(Err(waiting_for(operator))),
        };
        if loaded_under.as_ref() == Some(&flags) {
            self.paused = Some((node.now() + HOLD_OFF, flags));
            let reason = "something has unloaded the module; waiting for a driver's restart, or \
                          for a minute";
            return Some(Err(reason.into()));
        }
        if self
            .paused
            .as_ref()
            .is_some_and(|(until, under)| *under == flags && node.now() < *until)
        {
            return None;
        }
        let refusal = self.load(node, &flags).err()?;
        self.paused = Some((node.now() + RETRY, flags));
        Some(Err(format!("not loaded\n{refusal}")))
    }

    /// An Operator clears its flag well before it unloads. A build takes longer than that, so the
    /// flags are read again just before the load, and once more after it.
    fn load(&mut self, node: &impl Node, flags: &Flags) -> Result<(), Diagnostic> {
        let built = node.build()?;
        let is_unchanged = || node.flags().is_ok_and(|now| now == *flags);
        if !is_unchanged() || node.is_stopping() {
            return Ok(());
        }
        node.load(&built)?;
        match is_unchanged() {
            true => self.loaded_under = Some(flags.clone()),
            false => eprintln!("rs_peermem: a driver is restarting; {}", node.unload()),
        }
        Ok(())
    }
}

fn waiting_for(operator: Operator) -> String {
    let value = match operator {
        Operator::Gpu => "hostGpuDriver",
        Operator::Network => "hostOfed",
    };
    format!(
        "waiting for {} to set {}; if that driver is the host's own, set the chart's {value}",
        operator.name(),
        operator.flag()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::{Cell, RefCell};

    struct Fake {
        now: Cell<Instant>,
        /// The second at which the flag was set.
        flag: Cell<Option<u64>>,
        is_loaded: Cell<bool>,
        has_regions: Cell<bool>,
        is_stopping: Cell<bool>,
        can_build: Cell<bool>,
        during_build: Cell<fn(&Self)>,
        during_load: Cell<fn(&Self)>,
        calls: RefCell<Vec<&'static str>>,
    }

    impl Fake {
        fn ready() -> Self {
            Self {
                now: Instant::now().into(),
                flag: Some(1).into(),
                is_loaded: false.into(),
                has_regions: false.into(),
                is_stopping: false.into(),
                can_build: true.into(),
                during_build: Cell::new(|_| ()),
                during_load: Cell::new(|_| ()),
                calls: RefCell::default(),
            }
        }

        /// The calls that one step makes, once `time` has passed.
        fn after(&self, time: Duration, follower: &mut Follower) -> String {
            self.now.set(self.now.get() + time);
            follower.step(self);
            self.calls.take().join(" ")
        }

        fn step(&self, follower: &mut Follower) -> String {
            self.after(Duration::ZERO, follower)
        }
    }

    impl Node for Fake {
        type Built = ();

        fn now(&self) -> Instant {
            self.now.get()
        }

        fn is_stopping(&self) -> bool {
            self.is_stopping.get()
        }

        fn flags(&self) -> Result<Flags, Operator> {
            let second = self.flag.get().ok_or(Operator::Gpu)?;
            Ok(vec![SystemTime::UNIX_EPOCH + Duration::from_secs(second)])
        }

        fn is_loaded(&self) -> bool {
            self.is_loaded.get()
        }

        fn build(&self) -> Result<(), Diagnostic> {
            self.calls.borrow_mut().push("build");
            self.during_build.get()(self);
            self.can_build.get().then_some(()).ok_or(Diagnostic::new(
                "no headers",
                [],
                "install them",
            ))
        }

        fn load(&self, (): &()) -> Result<(), Diagnostic> {
            self.calls.borrow_mut().push("load");
            self.is_loaded.set(true);
            self.during_load.get()(self);
            Ok(())
        }

        fn unload(&self) -> String {
            self.calls.borrow_mut().push("unload");
            self.is_loaded
                .set(self.is_loaded.get() && self.has_regions.get());
            "left loaded".into()
        }
    }

    #[test]
    fn nothing_is_loaded_without_the_flag_and_a_loaded_module_outlasts_it() {
        let (node, follower) = (Fake::ready(), &mut Follower::new(false));
        node.flag.set(None);
        assert!(follower
            .step(&node)
            .unwrap()
            .unwrap_err()
            .contains("hostGpuDriver"));
        node.flag.set(Some(1));
        assert_eq!(node.step(follower), "build load");
        node.flag.set(None);
        assert_eq!(follower.step(&node), Some(Ok("loaded".into())));
        node.is_loaded.set(false);
        assert_eq!(node.step(follower), "");
        node.flag.set(Some(2));
        assert_eq!(node.step(follower), "build load");
    }

    #[test]
    fn a_restart_or_a_stop_during_the_build_or_the_load_leaves_no_module() {
        let changes: [fn(&Fake); 3] = [
            |node| node.flag.set(None),
            |node| node.flag.set(Some(2)),
            |node| node.is_stopping.set(true),
        ];
        for change in changes {
            let node = Fake::ready();
            node.during_build.set(change);
            assert_eq!(node.step(&mut Follower::new(false)), "build");
        }
        let node = Fake::ready();
        node.during_load.set(changes[0]);
        assert_eq!(node.step(&mut Follower::new(false)), "build load unload");
    }

    #[test]
    fn a_module_that_goes_under_the_same_flag_stays_away_until_a_restart_or_for_a_minute() {
        for (flag, time) in [(1, HOLD_OFF), (2, Duration::ZERO)] {
            let (node, follower) = (Fake::ready(), &mut Follower::new(false));
            node.step(follower);
            node.is_loaded.set(false);
            assert!(follower.step(&node).unwrap().is_err());
            assert_eq!(node.after(HOLD_OFF / 2, follower), "");
            node.flag.set(Some(flag));
            assert_eq!(node.after(time, follower), "build load");
        }
    }

    #[test]
    fn a_failure_is_reported_and_tried_again_after_a_pause() {
        let (node, follower) = (Fake::ready(), &mut Follower::new(false));
        node.can_build.set(false);
        assert!(follower
            .step(&node)
            .unwrap()
            .unwrap_err()
            .contains("no headers"));
        node.calls.take();
        assert_eq!(node.after(RETRY / 2, follower), "");
        node.can_build.set(true);
        assert_eq!(follower.step(&node), None);
        assert_eq!(node.after(RETRY, follower), "build load");
    }

    #[test]
    fn an_outdated_module_is_replaced_once_it_has_no_region() {
        let (node, follower) = (Fake::ready(), &mut Follower::new(true));
        node.is_loaded.set(true);
        node.has_regions.set(true);
        assert!(follower.step(&node).unwrap().unwrap().contains("outdated"));
        node.calls.take();
        node.has_regions.set(false);
        assert_eq!(node.step(follower), "unload build load");
        assert_eq!(node.step(follower), "");
    }
}
