# SPDX-License-Identifier: GPL-2.0 OR MIT
# An unmap does not keep the callback out.
# Expect: a mapping was unmapped after it was freed
s/self.life.lock().unmap(&self.account);/\
let state = mem::replace(\&mut self.life.lock().state, State::InDriver);\
let mut own = Life { state, entry: None };\
own.unmap(\&self.account);\
let mut life = self.life.lock();\
if life.check_not_revoked().is_ok() { life.state = own.state; }/
