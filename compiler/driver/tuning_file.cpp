#include "compiler/driver/tuning_file.h"

#include "compiler/ir/dialect/diagnostics.h"

#include <llvm/Support/JSON.h>
#include <llvm/Support/MemoryBuffer.h>

using namespace mlir;

namespace tegula {

LogicalResult readTuning(const std::string &path, Tuning &tuning, MLIRContext &context) {
  auto refuse = [&](const Twine &reason) {
    return badInput(UnknownLoc::get(&context))
           << "--tuning: cannot read " << path << ": " << reason;
  };
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return refuse(file.getError().message());
  StringRef text = (*file)->getBuffer();
  text.consume_front("\xEF\xBB\xBF");
  llvm::Expected<llvm::json::Value> parsed = llvm::json::parse(text);
  if (!parsed)
    return refuse("it is not JSON in UTF-8: " + toString(parsed.takeError()));

  llvm::json::Path::Root root;
  llvm::json::ObjectMapper mapper(*parsed, root);
  if (!mapper || !mapper.map("schedules", tuning.chosen))
    return refuse(toString(root.getError()));
  return success();
}

void printTuning(const Tuning &tuning, raw_ostream &out) {
  llvm::json::OStream json(out, /*IndentSize=*/1);
  json.object([&] {
    json.attributeObject("schedules", [&] {
      for (const auto &[key, schedule] : tuning.chosen)
        json.attribute(key, schedule);
    });
  });
  out << '\n';
}

} // namespace tegula
