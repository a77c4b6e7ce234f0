#include "runtime/io/parameter_files.h"

#include "runtime/base/text.h"
#include "runtime/io/gguf.h"
#include "runtime/io/npz.h"
#include "runtime/io/safetensors.h"

namespace tegula::runtime {
namespace {

Result<StoredParameters> readByContent(const SharedFile &file) {
  if (isGguf(file->bytes()))
    return readGguf(file);
  if (isZip(file->bytes()))
    return readNpz(file);
  if (isSafetensors(file->bytes()))
    return readSafetensors(file);
  return badInput("expected a safetensors, GGUF or .npz file, found ",
                  describeContent(file->bytes()));
}

std::string placeOf(const StoredParameter &parameter) {
  return concat(parameter.path, ": parameter ", parameter.name);
}

} // namespace

Result<TensorType> StoredParameter::check(const TensorType &expected) const {
  TEGULA_ASSIGN(TensorType type, typeAs(expected.element).at(placeOf(*this)));
  if (!expected.admits(type.element, type.shape))
    return badInput(placeOf(*this), ": expected ", toString(expected), ", got ", toString(type));
  return type;
}

Result<Tensor> StoredParameter::load(const TensorType &expected, std::optional<Shard> shard) const {
  TEGULA_TRY(check(expected).status());
  return loadAs(expected.element, shard).at(placeOf(*this));
}

std::string nameOfBlocks(const StoredParameter &stored) {
  std::string sizes;
  if (Result<TensorType> type = stored.typeAs(ElementType::F32); type.ok())
    for (int64_t size : type->shape)
      sizes += concat(size, "x");
  return concat(stored.name, " as ", sizes, stored.blocks->name);
}

std::string nameOfBlocksInRows(const StoredParameter &stored) {
  return nameOfBlocks(stored) + " in rows";
}

std::vector<std::string> partsOfPath(std::string_view name) {
  std::vector<std::string_view> parts = split(name, "./[]'\"\\");
  return {parts.begin(), parts.end()};
}

Result<ParameterFiles> ParameterFiles::open(std::span<const std::string> paths) {
  ParameterFiles files;
  for (const std::string &path : paths)
    TEGULA_TRY(files.addFile(path, /*isShard=*/false));
  return files;
}

Status ParameterFiles::addFile(const std::string &path, bool isShard) {
  TEGULA_ASSIGN(InputFile opened, InputFile::open(path));
  auto file = std::make_shared<const InputFile>(std::move(opened));

  if (!isShard && isShardIndex(file->bytes())) {
    TEGULA_ASSIGN(std::vector<std::string> shards, readShardIndex(file->bytes()).at(path));
    std::string folder = path.substr(0, path.rfind('/') + 1);
    for (const std::string &shard : shards)
      TEGULA_TRY(addFile(folder + shard, /*isShard=*/true).at(path));
    return {};
  }

  TEGULA_ASSIGN(StoredParameters parameters, readByContent(file).at(path));
  for (StoredParameter &parameter : parameters) {
    parameter.path = path;
    TEGULA_TRY(add(std::move(parameter)));
  }
  return {};
}

Status ParameterFiles::add(StoredParameter parameter) {
  auto [known, isNew] = byName_.emplace(parameter.name, parameters_.size());
  if (!isNew)
    return badInput(placeOf(parameter), " is also in ", parameters_[known->second].path);
  byPath_.emplace(partsOfPath(parameter.name), parameters_.size());
  parameters_.push_back(std::move(parameter));
  return {};
}

const StoredParameter *ParameterFiles::find(const std::string &name) const {
  auto found = byName_.find(name);
  return found != byName_.end() ? &parameters_[found->second] : find(partsOfPath(name));
}

const StoredParameter *ParameterFiles::find(std::span<const std::string> parts) const {
  auto [first, end] = byPath_.equal_range({parts.begin(), parts.end()});
  return first != end && std::next(first) == end ? &parameters_[first->second] : nullptr;
}

} // namespace tegula::runtime
