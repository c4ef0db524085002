// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Loads a libibverbs that lacks ibv_reg_mr_ex. A look-up would clear the loader's
 * error, so one that is still pending shows that there was none.
 */
#include <dlfcn.h>
#include <stdio.h>

typedef const char *function(const char *context, unsigned int handle);

int main(void)
{
	void *verbs = dlopen("libibverbs-old.so", RTLD_NOW | RTLD_LOCAL);
	function *list = dlsym(verbs, "ibv_get_device_list");
	function *alloc = dlsym(RTLD_DEFAULT, "ibv_alloc_pd");
	function *import = dlsym(RTLD_DEFAULT, "ibv_import_pd");

	list(NULL, 0);
	dlsym(verbs, "ibv_reg_mr_ex");
	printf("%s %s %s ", list(NULL, 0), alloc("context", 0), import("context", 3));
	printf("pending=%d\n", !!dlerror());
	return 0;
}
