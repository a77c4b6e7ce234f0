// What _device.py needs for arrays on a GPU: copies, and both directions of DLPack.
#pragma once

#include "python/native/session.h"

namespace tegula::python {

void bindDeviceArrays(nb::module_ &native);

} // namespace tegula::python
