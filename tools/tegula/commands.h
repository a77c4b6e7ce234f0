// The commands that need only the runtime.
#pragma once

#include "tools/tegula/options.h"

namespace tegula::tool {

Status run(const Options &options);
Status bench(const Options &options);
Status inspect(const Options &options);

} // namespace tegula::tool
