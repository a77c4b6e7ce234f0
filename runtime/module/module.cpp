#include "runtime/module/module.h"

#include "format/bytecode.h"
#include "format/checksum.h"
#include "format/gpu_abi.h"
#include "format/preamble.h"
#include "format/tensor_maps.h"
#include "runtime/module/exchanges.h"
#include "runtime/module/verify_program.h"
#include "runtime/module/vmvx_code.h"

#include <algorithm>
#include <cstring>
#include <sys/stat.h>

namespace tegula::runtime {
namespace {

constexpr std::string_view kDamaged = "the module is damaged";

/// How much of a mapped file is read before its pages are given back. A guess.
constexpr size_t kPieceBytes = 2 * kHugePageBytes;

Result<format::Preamble> readPreamble(Bytes file) {
  Bytes magic = std::as_bytes(std::span(format::kMagic));
  if (!textOf(file).starts_with(textOf(magic.first(4))))
    return badInput("expected a Tegula module, found ", describeContent(file));

  format::Preamble preamble;
  if (file.size() < sizeof(preamble))
    return badInput("the module is cut short: it has only ", counted(file.size(), "byte"));
  std::memcpy(&preamble, file.data(), sizeof(preamble));

  if (preamble.magic != format::kMagic)
    return badInput(kDamaged, ", perhaps by a transfer in text mode");

  // A later format may lay out all that follows its version differently.
  bool isWhole = preamble.checksum == checksumOf(preamble);
  if (preamble.formatVersion > format::kFormatVersion)
    return badInput("the module ", isWhole ? "" : "is damaged, or it ",
                    "has the newer format version ", preamble.formatVersion,
                    ", and this release of Tegula reads only up to ", format::kFormatVersion);
  if (!isWhole)
    return badInput(kDamaged, ": its preamble fails its checksum");
  if (preamble.fileBytes != file.size())
    return badInput(file.size() < preamble.fileBytes ? "the module is cut short" : kDamaged,
                    ": expected ", preamble.fileBytes, " bytes, found ", file.size());
  if (preamble.dataOffset > file.size() ||
      !fitsIn(sizeof(preamble), preamble.metadataBytes, preamble.dataOffset))
    return badInput(kDamaged, ": its sections do not fit in the file");
  return preamble;
}

template <typename Element>
bool holdsAlignedItems(const flatbuffers::Vector<Element> *list) {
  return !list || list->size() == 0 || isAligned(list->Data(), sizeof(int64_t));
}

template <typename Table>
bool allOf(const flatbuffers::Vector<flatbuffers::Offset<Table>> *tables, auto isSound) {
  return !tables || std::all_of(tables->begin(), tables->end(), isSound);
}

/// FlatBuffers' verifier checks the alignment of a list's length, but not of 64-bit items.
bool hasAlignedLists(const format::Module &module) {
  auto shape = [](const auto *tensor) { return holdsAlignedItems(tensor->shape()); };
  auto signature = [&](const format::Signature *each) {
    return allOf(each->arguments(), shape) && allOf(each->results(), shape);
  };
  auto kernel = [&](const format::Kernel *each) { return allOf(each->tensors(), shape); };
  auto program = [](const format::Program *each) {
    return holdsAlignedItems(each->scalars()) &&
           (!each->memory_map() || holdsAlignedItems(each->memory_map()->transients()));
  };
  auto hostCall = [&](const format::HostCall *each) {
    return allOf(each->arguments(), shape) && allOf(each->results(), shape) &&
           allOf(each->attributes(), shape);
  };
  auto variant = [&](const format::Variant *each) {
    return allOf(each->parameters(), shape) && allOf(each->kernels(), kernel) &&
           allOf(each->programs(), program) && allOf(each->host_calls(), hostCall);
  };
  return allOf(module.signatures(), signature) && allOf(module.variants(), variant);
}

bool isWellFormed(Bytes metadata) {
  if (metadata.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return false;

  // The schema has no recursion, and a table takes at least 4 bytes.
  constexpr flatbuffers::uoffset_t kMostNesting = 16;
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t *>(metadata.data()),
                                 metadata.size(), kMostNesting, metadata.size() / 4);
  return format::VerifyModuleBuffer(verifier) &&
         hasAlignedLists(*format::GetModule(metadata.data()));
}

Result<std::unique_ptr<format::ModuleT>> readMetadata(Bytes bytes, uint64_t checksum) {
  if (format::checksumOf(bytes) != checksum)
    return badInput("its metadata fails its checksum");
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    return badInput("its metadata is too large");
  if (!isWellFormed(bytes))
    return badInput("its metadata is malformed");
  return format::UnPackModule(bytes.data());
}

Result<std::vector<Parameter>>
readParameters(const std::vector<std::unique_ptr<format::ParameterT>> &stored,
               uint32_t processCount) {
  std::vector<Parameter> parameters;
  for (const auto &parameter : stored) {
    std::optional<ElementType> element = format::elementTypeNumbered(parameter->element_type);
    if (!element)
      return badInput("unknown element type ", parameter->element_type);
    if (parameter->shape.size() > format::kMaxRank)
      return badInput("rank ", parameter->shape.size(), " is over the limit of ", format::kMaxRank);
    for (int64_t size : parameter->shape)
      if (size < 0 && size != format::kDynamicSize)
        return badInput("negative size ", size);
    std::optional<Sharding> sharding = shardingOf(*parameter);
    if (sharding)
      TEGULA_TRY(sharding->check(parameter->shape.size(), processCount));
    if (parameter->is_rank && (element != ElementType::I32 || !parameter->shape.empty()))
      return badInput("the rank of a process is an i32");
    parameters.push_back({{*element, parameter->shape}, parameter->name, std::nullopt, sharding});
  }
  return parameters;
}

Result<Signature> readSignature(const format::SignatureT &stored, uint32_t processCount) {
  TEGULA_ASSIGN(std::vector<Parameter> arguments, readParameters(stored.arguments, processCount));
  TEGULA_ASSIGN(std::vector<Parameter> results, readParameters(stored.results, processCount));

  std::vector<bool> isDonated(arguments.size());
  for (size_t index = 0; index < results.size(); ++index) {
    int32_t donor = stored.results[index]->donor;
    if (donor == -1)
      continue;
    const TensorType &type = results[index].type;
    if (donor < 0 || donor >= std::ssize(arguments) || isDonated[donor] ||
        arguments[donor].type.element != type.element || arguments[donor].type.shape != type.shape)
      return badInput("result ", index, " cannot take the memory of argument ", donor);
    isDonated[donor] = true;
    results[index].donor = donor;
  }
  return Signature{stored.name, std::move(arguments), std::move(results)};
}

/// Its sizes and its buffer are checked at each launch.
Status checkTensorMap(const format::TensorMapT &map) {
  const auto &dimensions = map.dimensions;
  if (dimensions.empty() || dimensions.size() > format::kMostMapDimensions)
    return badInput("a tensor map has ", counted(dimensions.size(), "dimension"));
  auto isBox = [](const auto &each) { return each->box >= 1 && each->box <= format::kLongestBox; };
  if (dimensions[0]->box != format::kBoxWidthBytes / format::kMapElementBytes ||
      !std::ranges::all_of(dimensions, isBox))
    return badInput("a tensor map has a box that no GPU can copy");
  return {};
}

/// A driver reads PTX up to a zero byte, and SPIR-V as words.
Status checkGpuKernel(const format::KernelT &kernel, std::string_view architecture, Bytes code) {
  if (kernel.code_bytes == 0 || kernel.workgroup_size == 0 ||
      !fitsIn(kernel.entry_offset, kernel.code_bytes, code.size()))
    return badInput("it has no code or no threads");
  for (const auto &map : kernel.tensor_maps)
    TEGULA_TRY(checkTensorMap(*map));
  bool isWhole = architecture == format::kCudaArchitecture
                     ? code[kernel.entry_offset + kernel.code_bytes - 1] == std::byte{0}
                     : (kernel.entry_offset | kernel.code_bytes) % sizeof(uint32_t) == 0;
  return isWhole ? Status() : badInput("its code is not whole");
}

/// Each weight must be made exactly once, or a kernel would read what nobody wrote.
Status checkWeights(const format::VariantT &variant, uint32_t processCount) {
  TEGULA_ASSIGN(std::vector<Parameter> parameters,
                readParameters(variant.parameters, processCount));
  std::vector<int> makers(variant.weights.size());
  for (size_t index = 0; index < makers.size(); ++index) {
    const format::WeightT &weight = *variant.weights[index];
    makers[index] += weight.shards.empty() ? 0 : 1;
    if (weight.parameter == -1)
      continue;
    if (weight.parameter < 0 || weight.parameter >= std::ssize(parameters))
      return badInput("weight ", index, " is of no parameter");
    const TensorType &type = parameters[weight.parameter].type;
    TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
    if (sizeBytes != weight.size_bytes)
      return badInput("weight ", index, " is not of its parameter's size");
    ++makers[index];
  }

  for (const auto &initializer : variant.initializers) {
    auto areBelow = [](const std::vector<uint32_t> &indices, size_t limit) {
      return std::ranges::all_of(indices, [&](uint32_t index) { return index < limit; });
    };
    if (variant.initializers_blob < 0 || !areBelow(initializer->arguments, parameters.size()) ||
        !areBelow(initializer->results, makers.size()))
      return badInput("initializer ", initializer->function, " refers to what is not there");
    for (uint32_t weight : initializer->results)
      ++makers[weight];
  }
  if (std::ranges::count(makers, 1) != std::ssize(makers))
    return badInput("a weight is not made exactly once");
  return {};
}

Status checkHostCall(const format::HostCallT &call) {
  TEGULA_TRY(readParameters(call.arguments, 1).status());
  TEGULA_TRY(readParameters(call.results, 1).status());
  for (const auto &attribute : call.attributes) {
    std::optional<ElementType> element = format::elementTypeNumbered(attribute->element_type);
    if (!element || attribute->shape.size() > format::kMaxRank)
      return badInput("attribute ", attribute->name, " is of no type");
    TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(*element, attribute->shape));
    if (sizeBytes != attribute->data.size())
      return badInput("attribute ", attribute->name, " is not of its type's size");
  }
  return {};
}

std::vector<uint32_t> blobsReadInCalls(const format::VariantT &variant) {
  std::vector<uint32_t> blobs;
  if (variant.code_blob >= 0)
    blobs.push_back(variant.code_blob);
  for (const auto &state : variant.states)
    if (state->initial_blob >= 0)
      blobs.push_back(state->initial_blob);
  for (const auto &program : variant.programs)
    for (const format::Instruction &instruction : format::decode(program->code))
      for (size_t index = 0; index < instruction.operands.size(); ++index)
        if (instruction.info->operands[index] == format::OperandKind::Blob)
          blobs.push_back(instruction.operands[index]);
  return blobs;
}

/// Whether the file seems to be a module for several processes. Loading it will tell for sure.
bool isForSeveralProcesses(Bytes file) {
  Result<format::Preamble> preamble = readPreamble(file);
  if (!preamble.ok() || preamble->formatVersion < 2)
    return false;
  Bytes bytes = file.subspan(sizeof(format::Preamble), preamble->metadataBytes);
  return isWellFormed(bytes) && format::GetModule(bytes.data())->process_count() > 1;
}

} // namespace

bool needsParameterFiles(const format::VariantT &variant) {
  return std::ranges::any_of(variant.parameters, [](const auto &each) { return !each->is_rank; });
}

std::vector<std::string> hostFunctionsCalledBy(const format::VariantT &variant) {
  std::vector<std::string> names;
  for (const auto &call : variant.host_calls)
    if (std::ranges::find(names, call->function) == names.end())
      names.push_back(call->function);
  return names;
}

std::optional<Sharding> shardingOf(const format::ParameterT &parameter) {
  if (const auto &stored = parameter.sharding)
    return Sharding{stored->parts, stored->held, stored->is_stacked};
  return std::nullopt;
}

std::string describeParameter(std::string_view role, size_t index, const Parameter &parameter) {
  return concat(role, " ", index, parameter.name.empty() ? "" : concat(" (", parameter.name, ")"));
}

Result<InputFile> Module::openFile(const std::string &path, LoadOptions options) {
  // Only a regular file can be opened twice.
  struct stat status{};
  if (!options.mapFile && path != "-" && stat(path.c_str(), &status) == 0 &&
      S_ISREG(status.st_mode)) {
    TEGULA_ASSIGN(InputFile mapped, InputFile::open(path));
    if (isForSeveralProcesses(mapped.bytes()))
      return mapped;
  }
  return InputFile::open(path,
                         options.mapFile ? Bytes() : std::as_bytes(std::span(format::kMagic)));
}

Result<Module> Module::fromPath(const std::string &path, LoadOptions options) {
  TEGULA_ASSIGN(InputFile file, openFile(path, options));
  return fromFile(std::move(file), options).at(path);
}

Result<Module> Module::fromFile(InputFile file, LoadOptions options) {
  Module module;
  TEGULA_TRY(module.read(module.file_.emplace(std::move(file)).bytes(), options));
  return module;
}

Result<Module> Module::fromMemory(Bytes bytes, LoadOptions options) {
  Module module;
  if (!isAligned(bytes.data(), format::kBlobAlignment)) {
    TEGULA_ASSIGN(module.copy_, Memory::copyOf(bytes));
    bytes = module.copy_.bytes();
  }
  TEGULA_TRY(module.read(bytes, options));
  return module;
}

Status Module::read(Bytes file, LoadOptions options) {
  TEGULA_ASSIGN(format::Preamble preamble, readPreamble(file));
  formatVersion_ = preamble.formatVersion;
  content_ = file;
  checksWeights_ = options.checkWeights;

  Bytes metadata = file.subspan(sizeof(preamble), preamble.metadataBytes);
  TEGULA_ASSIGN(metadata_, readMetadata(metadata, preamble.metadataChecksum).at(kDamaged));
  TEGULA_TRY(findBlobs(file.subspan(preamble.dataOffset)).at(kDamaged));
  if (processCount() == 0 || processCount() > format::kMostProcesses)
    return badInput(kDamaged, ": it is for ", processCount(), " processes");

  for (const auto &stored : metadata_->signatures) {
    std::string place = concat(kDamaged, ": function ", stored->name);
    TEGULA_ASSIGN(signatures_.emplace_back(), readSignature(*stored, processCount()).at(place));
  }

  if (metadata_->variants.empty())
    return badInput(kDamaged, ": it has no variant");
  for (const auto &variant : metadata_->variants)
    TEGULA_TRY(checkVariant(*variant).at(concat(kDamaged, ": variant ", variant->target)));

  findPassingBlobs();
  if (processCount() > 1 && !options.mapFile && file_ && file_->isMapped())
    TEGULA_TRY(copyLastingBlobs());
  return checkChecksums().at(kDamaged);
}

void Module::findPassingBlobs() {
  isPassing_.resize(blobs_.size());
  if (processCount() == 1)
    return;
  for (const auto &variant : metadata_->variants) {
    if (variant->initializers_blob >= 0)
      isPassing_[variant->initializers_blob] = true;
    for (const auto &weight : variant->weights)
      for (uint32_t shard : weight->shards)
        isPassing_[shard] = true;
  }

  // A blob holds equal bytes once, whatever they are for.
  for (const auto &variant : metadata_->variants)
    for (uint32_t blob : blobsReadInCalls(*variant))
      isPassing_[blob] = false;
}

Status Module::copyLastingBlobs() {
  auto roomFor = [&](size_t index) {
    size_t sizeBytes = isPassing(index) ? 0 : blobs_[index].size();
    return (sizeBytes + format::kBlobAlignment - 1) & ~(format::kBlobAlignment - 1);
  };
  size_t totalBytes = 0;
  for (size_t index = 0; index < blobs_.size(); ++index)
    totalBytes += roomFor(index);
  TEGULA_ASSIGN(copy_, Memory::allocateUncounted(totalBytes));

  std::byte *next = copy_.data();
  for (size_t index = 0; index < blobs_.size(); next += roomFor(index++)) {
    if (isPassing(index))
      continue;
    Bytes stored = std::exchange(blobs_[index], Bytes(next, blobs_[index].size()));
    for (size_t start = 0; start < stored.size(); start += kPieceBytes) {
      std::memcpy(next + start, &stored[start], std::min(kPieceBytes, stored.size() - start));
      dropPages();
    }
  }
  return {};
}

Status Module::pass(size_t blob, const std::function<Status(uint64_t, Bytes)> &take) const {
  Bytes rest = blobs_[blob];
  Status status;
  auto next = [&] {
    dropPages();
    Bytes piece = rest.first(status.ok() ? std::min(kPieceBytes, rest.size()) : 0);
    if (take && !piece.empty())
      status = take(blobs_[blob].size() - rest.size(), piece);
    rest = rest.subspan(piece.size());
    return piece;
  };

  bool isSound = true;
  if (checksWeights_)
    isSound = format::checksumOfPieces(next) == metadata_->blobs[blob]->checksum;
  while (!next().empty())
    continue;
  TEGULA_TRY(status);
  return isSound ? Status() : badInput(kDamaged, ": blob ", blob, " (weights) fails its checksum");
}

void Module::dropPages() const {
  if (file_)
    file_->dropPages();
}

Status Module::findBlobs(Bytes data) {
  for (const auto &blob : metadata_->blobs) {
    if (!fitsIn(blob->offset, blob->size_bytes, data.size()))
      return badInput("blob ", blobs_.size(), " lies outside the file");
    if (!isAligned(data.data() + blob->offset, format::kBlobAlignment))
      return badInput("blob ", blobs_.size(), " is not aligned");
    blobs_.push_back(data.subspan(blob->offset, blob->size_bytes));
  }
  return {};
}

Status Module::checkVariant(const format::VariantT &variant) const {
  auto isBlobOrNone = [&](int32_t index) { return index >= -1 && index < std::ssize(blobs_); };

  if (!isBlobOrNone(variant.code_blob))
    return badInput("its code is in no blob");
  Bytes code = codeOf(variant);
  for (const auto &kernel : variant.kernels) {
    std::string place = "kernel " + kernel->name;
    if (kernel->entry_offset >= code.size())
      return badInput(place, " starts outside the code");
    if (variant.architecture == format::vmvx::kArchitecture)
      TEGULA_TRY(verifyVmvxKernel(code, kernel->entry_offset).at(place));
    if (format::isGpuArchitecture(variant.architecture))
      TEGULA_TRY(checkGpuKernel(*kernel, variant.architecture, code).at(place));
  }

  for (const auto &state : variant.states) {
    if (!isBlobOrNone(state->initial_blob) ||
        (state->initial_blob >= 0 && blob(state->initial_blob).size() != state->size_bytes))
      return badInput("state ", state->name, " has no blob of its size");
    if (state->is_random && state->size_bytes != sizeof(uint64_t))
      return badInput("state ", state->name, " is no 64-bit counter");
  }

  if (!isBlobOrNone(variant.initializers_blob))
    return badInput("its initializers are in no blob");
  TEGULA_TRY(checkWeights(variant, processCount()));
  for (const auto &weight : variant.weights)
    TEGULA_TRY(checkShards(*weight));
  for (const auto &exchange : variant.exchanges)
    TEGULA_TRY(checkExchange(*exchange, processCount()).at("an exchange"));
  for (const auto &call : variant.host_calls)
    TEGULA_TRY(checkHostCall(*call).at("host function " + call->function));

  if (variant.programs.size() != signatures_.size())
    return badInput("expected ", counted(signatures_.size(), "program"), ", found ",
                    variant.programs.size());
  for (size_t function = 0; function < signatures_.size(); ++function)
    TEGULA_TRY(
        verifyProgram(*metadata_, variant, function).at("function " + signatures_[function].name));
  return {};
}

Status Module::checkShards(const format::WeightT &weight) const {
  auto fits = [&](uint32_t shard) {
    return shard < blobs_.size() && blobs_[shard].size() == weight.size_bytes;
  };
  if (weight.shards.empty() ||
      (weight.shards.size() == processCount() && std::ranges::all_of(weight.shards, fits)))
    return {};
  return badInput("a weight lacks a blob of its size for each process");
}

Status Module::checkChecksums() const {
  for (size_t index = 0; index < blobs_.size(); ++index) {
    bool isCode = std::ranges::any_of(metadata_->variants, [&](const auto &variant) {
      return std::cmp_equal(variant->code_blob, index);
    });
    if ((isCode || (checksWeights_ && !isPassing(index))) &&
        format::checksumOf(blobs_[index]) != metadata_->blobs[index]->checksum)
      return badInput("blob ", index, isCode ? " (code)" : " (weights)", " fails its checksum");
  }
  return {};
}

Result<size_t> Module::findFunction(std::optional<std::string_view> name) const {
  if (!name && signatures_.size() == 1)
    return size_t{0};
  auto found = std::ranges::find(signatures_, name.value_or("main"), &Signature::name);
  if (found != signatures_.end())
    return static_cast<size_t>(found - signatures_.begin());

  std::string names;
  for (const Signature &signature : signatures_)
    names += concat(names.empty() ? "" : ", ", signature.name);
  return badInput(name ? concat("there is no function '", *name, "'")
                       : "no function was chosen and none is called 'main'",
                  "; the module has: ", names.empty() ? "none" : names);
}

} // namespace tegula::runtime
