#include "compiler/import/inlining.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/Support/MathExtras.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// Calls can double a program's length at each level. This many ops take about a gigabyte.
constexpr uint64_t kMostInlinedOps = 4'000'000;

FlatSymbolRefAttr calleeName(Operation *op) {
  if (auto call = dyn_cast<func::CallOp>(op))
    return call.getCalleeAttr();
  if (op->getName().getStringRef() == "stablehlo.composite")
    return op->getAttrOfType<FlatSymbolRefAttr>("decomposition");
  return nullptr;
}

ArrayRef<Attribute> combinerNames(Operation *op) {
  if (op->getName().getStringRef() != "stablehlo.custom_call")
    return {};
  auto names = op->getAttrOfType<ArrayAttr>("called_computations");
  return names ? names.getValue() : ArrayRef<Attribute>();
}

/// JAX leaves the combiners of its custom calls public, but they are not entry functions.
void hideCombiners(ModuleOp module, SymbolTable &symbols) {
  module.walk([&](Operation *op) {
    for (Attribute name : combinerNames(op))
      if (auto symbol = dyn_cast<FlatSymbolRefAttr>(name))
        if (auto function = symbols.lookup<func::FuncOp>(symbol.getAttr()))
          function.setPrivate();
  });
}

/// The functions that entry functions reach, and how long each would be with its calls inlined.
class CallGraph {
public:
  explicit CallGraph(SymbolTable &symbols) : symbols_(symbols) {}

  /// Follows all calls from `entry`, depth first with a stack of its own.
  LogicalResult explore(func::FuncOp entry);

  /// Entry functions and the combiners of custom calls: what is left after inlining.
  const llvm::SetVector<Operation *> &roots() const { return roots_; }

private:
  struct Visit {
    func::FuncOp function;
    SmallVector<std::pair<Operation *, FlatSymbolRefAttr>> calls;
    uint64_t length = 0;
  };

  LogicalResult enter(func::FuncOp function);

  SymbolTable &symbols_;
  SmallVector<Visit, 0> stack_;
  /// Zero for a function that is on the stack.
  DenseMap<Operation *, uint64_t> lengths_;
  llvm::SetVector<Operation *> roots_;
};

LogicalResult CallGraph::enter(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return badInput(function.getLoc())
           << "function @" << function.getName()
           << (function.isExternal() ? " is declared but has no body"
                                     : " branches between blocks; only structured control flow "
                                       "is supported");

  lengths_[function] = 0;
  Visit &visit = stack_.emplace_back(Visit{function, {}});
  function.walk([&](Operation *op) {
    ++visit.length;
    if (FlatSymbolRefAttr name = calleeName(op))
      visit.calls.emplace_back(op, name);
    for (Attribute name : combinerNames(op))
      visit.calls.emplace_back(op, cast<FlatSymbolRefAttr>(name));
  });
  return success();
}

LogicalResult CallGraph::explore(func::FuncOp entry) {
  roots_.insert(entry);
  if (!lengths_.contains(entry) && failed(enter(entry)))
    return failure();

  while (!stack_.empty()) {
    Visit &visit = stack_.back();
    if (visit.calls.empty()) {
      lengths_[visit.function] = visit.length;
      stack_.pop_back();
      continue;
    }

    auto [call, name] = visit.calls.back();
    auto callee = symbols_.lookup<func::FuncOp>(name.getAttr());
    if (!callee)
      return badInput(call->getLoc()) << "there is no function " << name;
    if (!lengths_.contains(callee)) {
      if (failed(enter(callee)))
        return failure();
      continue;
    }
    if (lengths_[callee] == 0)
      return badInput(call->getLoc()) << "recursion is not supported: " << name << " calls itself"
                                      << (callee == visit.function ? "" : ", through this call");

    if (!calleeName(call))
      roots_.insert(callee);
    visit.length = llvm::SaturatingAdd(visit.length, lengths_[callee]);
    visit.calls.pop_back();
  }

  if (lengths_[entry] > kMostInlinedOps)
    return badInput(entry.getLoc()) << "with its calls inlined, @" << entry.getName()
                                    << " would have more than " << kMostInlinedOps << " ops";
  return success();
}

/// A tensor's shape may be declared more or less exactly on the two sides of a boundary.
LogicalResult requireFit(Operation *op, TypeRange given, TypeRange expected, StringRef what) {
  auto fits = [](Type left, Type right) {
    return getElementTypeOrSelf(left) == getElementTypeOrSelf(right) &&
           succeeded(verifyCompatibleShape(left, right));
  };
  if (std::ranges::equal(llvm::to_vector(given), llvm::to_vector(expected), fits))
    return success();
  return badInput(op->getLoc()) << op->getName() << ": expected " << what << " (" << expected
                                << "), got (" << given << ")";
}

/// Appends the copies that are calls to `calls`, if that is given.
LogicalResult inlineBody(Operation *op, Block &body, ValueRange arguments,
                         SmallVectorImpl<Operation *> *calls) {
  Operation &terminator = body.back();
  if (failed(requireFit(op, arguments, body.getArgumentTypes(), "operands")) ||
      failed(requireFit(op, terminator.getOperandTypes(), op->getResultTypes(), "results")))
    return failure();

  IRMapping copies;
  copies.map(body.getArguments(), arguments);
  OpBuilder builder(op);
  auto place = op->getLoc()->findInstanceOf<FileLineColRange>();
  for (Operation &original : llvm::drop_end(body)) {
    builder.clone(original, copies)->walk([&](Operation *copy) {
      // JAX shares the bodies of its library's functions, so only their calls have a place.
      if (isa<UnknownLoc>(copy->getLoc()))
        copy->setLoc(op->getLoc());
      else if (place && !copy->getLoc()->findInstanceOf<FileLineColRange>())
        copy->setLoc(CallSiteLoc::get(copy->getLoc(), place));
      if (calls && calleeName(copy))
        calls->push_back(copy);
    });
  }

  for (auto [result, returned] : llvm::zip(op->getResults(), terminator.getOperands()))
    result.replaceAllUsesWith(copies.lookupOrDefault(returned));
  op->erase();
  return success();
}

/// For symbolic shapes, jax.export wraps the user's function, and leaves the names on the inner
/// one.
void inheritArgumentNames(Operation *call, func::FuncOp callee) {
  if (!callee.getName().starts_with("_wrapped_jax_export_main"))
    return;
  for (auto [operand, inner] : llvm::zip(call->getOperands(), callee.getArguments()))
    if (isa<BlockArgument>(operand) && isa<UnknownLoc>(operand.getLoc()))
      Value(operand).setLoc(inner.getLoc());
}

/// Works from the outside in, so each op of the result is copied once, however deep the calls go.
LogicalResult inlineInto(Operation *function, SymbolTable &symbols) {
  SmallVector<Operation *> calls;
  function->walk([&](Operation *op) {
    if (calleeName(op))
      calls.push_back(op);
  });

  for (size_t next = 0; next < calls.size(); ++next) {
    Operation *call = calls[next];
    auto callee = symbols.lookup<func::FuncOp>(calleeName(call).getAttr());
    inheritArgumentNames(call, callee);
    if (failed(inlineBody(call, callee.front(), call->getOperands(), &calls)))
      return failure();
  }
  return success();
}

} // namespace

LogicalResult replaceByBody(Operation *op, Block &body, ValueRange arguments) {
  return inlineBody(op, body, arguments, nullptr);
}

LogicalResult inlineCalls(ModuleOp module) {
  // A composite's regions only describe it.
  module.walk([](Operation *op) {
    if (calleeName(op))
      for (Region &region : op->getRegions())
        region.takeBody(*std::make_unique<Region>());
  });

  SymbolTable symbols(module);
  hideCombiners(module, symbols);
  CallGraph graph(symbols);
  auto functions = llvm::to_vector(module.getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPublic() && failed(graph.explore(function)))
      return failure();

  for (Operation *root : graph.roots())
    if (failed(inlineInto(root, symbols)))
      return failure();
  for (func::FuncOp function : functions)
    if (!graph.roots().contains(function))
      function.erase();
  return success();
}

} // namespace tegula
