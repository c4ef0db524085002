// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Lets guests run while the next are being built. One guest keeps about one core busy.

use crate::vm::{Boot, Outcome};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

/// A boot's name, and its outcomes.
pub type Finished = (String, Vec<Outcome>);

pub struct Queue {
    boots: Sender<Boot>,
    waiting: Arc<Mutex<Receiver<Boot>>>,
    to_finish: Sender<Finished>,
    finished: Receiver<Finished>,
}

impl Queue {
    pub fn new() -> Self {
        let ((boots, waiting), (to_finish, finished)) = (mpsc::channel(), mpsc::channel());
        let queue = Self {
            boots,
            waiting: Arc::new(Mutex::new(waiting)),
            to_finish,
            finished,
        };
        queue.add_worker();
        queue
    }

    /// For a core that the caller has no more use for.
    pub fn add_worker(&self) {
        let (waiting, finished) = (self.waiting.clone(), self.to_finish.clone());
        let next = move || waiting.lock().ok()?.recv().ok();
        thread::spawn(move || {
            for boot in std::iter::from_fn(next) {
                let _ = finished.send((boot.name.clone(), boot.run()));
            }
        });
    }

    pub fn push(&self, boot: Boot) {
        self.boots.send(boot).expect("the queue has the other end");
    }

    pub fn finished_so_far(&self) -> impl Iterator<Item = Finished> + '_ {
        self.finished.try_iter()
    }

    /// Waits for each of the rest.
    pub fn close(self) -> impl Iterator<Item = Finished> {
        self.finished.into_iter()
    }
}
