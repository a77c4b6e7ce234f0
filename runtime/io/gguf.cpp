#include "runtime/io/gguf.h"

#include "format/preamble.h"
#include "runtime/io/byte_reader.h"
#include "runtime/io/float_codec.h"

#include <algorithm>
#include <array>
#include <bit>

namespace tegula::runtime {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kDefaultAlignment = 32;
constexpr int kDeepestNesting = 16;

/// The bytes of each type of a key's value, by its number. Strings and arrays have a length.
constexpr auto kValueBytes = std::to_array<uint64_t>({1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8});
constexpr uint32_t kUint32Value = 4;
constexpr uint32_t kStringValue = 8;
constexpr uint32_t kArrayValue = 9;

constexpr auto kPlainTypes = std::to_array<std::pair<uint32_t, ElementType>>({
    {0, ElementType::F32},
    {1, ElementType::F16},
    {24, ElementType::I8},
    {25, ElementType::I16},
    {26, ElementType::I32},
    {27, ElementType::I64},
    {28, ElementType::F64},
    {30, ElementType::BF16},
});

constexpr auto kRefusedTypes = std::to_array<std::pair<uint32_t, std::string_view>>({
    {9, "Q8_1"},
    {15, "Q8_K"},
    {16, "IQ2_XXS"},
    {17, "IQ2_XS"},
    {18, "IQ3_XXS"},
    {19, "IQ1_S"},
    {21, "IQ3_S"},
    {22, "IQ2_S"},
    {29, "IQ1_M"},
    {34, "TQ1_0"},
    {35, "TQ2_0"},
    {40, "NVFP4"},
    {41, "Q1_0"},
});

constexpr size_t kScaleBytes = 2;

/// Gives one element of a block, before it is scaled.
using Unpacker = int (*)(const std::byte *packed, size_t index);

int unpackByte(const std::byte *packed, size_t index) {
  return static_cast<int8_t>(packed[index]);
}

/// The low nibbles are the first half of the block.
int unpackNibble(const std::byte *packed, size_t index) {
  constexpr size_t kHalf = 16;
  return ((static_cast<int>(packed[index % kHalf]) >> (index < kHalf ? 0 : 4)) & 0xF) - 8;
}

/// Null for a type that is not expanded.
Unpacker unpackerOf(const BlockType &type) {
  if (type.name == "Q8_0")
    return unpackByte;
  return type.name == "Q4_0" ? unpackNibble : nullptr;
}

struct Record {
  std::string name;
  std::vector<int64_t> shape;
  uint32_t type = 0;
  uint64_t offset = 0;
  /// Nothing for a type that is not supported. For blocks, the one that holds their values exactly.
  std::optional<ElementType> element = std::nullopt;
  const BlockType *blocks = nullptr;
  Bytes data = {};
};

std::string_view readString(ByteReader &reader) {
  return textOf(reader.take(reader.read<uint64_t>()));
}

/// Every value takes at least a byte, so a count that is wrong soon runs into the end of the file.
Status skipValues(ByteReader &reader, uint32_t type, uint64_t count, int depth) {
  if (type >= kValueBytes.size() || depth > kDeepestNesting || count > reader.rest().size())
    return badInput("its metadata is malformed or cut short");
  if (type != kStringValue && type != kArrayValue) {
    reader.take(count * kValueBytes[type]);
    return {};
  }

  for (uint64_t index = 0; index < count && !reader.isCutShort(); ++index) {
    if (type == kStringValue) {
      readString(reader);
      continue;
    }
    auto itemType = reader.read<uint32_t>();
    TEGULA_TRY(skipValues(reader, itemType, reader.read<uint64_t>(), depth + 1));
  }
  return {};
}

/// Returns the alignment of the tensors, which is all that is of interest here.
Result<uint32_t> readMetadata(ByteReader &reader, uint64_t count) {
  uint32_t alignment = kDefaultAlignment;
  for (uint64_t index = 0; index < count && !reader.isCutShort(); ++index) {
    std::string_view key = readString(reader);
    auto type = reader.read<uint32_t>();
    if (key == "general.alignment" && type == kUint32Value)
      alignment = reader.read<uint32_t>();
    else
      TEGULA_TRY(skipValues(reader, type, 1, 0));
  }
  if (!std::has_single_bit(alignment))
    return badInput("its alignment of ", alignment, " is no power of two");
  return alignment;
}

Result<Record> readRecord(ByteReader &reader) {
  Record record{std::string(readString(reader)), {}};
  auto rank = reader.read<uint32_t>();
  if (rank > format::kMaxRank)
    return badInput("a tensor's rank of ", rank, " is over the limit of ", format::kMaxRank);
  for (uint32_t axis = 0; axis < rank; ++axis)
    record.shape.insert(record.shape.begin(), static_cast<int64_t>(reader.read<uint64_t>()));
  record.type = reader.read<uint32_t>();
  record.offset = reader.read<uint64_t>();
  if (reader.isCutShort())
    return badInput("it is cut short in its list of tensors");
  return record;
}

/// The bytes of a tensor in blocks, which are all in one list.
TensorType typeOfBlocks(const Record &record) {
  int64_t count = std::ssize(record.data) / record.blocks->sizeBytes;
  return {ElementType::U8, {count, record.blocks->sizeBytes}};
}

/// The same bytes, with the blocks of each row along a dimension of their own.
TensorType typeOfBlocksInRows(const Record &record) {
  TensorType type{ElementType::U8, record.shape};
  type.shape.back() /= record.blocks->weights;
  type.shape.push_back(record.blocks->sizeBytes);
  return type;
}

Status locate(Record &record, Bytes data, uint32_t alignment) {
  for (auto [number, element] : kPlainTypes)
    if (number == record.type)
      record.element = element;
  for (const BlockType &type : kBlockTypes)
    if (type.number == record.type)
      std::tie(record.element, record.blocks) = std::pair(ElementType::F32, &type);
  if (!record.element)
    return {};

  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(*record.element, record.shape));
  if (const BlockType *type = record.blocks) {
    if (record.shape.empty() || record.shape.back() % type->weights != 0)
      return badInput("its rows are not whole blocks of ", type->weights);
    sizeBytes = sizeBytes / (type->weights * sizeof(float)) * type->sizeBytes;
  }
  if (record.offset % alignment != 0)
    return badInput("its offset of ", record.offset, " is not aligned to ", alignment);
  if (!fitsIn(record.offset, sizeBytes, data.size()))
    return badInput("the file is cut short: expected ", counted(sizeBytes, "byte"), " at offset ",
                    record.offset, " of ", data.size());

  record.data = data.subspan(record.offset, sizeBytes);
  return {};
}

Status refuseType(uint32_t number) {
  std::string name = std::to_string(number);
  for (auto [refused, known] : kRefusedTypes)
    if (refused == number)
      name = known;
  std::string supported = "plain numbers";
  for (const BlockType &type : kBlockTypes)
    supported += concat(", ", type.name);
  return badInput("its ggml type ", name, " is not supported; these are: ", supported);
}

Result<TensorType> typeOf(const Record &record, ElementType wanted) {
  if (!record.element)
    return refuseType(record.type);
  const format::ElementInfo &from = infoOf(*record.element);
  const format::ElementInfo &to = infoOf(wanted);
  bool isConverted = from.kind == format::ElementKind::Float &&
                     to.kind == format::ElementKind::Float &&
                     (record.blocks || to.bits > from.bits);
  return TensorType{isConverted ? wanted : *record.element, record.shape};
}

Result<Tensor> convert(const Record &record, const TensorType &type) {
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(type.element, type.shape));
  TEGULA_ASSIGN(Memory memory, Memory::allocate(sizeBytes));

  std::byte *next = memory.data();
  size_t elementBytes = infoOf(type.element).sizeBytes();
  bool fits = true;
  auto append = [&](double value) {
    if (auto single = static_cast<float>(value); type.element == ElementType::F32)
      std::memcpy(next, &single, sizeof(single));
    else
      fits &= storeFloat(type.element, value, next);
    next += elementBytes;
  };

  ElementType element = record.element.value_or(type.element);
  size_t stepBytes = record.blocks ? record.blocks->sizeBytes : infoOf(element).sizeBytes();
  Unpacker unpack = record.blocks ? unpackerOf(*record.blocks) : nullptr;
  for (size_t start = 0; start < record.data.size(); start += stepBytes) {
    const std::byte *stored = &record.data[start];
    if (!unpack) {
      append(loadFloat(element, stored));
      continue;
    }
    double scale = loadFloat(ElementType::F16, stored);
    for (int64_t index = 0; index < record.blocks->weights; ++index)
      append(scale * unpack(stored + kScaleBytes, index));
  }

  if (!fits)
    return badInput("it has a value that is out of the range of ", infoOf(type.element).name);
  return Tensor(type, std::move(memory));
}

/// The bytes of a shard, as they are stored.
Result<Tensor> cutShard(const Record &record, const SharedFile &file, Shard shard) {
  if (!record.blocks)
    return loadShard({{record.element.value_or(ElementType::U8), record.shape}, record.data}, file,
                     shard);

  Sharding ofBlocks = shard.sharding;
  if (record.shape.back() / ofBlocks.parts.back() % record.blocks->weights != 0)
    return badInput("its rows would be cut within a block of ", record.blocks->weights);
  ofBlocks.parts.push_back(1);
  return loadShard({typeOfBlocksInRows(record), record.data}, file, Shard{ofBlocks, shard.rank});
}

Result<Tensor> convertShard(Record record, ElementType element, const SharedFile &file,
                            Shard shard) {
  TEGULA_ASSIGN(std::vector<int64_t> shape, shard.sharding.shardShape(record.shape));
  TEGULA_ASSIGN(Tensor stored, cutShard(record, file, shard));
  record.data = stored.view().bytes();
  return convert(record, {element, shape});
}

Result<Tensor> load(const Record &record, ElementType wanted, const SharedFile &file,
                    std::optional<Shard> shard) {
  TEGULA_ASSIGN(TensorType type, typeOf(record, wanted));
  if (record.blocks && !unpackerOf(*record.blocks))
    return badInput("it is in blocks of ", record.blocks->name,
                    ", and the module takes floats; compile the model with this file");
  if (!record.blocks && type.element == record.element)
    return loadShard({type, record.data}, file, shard);

  Result<Tensor> converted =
      shard ? convertShard(record, type.element, file, *shard) : convert(record, type);
  file->dropPages();
  return converted;
}

StoredParameter bytesAsParameter(std::string name, const StoredArray &array,
                                 const SharedFile &file) {
  return {std::move(name), [=](ElementType) { return array.type; },
          [=](ElementType, std::optional<Shard> shard) { return loadShard(array, file, shard); }};
}

} // namespace

bool isGguf(Bytes content) {
  return textOf(content).starts_with(kMagic);
}

Result<StoredParameters> readGguf(const SharedFile &file) {
  ByteReader reader(file->bytes(), kMagic.size());
  auto version = reader.read<uint32_t>();
  auto tensorCount = reader.read<uint64_t>();
  auto keyCount = reader.read<uint64_t>();
  if (!reader.isCutShort() && version != 2 && version != 3)
    return badInput("expected little-endian GGUF of version 2 or 3, found version ", version);

  TEGULA_ASSIGN(uint32_t alignment, readMetadata(reader, keyCount));
  if (reader.isCutShort())
    return badInput("it is cut short in its metadata");

  std::vector<Record> records;
  for (uint64_t index = 0; index < tensorCount; ++index) {
    TEGULA_ASSIGN(records.emplace_back(), readRecord(reader));
  }
  size_t headerBytes = file->bytes().size() - reader.rest().size();
  reader.take((alignment - headerBytes % alignment) % alignment);

  StoredParameters parameters;
  for (Record &record : records) {
    TEGULA_TRY(locate(record, reader.rest(), alignment).at("parameter " + record.name));
    StoredParameter plain{record.name, [=](ElementType wanted) { return typeOf(record, wanted); },
                          [=](ElementType wanted, std::optional<Shard> shard) {
                            return load(record, wanted, file, shard);
                          },
                          record.blocks};
    parameters.push_back(plain);
    if (!record.blocks)
      continue;
    parameters.push_back(
        bytesAsParameter(nameOfBlocks(plain), {typeOfBlocks(record), record.data}, file));
    parameters.push_back(bytesAsParameter(nameOfBlocksInRows(plain),
                                          {typeOfBlocksInRows(record), record.data}, file));
  }
  return parameters;
}

} // namespace tegula::runtime
