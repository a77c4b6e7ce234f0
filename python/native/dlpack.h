// DLPack's capsules, by which libraries lend each other arrays. _device.py has the protocol.
//
// A capsule is of one of two forms. That of DLPack 1 also says whether its array is read-only, and
// whether it is a copy. Whoever takes the array renames the capsule, and calls its deleter at last.
#pragma once

#include "python/native/errors.h"

namespace tegula::python {

/// Adds `import_dlpack` and `export_dlpack`.
void bindDlpack(nb::module_ &native);

} // namespace tegula::python
