// What this machine's CPU can do, under the names that LLVM gives its features.
//
// A variant lists the features that its code may use, and runs only where all are present. A name
// that this release does not know counts as missing, so no module dies of an illegal instruction.
#pragma once

#include <string_view>

namespace tegula::runtime {

/// "x86_64" or "aarch64".
std::string_view hostArchitecture();

/// Whether the CPU has the feature and the operating system lets programs use it.
bool hasCpuFeature(std::string_view name);

} // namespace tegula::runtime
