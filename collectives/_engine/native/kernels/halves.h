/* float16 and bfloat16, to and from float32. Narrowing rounds to nearest, ties to even. */
#pragma once

#include "kernels.h"

/* Sets `widen`, `narrow` and `sum_halves`, if `dtype` is one of the two. */
bool halves_find(struct kernel *kernel, const char *dtype, const char *op);
