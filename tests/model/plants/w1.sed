# SPDX-License-Identifier: GPL-2.0 OR MIT
# The callback does nothing unless the mapping is already recorded.
# Expect: after it was freed
s/let previous = mem::replace/if !matches!(life.state, State::Mapped(..)) { return; } &/
