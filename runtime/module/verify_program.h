// The check of a host program that lets the interpreter run it without checking operands.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/status.h"

namespace tegula::runtime {

/// Makes sure that the code decodes, that every register and index exists, that jumps land on
/// instructions, and that control cannot run off the end. Offsets and sizes are values in
/// registers, so the interpreter checks those.
Status verifyProgram(const format::ModuleT &module, const format::VariantT &variant,
                     size_t function);

} // namespace tegula::runtime
