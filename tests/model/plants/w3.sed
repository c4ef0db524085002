# SPDX-License-Identifier: GPL-2.0 OR MIT
# An unmap does not keep the callback out.
# Expect: a mapping was unmapped after it was freed
s/self.unmap_locked(&mut self.life.lock());/\
let state = mem::replace(\&mut self.life.lock().state, State::InDriver);\
let mut own = Life { state, entry: None };\
self.unmap_locked(\&mut own);\
let mut life = self.life.lock();\
if life.check_not_revoked().is_ok() { life.state = own.state; }/
