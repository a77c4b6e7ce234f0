// Builds modules by hand, so that the runtime is tested without the compiler.
//
// A test module has one kernel of machine code, which jumps to the address in its first
// argument. Any C++ function can therefore be launched.
#pragma once

#include "format/assembler.h"
#include "runtime/api/session.h"

namespace tegula::runtime {

using format::Opcode;

class TestModule : public format::Assembler {
public:
  /// One function, "main". Types are written as on the command line, with "?" for a dynamic size.
  TestModule(const std::vector<std::string> &arguments, const std::vector<std::string> &results);

  uint32_t addBlob(Bytes bytes);

  /// Emits an instruction that sets a new register, and gives that register.
  uint32_t scalar(Opcode opcode, uint32_t first, uint32_t second);
  uint32_t buffer(Opcode opcode, uint32_t operand, const std::vector<uint32_t> &list = {});

  /// The kernel finds `operands` in its arguments from 1 on.
  void launch(format::KernelFunction kernel, uint32_t tiles, int64_t scratchBytes,
              std::vector<uint32_t> operands);

  /// Ends the program with a return. The metadata can be changed from then on.
  format::ModuleT &metadata();
  format::VariantT &variant() { return *metadata().variants.front(); }
  format::ProgramT &program() { return *variant().programs.front(); }

  /// Each of these uses up the metadata. What they give is valid as long as this object.
  Bytes file();
  Result<Module> load() { return Module::fromMemory(file()); }
  Session start(size_t threadCount = 1);

private:
  format::ModuleT metadata_;
  std::vector<std::vector<std::byte>> blobs_;
  std::vector<std::byte> file_;
};

/// main(?xf32) -> ?xf32 doubles each element, one in each tile, by way of allocated storage.
TestModule doublingModule();

} // namespace tegula::runtime
