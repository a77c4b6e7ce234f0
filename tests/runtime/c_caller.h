// A use of the C API from C.
#pragma once

#include "runtime/api/tegula.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Loads a module and calls its default function, which takes a vector and gives one as long.
tegula_status callFromC(const char *path, const float *input, float *output, int64_t count);

#ifdef __cplusplus
}
#endif
