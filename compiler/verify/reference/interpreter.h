// The reference: runs a program in any form up to the planned one, an op at a time.
//
// It is the meaning of those forms, written as plainly as its speed allows. It shares no emitter,
// no index algebra, no math and no code generator with the compiler, so it does not share their
// faults.
#pragma once

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/verify/reference/scope.h"
#include "runtime/base/status.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/BuiltinOps.h>

namespace tegula::reference {

class Member;

/// The contents of a program's external globals, by their names.
using Weights = llvm::StringMap<Tensor>;

/// Reports the first op or type under `root` that the reference lacks.
mlir::LogicalResult checkInterpretable(mlir::Operation *root);

/// For each result of `kernel`, the operand of a launch that receives it.
llvm::SmallVector<unsigned> writtenOperandsOf(mlir::func::FuncOp kernel);

/// Like a session, it keeps the program's state from call to call.
class Interpreter {
public:
  /// `weights` must outlive it.
  Interpreter(mlir::ModuleOp program, const Weights &weights, ErrorModel model)
      : symbols_(program), weights_(weights), model_(model) {}

  /// Fails as bad input where the function refuses its arguments.
  runtime::Result<Tensors> call(mlir::func::FuncOp function, const Tensors &arguments);
  runtime::Result<Tensors> callKernel(mlir::func::FuncOp kernel, Data arguments);

  /// Runs the ops of `function` that come before `end`. Without `keepsAll`, the scope has only the
  /// values that are still needed.
  runtime::Result<Scope> runUntil(mlir::func::FuncOp function, Data arguments, mlir::Operation *end,
                                  bool keepsAll);

  /// From the operands of a launch, what its kernel takes.
  static Data kernelArguments(mlir::func::FuncOp kernel, tg::LaunchOp launch, const Scope &scope);

  /// Leaves every launch, with the filling of its buffers, to `launcher`.
  using Launcher = std::function<runtime::Status(tg::LaunchOp, const Scope &)>;
  void setLauncher(Launcher launcher) { launcher_ = std::move(launcher); }

  /// Makes it one of several processes (team.h). `listener` is called after each op that needs
  /// that.
  using Listener = std::function<runtime::Status(mlir::Operation *, const Scope &)>;
  void setMember(Member &member, Listener listener = {}) {
    member_ = &member;
    listener_ = std::move(listener);
  }

  /// Is called after each op, while the scope still has its operands and its results.
  using Observer = std::function<void(mlir::Operation *, const Scope &)>;
  void setObserver(Observer observer) { observer_ = std::move(observer); }

  /// Gives what is to stand for a result of an op that computes on tensors.
  using Filter = std::function<Tensor(const Tensor &)>;
  void setFilter(Filter filter) { filter_ = std::move(filter); }

  /// Whether a branch, a trip count or a size was in doubt, so that no result can be relied on.
  bool isAdrift() const { return isAdrift_; }

private:
  using Status = runtime::Status;

  Status runOps(mlir::Block &block, mlir::Operation *end, Scope &scope, bool keepsAll);
  runtime::Result<Data> runBlock(mlir::Block &block, Data arguments, Scope &scope);
  Status execute(mlir::Operation *op, Scope &scope);
  Status executeTensorOp(mlir::Operation *op, Scope &scope);
  Status executeBufferOp(mlir::Operation *op, Scope &scope);
  Status callSymbol(mlir::Operation *op, llvm::StringRef name, mlir::ValueRange operands,
                    Scope &scope);
  Status execute(mlir::scf::IfOp branch, Scope &scope);
  Status execute(mlir::scf::ForOp loop, Scope &scope);
  Status execute(mlir::scf::WhileOp loop, Scope &scope);
  Status execute(tg::LaunchOp launch, Scope &scope);

  /// An integer that steers the program.
  int64_t decide(const Number &number);
  runtime::Result<Shape> shapeOf(mlir::Type type, mlir::ValueRange sizes, const Scope &scope);
  runtime::Result<std::vector<Shape>> shapesOf(mlir::TypeRange types, mlir::ValueRange sizes,
                                               const Scope &scope);
  const SharedBuffer &global(mlir::SymbolRefAttr name);

  mlir::SymbolTable symbols_;
  const Weights &weights_;
  ErrorModel model_;
  Launcher launcher_;
  Member *member_ = nullptr;
  Listener listener_;
  Observer observer_;
  Filter filter_;
  llvm::StringMap<SharedBuffer> globals_;
  bool isAdrift_ = false;
};

} // namespace tegula::reference
