# SPDX-License-Identifier: GPL-2.0 OR MIT
# An unmap does not keep the callback out.
# Expect: a mapping was unmapped after it was freed
s/self.life.lock().unmap();/\
let mut own = Life::new(self.with_account(Account::clone));\
own.state = mem::replace(\&mut self.life.lock().state, State::InDriver);\
own.unmap();\
let mut life = self.life.lock();\
if life.check_not_revoked().is_ok() { life.state = own.state; }/
