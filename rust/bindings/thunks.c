// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The freestanding Rust object always uses a retpoline and a return thunk. These
 * plain ones serve on an x86-64 kernel that exports none.
 */
#define THUNK(name, code)							\
	asm(".pushsection .text\n"						\
	    ".globl " name "\n.type " name ", @function\n"			\
	    name ": " code "\nint3\n"						\
	    ".size " name ", . - " name "\n"					\
	    ".popsection")

#if !defined(CONFIG_MITIGATION_RETPOLINE) && !defined(CONFIG_RETPOLINE)
THUNK("__x86_indirect_thunk_r11", "jmp *%r11");
#endif

#if !defined(CONFIG_MITIGATION_RETHUNK) && !defined(CONFIG_RETHUNK)
THUNK("__x86_return_thunk", "ret");
#endif
