// What `--target` names: a machine, and what a back end needs beside its facts.
#pragma once

#include "compiler/schedule/machine.h"

#include <string>

namespace tegula {

struct Target : Machine {
  /// As the user wrote it, such as "host" or "x86-64-v3".
  std::string name;
  /// LLVM's triple, or else the name of the architecture.
  std::string triple;
  /// LLVM's name of the CPU to tune for.
  std::string cpu;

  /// The flags that ask for this target.
  std::string flags() const { return "--target=" + name + precision.flags(); }
};

} // namespace tegula
