#include "runtime/io/read_values.h"

#include "runtime/io/tensor_text.h"

#include <map>

namespace tegula::runtime {
namespace {

Result<Tensor> loadText(TensorType type, const std::string &text, std::optional<Shard> shard) {
  // One value that fills the tensor fills each shard, and the whole may not fit in memory.
  if (shard && parseElements({type.element, {}}, text).ok()) {
    TEGULA_ASSIGN(type.shape, shard->sharding.shardShape(type.shape));
    shard.reset();
  }
  TEGULA_ASSIGN(Memory elements, parseElements(type, text));
  if (shard)
    return loadShard({type, elements.bytes()}, nullptr, shard);
  return Tensor(type, std::move(elements));
}

class ValueFinder {
public:
  explicit ValueFinder(const std::function<ValueSlot(size_t)> &slotAt) : slotAt_(slotAt) {}

  Result<std::vector<Value>> find(std::span<const std::string> tokens) {
    for (const std::string &token : tokens) {
      Status status =
          token.find_first_of("@+*") == 0 ? addArrays(token[0], token.substr(1)) : addTyped(token);
      if (status.ok())
        continue;
      ValueSlot slot = nextSlot();
      return status.at(slot.type ? concat(slot.place, ", of type ", toString(*slot.type))
                                 : slot.place);
    }
    return std::move(values_);
  }

private:
  /// A file is opened once, which is all that a pipe allows.
  struct OpenFile {
    std::shared_ptr<const InputFile> content;
    /// What follows the last array that was read.
    Bytes rest;
  };

  [[nodiscard]] ValueSlot nextSlot() const { return slotAt_(values_.size()); }

  Result<OpenFile *> open(const std::string &path) {
    OpenFile &file = files_[path];
    if (!file.content) {
      TEGULA_ASSIGN(InputFile content, InputFile::open(path));
      file.content = std::make_shared<const InputFile>(std::move(content));
      file.rest = file.content->bytes();
    }
    return &file;
  }

  void addStored(const StoredArray &array, const OpenFile &file) {
    auto load = [array, content = file.content](std::optional<Shard> shard) {
      return loadShard(array, content, shard);
    };
    values_.push_back({nextSlot().place, array.type, load});
  }

  Status addNextArray(OpenFile &file) {
    if (file.rest.empty() && !file.content->bytes().empty())
      return badInput("it has no more arrays");

    std::optional<TensorType> expected = nextSlot().type;
    TEGULA_ASSIGN(StoredArray array,
                  readNpy(file.rest, expected ? std::optional(expected->element) : std::nullopt));
    addStored(array, file);
    return {};
  }

  Status addArrays(char which, const std::string &path) {
    TEGULA_ASSIGN(OpenFile * file, open(path));
    if (which == '@')
      file->rest = file->content->bytes();
    if (which != '*')
      return addNextArray(*file).at(path);

    while (!file->rest.empty())
      TEGULA_TRY(addNextArray(*file).at(path));
    return {};
  }

  Status addRaw(const TensorType &type, const std::string &path) {
    TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
    TEGULA_ASSIGN(OpenFile * file, open(path));

    Bytes bytes = file->content->bytes();
    if (bytes.size() != sizeBytes) {
      bool isNpy = readNpy(bytes).ok();
      return badInput(path, ": expected ", counted(sizeBytes, "byte"), " of raw ", toString(type),
                      ", found ", file->content->bytes().size(),
                      isNpy ? concat("; a .npy file is given as @", path, ", with no type") : "");
    }
    addStored({type, bytes}, *file);
    return {};
  }

  Status addTyped(const std::string &token) {
    size_t equals = token.find('=');
    TEGULA_ASSIGN(TensorType type, parseTensorType(std::string_view(token).substr(0, equals)));
    std::string text = equals == std::string::npos ? "" : token.substr(equals + 1);
    if (text.starts_with('@'))
      return addRaw(type, text.substr(1));

    auto load = [type, text](std::optional<Shard> shard) { return loadText(type, text, shard); };
    values_.push_back({nextSlot().place, type, load});
    return {};
  }

  const std::function<ValueSlot(size_t)> &slotAt_;
  std::map<std::string, OpenFile> files_;
  std::vector<Value> values_;
};

} // namespace

Result<std::vector<Value>> findValues(std::span<const std::string> tokens,
                                      const std::function<ValueSlot(size_t)> &slotAt) {
  return ValueFinder(slotAt).find(tokens);
}

} // namespace tegula::runtime
