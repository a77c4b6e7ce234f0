// What a module for several processes says of itself, read by one process alone.
//
// To load such a module, all its processes must meet. Its signatures are needed before that, and by
// a process that only compiles it. So they are read here, from the file's metadata.
#pragma once

#include <nanobind/nanobind.h>

namespace tegula::python {

void bindOutline(nanobind::module_ &native);

} // namespace tegula::python
