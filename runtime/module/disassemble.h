// Host programs as text, for people.
#pragma once

#include "runtime/module/module.h"

namespace tegula::runtime {

/// One line for each instruction of a loaded module's program, starting with its position. A scalar
/// register that nothing sets is shown as its value.
std::string disassemble(const format::VariantT &variant, size_t function);

/// How many launches the code holds. One inside a loop counts once.
size_t countLaunches(const format::ProgramT &program);

} // namespace tegula::runtime
