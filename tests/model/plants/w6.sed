# SPDX-License-Identifier: GPL-2.0 OR MIT
# The callback invalidates even after the unmap, while the put holds the core's lock.
# Expect: deadlock
s/entry: Entry,/& revoker: Option<Revoker>,/
s/entry: Entry::unlisted(account),/& revoker: None,/
s/life.state = State::Mapped(pin, mapping, revoker);/& life.revoker = Some(revoker);/
s/let previous = mem::replace/let kept = life.revoker; &/
s/if let State::Mapped(_, _, revoker) = previous/if let Some(revoker) = kept/
