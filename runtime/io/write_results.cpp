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
  std::vector<const ResultStream *> results = {};
};

fs::path identityOf(const std::string &path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? fs::path(path) : resolved;
}

std::vector<FilePlan> planFiles(std::span<const ResultStream> results,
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
    plan->results.push_back(&results[index]);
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

/// Gives `take` the result's bytes in order, each piece with its offset.
Status forEachPiece(const ResultStream &result, uint64_t sizeBytes,
                    const std::function<Status(uint64_t, Bytes)> &take) {
  for (uint64_t offset = 0; offset < sizeBytes;) {
    TEGULA_ASSIGN(Bytes piece, result.read(offset));
    TEGULA_TRY(take(offset, piece.first(std::min<uint64_t>(piece.size(), sizeBytes - offset))));
    offset += piece.size();
  }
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

  for (const ResultStream *result : plan.results) {
    const TensorType &type = result->type;
    if (isNpyName(plan.path))
      TEGULA_TRY(file.write(npyHeader(type.element, type.shape)));
    TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
    TEGULA_TRY(
        forEachPiece(*result, sizeBytes, [&](uint64_t, Bytes piece) { return file.write(piece); }));
  }
  TEGULA_TRY(file.flush());
  return file;
}

} // namespace

ResultStream ResultStream::of(const TensorView &tensor) {
  return {{tensor.element, {tensor.shape.begin(), tensor.shape.end()}},
          [bytes = tensor.bytes()](uint64_t offset) { return bytes.subspan(offset); }};
}

Status checkOutputToken(const std::string &token) {
  if (token.empty() || token == "-" || (token.size() > 1 && token.find_first_of("@+") == 0))
    return {};
  return badInput("expected @FILE, +FILE, - or nothing, found '", token, "'");
}

Status writeResults(std::span<const TensorView> results, std::span<const std::string> tokens) {
  std::vector<ResultStream> streams;
  std::ranges::transform(results, std::back_inserter(streams), ResultStream::of);
  return writeResults(streams, tokens);
}

Status writeResults(std::span<const ResultStream> results, std::span<const std::string> tokens) {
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
      TEGULA_TRY(printResult(index, results[index]));

  for (OutputFile &file : waiting)
    TEGULA_TRY(file.commit());
  return {};
}

Status printResult(size_t index, const ResultStream &result, uint64_t mostElements) {
  const TensorType &type = result.type;
  size_t elementBytes = infoOf(type.element).sizeBytes();
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
  uint64_t shownBytes = std::min(sizeBytes / elementBytes, mostElements) * elementBytes;

  // A result of one piece is one write.
  std::string text = concat("result[", index, "]: ", toString(type), "=");
  TEGULA_TRY(forEachPiece(result, shownBytes, [&](uint64_t offset, Bytes piece) {
    if (offset != 0)
      TEGULA_TRY(print(std::exchange(text, {})));
    text += formatElements(type, offset / elementBytes, piece);
    return Status();
  }));
  return print(text += shownBytes < sizeBytes ? "...\n" : "\n");
}

Status print(std::string_view text) {
  TEGULA_ASSIGN(OutputFile output, OutputFile::create("-"));
  TEGULA_TRY(output.write(text));
  return output.commit();
}

} // namespace tegula::runtime
