// Files of named tensors: safetensors (whole, or sharded behind an index), GGUF and .npz.
//
// Opening maps a file and reads only its table of contents. A tensor is touched when it is loaded,
// so one that nobody asks for may be of a type that Tegula lacks.
//
// Tools spell the same path in many ways: `h.0.w`, `h/0/w`, `h[0]['w']`. A name is looked up as it
// is first, and then by the parts of its path.
#pragma once

#include "runtime/io/block_types.h"
#include "runtime/io/shards.h"

#include <functional>
#include <map>

namespace tegula::runtime {

/// A tensor in a file. Both functions take the element type that is wanted, which they give where
/// the file leaves that open.
struct StoredParameter {
  std::string name;
  std::function<Result<TensorType>(ElementType)> typeAs;
  std::function<Result<Tensor>(ElementType, std::optional<Shard>)> loadAs;
  /// Null unless it is stored in blocks.
  const BlockType *blocks = nullptr;
  /// That of its file, for messages.
  std::string path = {};

  /// Its type, if `expected` admits that. A failure names the parameter and the file.
  [[nodiscard]] Result<TensorType> check(const TensorType &expected) const;
  /// `expected` is of the whole, also where only a shard is wanted.
  [[nodiscard]] Result<Tensor> load(const TensorType &expected,
                                    std::optional<Shard> shard = std::nullopt) const;
};

/// The name of another parameter, which has a row of bytes for each block of `stored`. It says the
/// type and the shape, so a module that asks for it gets no bytes that mean something else.
std::string nameOfBlocks(const StoredParameter &stored);

/// Likewise, but its blocks have the shape of `stored`, with shorter rows. So it can be sharded.
std::string nameOfBlocksInRows(const StoredParameter &stored);

using StoredParameters = std::vector<StoredParameter>;
using SharedFile = std::shared_ptr<const InputFile>;

/// The parts of a path, whatever separates them.
std::vector<std::string> partsOfPath(std::string_view name);

class ParameterFiles {
public:
  /// Each format is told by its content. No name may be in two files.
  static Result<ParameterFiles> open(std::span<const std::string> paths);

  /// Null if there is none, or if several have that path.
  [[nodiscard]] const StoredParameter *find(const std::string &name) const;
  [[nodiscard]] const StoredParameter *find(std::span<const std::string> parts) const;

  /// In the order of the files.
  [[nodiscard]] const StoredParameters &all() const { return parameters_; }

private:
  Status addFile(const std::string &path, bool isShard);
  Status add(StoredParameter parameter);

  StoredParameters parameters_;
  std::map<std::string, size_t> byName_;
  std::multimap<std::vector<std::string>, size_t> byPath_;
};

} // namespace tegula::runtime
