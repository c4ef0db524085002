# SPDX-License-Identifier: GPL-2.0 OR MIT
# A release does not wait for an invalidation that is under way.
# Expect: the core followed a null pointer
/drop(watch.revocation.lock());/d
