#include "runtime/io/write_results.h"

#include "runtime/base/input_file.h"
#include "runtime/base/output_file.h"
#include "runtime/io/npy.h"
#include "runtime/io/tensor_text.h"

#include <algorithm>
#include <filesystem>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

/// All that goes to one file.
struct FilePlan {
  std::string path;
  /// The same for every spelling of the path.
  fs::path identity;
  bool keepsEarlierContent = true;
  std::vector<TensorView> results = {};
};

fs::path identityOf(const std::string &path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? fs::path(path) : resolved;
}

std::vector<FilePlan> planFiles(std::span<const TensorView> results,
                                std::span<const std::string> tokens) {
  std::vector<FilePlan> plans;
  for (size_t index = 0; index < results.size(); ++index) {
    if (tokens[index].size() < 2)
      continue;
    std::string path = tokens[index].substr(1);
    fs::path identity = identityOf(path);

    auto plan = std::ranges::find(plans, identity, &FilePlan::identity);
    if (plan == plans.end())
      plan = plans.insert(plan, {path, identity});
    if (tokens[index].starts_with('@')) {
      plan->keepsEarlierContent = false;
      plan->results.clear();
    }
    plan->results.push_back(results[index]);
  }
  return plans;
}

bool isNpyName(std::string_view path) {
  return path.ends_with(".npy") || path.ends_with(".NPY");
}

/// Nobody could read an array that follows anything but whole arrays. Their type does not matter.
Status checkArrays(Bytes content) {
  while (!content.empty())
    TEGULA_TRY(readNpy(content, ElementType::I4).status());
  return {};
}

Result<OutputFile> writeFile(const FilePlan &plan) {
  TEGULA_ASSIGN(OutputFile file, OutputFile::create(plan.path));

  std::error_code ignored;
  if (plan.keepsEarlierContent && !file.isDirect() && fs::exists(plan.path, ignored)) {
    TEGULA_ASSIGN(InputFile earlier, InputFile::open(plan.path));
    if (isNpyName(plan.path))
      TEGULA_TRY(checkArrays(earlier.bytes()).at("cannot append to " + plan.path));
    TEGULA_TRY(file.write(earlier.bytes()));
  }

  for (const TensorView &result : plan.results) {
    if (isNpyName(plan.path))
      TEGULA_TRY(file.write(npyHeader(result.element, result.shape)));
    TEGULA_TRY(file.write(result.bytes()));
  }
  TEGULA_TRY(file.flush());
  return file;
}

} // namespace

Status checkOutputToken(const std::string &token) {
  if (token.empty() || token == "-" || (token.size() > 1 && token.find_first_of("@+") == 0))
    return {};
  return badInput("expected @FILE, +FILE, - or nothing, found '", token, "'");
}

Status writeResults(std::span<const TensorView> results, std::span<const std::string> tokens) {
  // The reader of a FIFO may wait for its end before it opens the next one.
  std::vector<OutputFile> waiting;
  for (const FilePlan &plan : planFiles(results, tokens)) {
    TEGULA_ASSIGN(OutputFile file, writeFile(plan));
    if (file.isDirect())
      TEGULA_TRY(file.commit());
    else
      waiting.push_back(std::move(file));
  }

  for (size_t index = 0; index < results.size(); ++index)
    if (tokens[index] == "-")
      TEGULA_TRY(print(resultLine(index, results[index])));

  for (OutputFile &file : waiting)
    TEGULA_TRY(file.commit());
  return {};
}

std::string resultLine(size_t index, const TensorView &result, uint64_t mostElements) {
  return concat("result[", index, "]: ", formatTensor(result, mostElements), "\n");
}

Status print(std::string_view text) {
  TEGULA_ASSIGN(OutputFile output, OutputFile::create("-"));
  TEGULA_TRY(output.write(text));
  return output.commit();
}

} // namespace tegula::runtime
