// From the kernel form to machine code.
//
// Each kernel is lowered, optimized and compiled on its own, so kernels compile in parallel and the
// bytes of one never depend on another. The objects are then linked, in this process, into an image
// that has no imports and no relocations: to load it is to map it and make it executable.
#pragma once

#include "compiler/ir/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/raw_ostream.h>
#include <mlir/IR/BuiltinOps.h>

#include <cstdint>
#include <string>

namespace tegula {

struct CpuImage {
  /// Code and read-only data, which run at any address that is a multiple of the page size.
  std::string bytes;
  /// Where in `bytes` each kernel starts, by its name.
  llvm::StringMap<uint64_t> entryOffsets;
};

/// For debugging: where to print each kernel's optimized LLVM IR and its assembly, if anywhere.
struct CpuListings {
  llvm::raw_ostream *llvmIr = nullptr;
  llvm::raw_ostream *assembly = nullptr;
};

/// Compiles the kernels of a module in the kernel form, which it leaves as it is.
mlir::FailureOr<CpuImage> compileCpuImage(mlir::ModuleOp module, const Target &target,
                                          const CpuListings &listings = {});

} // namespace tegula
