// A module that has been read and found sound.
//
// Loading checks every checksum, that each index and range in the metadata lies within what it
// refers to, and every host program. The rest of the runtime relies on this and checks none of it
// again. It does not ask whether this machine can run the module, so any module can be inspected.
//
// A module for several processes may have the weights of all of them, and be larger than any one
// machine's memory. So the blobs that only the loader of weights reads, the shards and the
// initializers, are *passing*: they stay in the mapped file, and are checked as they are read.
#pragma once

#include "format/module_generated.h"
#include "runtime/base/input_file.h"
#include "runtime/base/sharding.h"

#include <functional>

namespace tegula::runtime {

struct Parameter {
  TensorType type;
  std::string name;
  /// For a result: the argument whose memory it may be made in.
  std::optional<size_t> donor = std::nullopt;
  /// With it, `type` is that of one shard.
  std::optional<Sharding> sharding = std::nullopt;
};

struct Signature {
  std::string name;
  std::vector<Parameter> arguments;
  std::vector<Parameter> results;
};

std::optional<Sharding> shardingOf(const format::ParameterT &parameter);

/// How messages name an argument or a result: "argument 1", or "argument 1 (mask)".
std::string describeParameter(std::string_view role, size_t index, const Parameter &parameter);

/// Whether it has a parameter that must come from a file.
bool needsParameterFiles(const format::VariantT &variant);

/// Their names, each once.
std::vector<std::string> hostFunctionsCalledBy(const format::VariantT &variant);

struct LoadOptions {
  /// Code and metadata are always checked.
  bool checkWeights = true;
  /// A mapped file is shared among processes and read on demand, and must not change meanwhile.
  bool mapFile = false;
};

class Module {
public:
  /// For `fromFile`. What is no module is mapped in any case, since it is not kept.
  static Result<InputFile> openFile(const std::string &path, LoadOptions options);

  static Result<Module> fromPath(const std::string &path, LoadOptions options = {});
  static Result<Module> fromFile(InputFile file, LoadOptions options = {});
  /// `bytes` must outlive the module, unless they are not 64-byte aligned and so are copied.
  static Result<Module> fromMemory(Bytes bytes, LoadOptions options = {});

  [[nodiscard]] uint32_t formatVersion() const { return formatVersion_; }
  [[nodiscard]] size_t fileBytes() const { return content_.size(); }
  [[nodiscard]] Bytes content() const { return content_; }
  [[nodiscard]] const format::ModuleT &metadata() const { return *metadata_; }
  [[nodiscard]] std::span<const Signature> signatures() const { return signatures_; }
  /// How many processes run it together.
  [[nodiscard]] uint32_t processCount() const { return metadata_->process_count; }
  [[nodiscard]] std::span<const Bytes> blobs() const { return blobs_; }
  [[nodiscard]] Bytes blob(size_t index) const { return blobs_[index]; }
  /// Empty for a variant with no kernels.
  [[nodiscard]] Bytes codeOf(const format::VariantT &variant) const {
    return variant.code_blob < 0 ? Bytes() : blob(variant.code_blob);
  }

  [[nodiscard]] bool isPassing(size_t blob) const { return isPassing_[blob]; }
  /// Checks a passing blob and gives it to `take`, if there is one, with a piece in memory at once.
  Status pass(size_t blob,
              const std::function<Status(uint64_t offset, Bytes piece)> &take = nullptr) const;
  /// Gives back the pages of a mapped file.
  void dropPages() const;

  /// With no name, finds the only function or else "main". A failure lists the functions.
  [[nodiscard]] Result<size_t> findFunction(std::optional<std::string_view> name) const;

private:
  Module() = default;
  Status read(Bytes file, LoadOptions options);
  Status findBlobs(Bytes data);
  Status checkVariant(const format::VariantT &variant) const;
  Status checkShards(const format::WeightT &weight) const;
  void findPassingBlobs();
  Status checkChecksums() const;
  Status copyLastingBlobs();

  /// The bytes are in one of these. With passing blobs in the file, the copy has all others.
  std::optional<InputFile> file_;
  Memory copy_;
  bool checksWeights_ = true;

  uint32_t formatVersion_ = 0;
  Bytes content_;
  std::unique_ptr<format::ModuleT> metadata_;
  std::vector<Signature> signatures_;
  std::vector<Bytes> blobs_;
  std::vector<bool> isPassing_;
};

} // namespace tegula::runtime
