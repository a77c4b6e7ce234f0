// Branches and loops in SPIR-V, each of which must name the block where its paths meet again.
#pragma once

#include "compiler/backend/spirv/writer.h"

#include <llvm/ADT/STLFunctionalExtras.h>

namespace tegula::spirv {

/// Values that control flow passes on go through variables, which a driver turns into phis.
class Variables {
public:
  Variables(Writer &writer, Words types);

  void set(Words values) const;
  Ids get() const;

private:
  Writer &writer_;
  Ids types_;
  Ids pointers_;
};

void branch(Writer &writer, Id condition, llvm::function_ref<void()> thenBody,
            llvm::function_ref<void()> elseBody);

/// What `test` computes last is also there after the loop.
void repeat(Writer &writer, llvm::function_ref<Id()> test, llvm::function_ref<void()> body,
            spv::LoopControlMask control = spv::LoopControlMask::MaskNone);

/// A loop that the driver is asked to write out. `count` is a constant of 32 bits by then.
void unrolled(Writer &writer, Id count, llvm::function_ref<void(Id)> body);

} // namespace tegula::spirv
