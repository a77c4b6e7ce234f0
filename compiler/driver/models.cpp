#include "compiler/driver/models.h"

#include "compiler/ir/dialect/sharding.h"

#include <llvm/Support/FileSystem.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/SymbolTable.h>

using namespace mlir;

namespace tegula {
namespace {

struct ModelName {
  /// Empty where the functions keep their own names.
  StringRef function;
  StringRef path;
};

ModelName parseModelName(StringRef text) {
  if (!text.contains('=') || llvm::sys::fs::exists(text))
    return {"", text};
  auto [function, path] = text.split('=');
  return {function, path};
}

SmallVector<func::FuncOp> entriesOf(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp function) { return function.isPublic(); });
}

/// Leaves only the default function, under its new name.
LogicalResult keepDefaultFunction(ModuleOp module, const ModelName &model) {
  SmallVector<func::FuncOp> entries = entriesOf(module);
  auto *chosen = llvm::find_if(entries, [&](func::FuncOp function) {
    return entries.size() == 1 || function.getName() == "main";
  });
  if (chosen == entries.end()) {
    InFlightDiagnostic error = badInput(UnknownLoc::get(module.getContext()));
    error << model.path << ": expected one function or one called main, to become '"
          << model.function << "', found:";
    for (func::FuncOp function : entries)
      error << ' ' << function.getName();
    return error;
  }

  for (func::FuncOp function : entries)
    if (function != *chosen)
      function.erase();
  chosen->setName(model.function);
  return success();
}

/// Gives the globals of the model with this number names that no other model's symbols have.
LogicalResult qualifyGlobals(ModuleOp module, size_t number) {
  for (auto symbol : module.getOps<SymbolOpInterface>()) {
    if (isa<func::FuncOp>(*symbol))
      continue;
    auto name =
        StringAttr::get(module.getContext(), "model" + Twine(number) + "." + symbol.getName());
    if (failed(SymbolTable::replaceAllSymbolUses(symbol, name, module)))
      return failure();
    symbol.setName(name);
  }
  return success();
}

LogicalResult moveSymbols(ModuleOp from, StringRef path, ModuleOp to) {
  // A model for one process can be run by each of several.
  int64_t count = processCountOf(from);
  if (int64_t earlier = processCountOf(to); count > 1 && earlier > 1 && count != earlier)
    return badInput(UnknownLoc::get(to.getContext()))
           << path << " is for " << count << " processes, and the models before it for " << earlier;

  SymbolTable present(to);
  for (func::FuncOp function : entriesOf(from))
    if (present.lookup(function.getName()))
      return badInput(UnknownLoc::get(to.getContext()))
             << path << ": there already is a function called '" << function.getName()
             << "'; give each model a name of its own, as NAME=MODEL";

  to.getBody()->getOperations().splice(to.getBody()->end(), from.getBody()->getOperations());
  return success();
}

std::vector<std::string> argumentsNamedBy(const ImportOptions &options) {
  std::vector<std::string> texts = options.donated;
  for (const InputShape &shape :
       llvm::concat<const InputShape>(options.inputShapes, options.largestShapes))
    texts.push_back(shape.argument);
  return texts;
}

std::optional<InputShape> parseInputShape(StringRef text) {
  auto [argument, sizes] = text.rsplit('=');
  if (argument.empty() || !text.contains('='))
    return std::nullopt;

  InputShape shape{argument.str(), {}};
  if (sizes.empty())
    return shape;
  for (StringRef text : llvm::split(sizes, 'x')) {
    int64_t size = ShapedType::kDynamic;
    if (text != "?" && (text.getAsInteger(10, size) || size < 0))
      return std::nullopt;
    shape.sizes.push_back(size);
  }
  return shape;
}

} // namespace

OwningOpRef<ModuleOp> readProgram(StringRef path, Form form, Monitor &monitor,
                                  MLIRContext &context) {
  OwningOpRef<ModuleOp> module;
  LogicalResult read = monitor.run({.name = "read-model", .blame = Fault::BadInput}, [&] {
    module = readModel(path, context);
    return success(module && (form == Form::Input || succeeded(verifyForm(*module, form))));
  });
  return succeeded(read) ? std::move(module) : nullptr;
}

OwningOpRef<ModuleOp> importModels(ArrayRef<std::string> models, const Compilation &compilation,
                                   MLIRContext &context) {
  std::vector<std::string> unmatched;
  Compilation each = compilation;
  if (models.size() > 1) {
    unmatched = argumentsNamedBy(compilation.importOptions);
    each.importOptions.unmatchedArguments = &unmatched;
  }

  OwningOpRef<ModuleOp> joined;
  for (auto [number, text] : llvm::enumerate(models)) {
    ModelName model = parseModelName(text);
    OwningOpRef<ModuleOp> module =
        readProgram(model.path, Form::Input, compilation.monitor, context);
    if (!module || failed(runStages(*module, Form::Input, Form::Imported, each)))
      return nullptr;

    bool isNamed = !model.function.empty();
    if ((isNamed || models.size() > 1) && failed(qualifyGlobals(*module, number)))
      return nullptr;
    if (isNamed && failed(keepDefaultFunction(*module, model)))
      return nullptr;

    if (!joined)
      joined = std::move(module);
    else if (failed(moveSymbols(*module, model.path, *joined)))
      return nullptr;
  }

  for (const std::string &text : unmatched)
    badInput(UnknownLoc::get(&context))
        << "no function of any model has an argument '" << text << "'";
  return unmatched.empty() ? std::move(joined) : nullptr;
}

FailureOr<ImportOptions> parseInputShapes(ArrayRef<std::string> texts, MLIRContext &context,
                                          StringRef flag) {
  ImportOptions options;
  for (const std::string &text : texts) {
    std::optional<InputShape> shape = parseInputShape(text);
    if (!shape)
      return badInput(UnknownLoc::get(&context))
             << flag << ": expected an argument and its sizes, such as 0=1x128, got '" << text
             << "'";
    options.inputShapes.push_back(std::move(*shape));
  }
  return options;
}

} // namespace tegula
