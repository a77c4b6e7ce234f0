// The page that `inspect --report` writes: one HTML file with no scripts, which loads nothing.
#pragma once

#include "runtime/module/module.h"

namespace tegula::tool {

/// Shows the first variant of `module`.
runtime::Result<std::string> reportOf(const runtime::Module &module, std::string_view title);

} // namespace tegula::tool
