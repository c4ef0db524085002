# SPDX-License-Identifier: GPL-2.0 OR MIT
# A new pin does not wait for a put that is on its way.
# Expect: a put ended another pin
s/let (start, len) = (pages.start(), pages.len());/& drop(turn); let turn = ();/
