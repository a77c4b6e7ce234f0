// What `iree-run-module` and `iree-benchmark-module` have in common: all but the calls themselves.
#pragma once

#include "tools/iree/flags.h"
#include "tools/tegula/invocation.h"

namespace tegula::iree {

/// A syntax with the flags for the module, the device, the inputs and the results.
Syntax makeCallSyntax(std::string_view usage);

/// The options of `tegula run` that mean the same, apart from the inputs and the results.
Result<tool::Options> optionsFor(const Flags &flags);

/// Adds the inputs to `options`, which must outlive the invocation.
Result<tool::Invocation> prepareCall(const Flags &flags, runtime::Module module,
                                     tool::Options &options);

/// Values in Tegula's syntax. IREE also takes a bare number for a scalar, and tells no integers
/// apart by their sign.
std::vector<std::string> translateValues(std::vector<std::string> tokens,
                                         std::span<const runtime::Parameter> parameters);

/// Compares the results if the flags expect any. Otherwise writes them to their outputs, or prints
/// them. A comparison that fails has said so, and gives a status with no message.
Status deliverResults(const Flags &flags, const runtime::Signature &signature,
                      tool::Results results);

/// On standard error, if the flags ask for it. IREE prints them once everything is freed.
void printStatistics(const Flags &flags);

} // namespace tegula::iree
