// Results as IREE prints and compares them.
#pragma once

#include "tools/iree/flags.h"
#include "tools/tegula/invocation.h"

namespace tegula::iree {

/// Compares the results if the flags expect any. Otherwise writes them to their outputs, or prints
/// them. A comparison that fails has said so, and gives a status with no message.
Status deliverResults(const Flags &flags, const runtime::Signature &signature,
                      tool::Results results);

} // namespace tegula::iree
