#include "runtime/io/safetensors.h"

#include "format/preamble.h"
#include "runtime/io/byte_reader.h"

#include <algorithm>
#include <array>
#include <bit>
#include <iconv.h>
#include <nlohmann/json.hpp>
#include <set>

namespace tegula::runtime {
namespace {

using Json = nlohmann::json;

/// The limit of the format's own library.
constexpr uint64_t kLongestHeaderBytes = 100'000'000;
/// How much of a file tells whether it is an index.
constexpr size_t kHeadBytes = 4096;

struct TypeName {
  std::string_view name;
  ElementType element;
};

constexpr auto kTypeNames = std::to_array<TypeName>({
    {"BOOL", ElementType::I1},
    {"I8", ElementType::I8},
    {"I16", ElementType::I16},
    {"I32", ElementType::I32},
    {"I64", ElementType::I64},
    {"U8", ElementType::U8},
    {"U16", ElementType::U16},
    {"U32", ElementType::U32},
    {"U64", ElementType::U64},
    {"F8_E4M3", ElementType::F8E4M3FN},
    {"F8_E4M3FNUZ", ElementType::F8E4M3FNUZ},
    {"F8_E5M2", ElementType::F8E5M2},
    {"F8_E5M2FNUZ", ElementType::F8E5M2FNUZ},
    {"F8_E8M0", ElementType::F8E8M0FNU},
    {"BF16", ElementType::BF16},
    {"F16", ElementType::F16},
    {"F32", ElementType::F32},
    {"F64", ElementType::F64},
    {"C64", ElementType::ComplexF32},
});

struct Entry {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  int64_t begin = 0;
  int64_t end = 0;
};

Result<Json> parseObject(std::string_view text) {
  if (text.size() > kLongestHeaderBytes)
    return badInput("its JSON is longer than ", kLongestHeaderBytes, " bytes");
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object())
    return badInput("its JSON is malformed");
  return json;
}

/// The parser decides, so what it skips does not count: white space and UTF-8's byte order mark.
bool opensObject(std::string_view text) {
  bool opens = false;
  auto watch = [&](int depth, Json::parse_event_t event, Json &) {
    opens |= depth == 0 && event == Json::parse_event_t::object_start;
    return false;
  };
  Json nothing = Json::parse(text.substr(0, kHeadBytes), watch, /*allow_exceptions=*/false);
  return opens;
}

/// As UTF-8, up to the first unit that is invalid. The library reads the byte order mark.
std::string decodeUtf16(std::string_view text) {
  iconv_t decoder = iconv_open("UTF-8", "UTF-16");
  if (std::bit_cast<intptr_t>(decoder) == -1)
    return "";

  std::string decoded(2 * text.size(), '\0');
  char *source = const_cast<char *>(text.data());
  char *target = decoded.data();
  size_t sourceBytes = text.size();
  size_t spareBytes = decoded.size();
  iconv(decoder, &source, &sourceBytes, &target, &spareBytes);
  iconv_close(decoder);
  decoded.resize(decoded.size() - spareBytes);
  return decoded;
}

/// Only the name counts. A link in the folder may lead anywhere, as in a cache of downloads.
bool staysInFolder(std::string_view name) {
  return !name.starts_with('/') && name.find('\0') == std::string_view::npos &&
         concat("/", name, "/").find("/../") == std::string::npos;
}

std::optional<std::vector<int64_t>> sizesAt(const Json &object, const char *key) {
  auto list = object.find(key);
  if (list == object.end() || !list->is_array() || list->size() > format::kMaxRank)
    return std::nullopt;

  std::vector<int64_t> sizes;
  for (const Json &size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

Result<Entry> readEntry(const std::string &name, const Json &object) {
  auto dtype = object.find("dtype");
  auto shape = sizesAt(object, "shape");
  auto offsets = sizesAt(object, "data_offsets");
  if (dtype == object.end() || !dtype->is_string() || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back())
    return badInput("parameter ", name, ": expected a dtype, a shape and two data_offsets");
  return Entry{name, dtype->get<std::string>(), *shape, offsets->front(), offsets->back()};
}

Status checkLayout(std::vector<Entry> &entries, Bytes data) {
  std::ranges::sort(
      entries, {}, [](const Entry &entry) { return std::tie(entry.begin, entry.end, entry.name); });
  int64_t end = 0;
  for (const Entry &entry : entries) {
    if (entry.begin != end)
      return badInput("parameter ", entry.name, ": expected it at offset ", end, ", found it at ",
                      entry.begin);
    end = entry.end;
  }
  if (end != std::ssize(data))
    return badInput(end > std::ssize(data) ? "it is cut short" : "it is too long", ": expected ",
                    counted(end, "byte"), " of tensors, found ", data.size());
  return {};
}

Result<StoredArray> arrayOf(const Entry &entry, Bytes data) {
  const auto *known = std::ranges::find(kTypeNames, entry.dtype, &TypeName::name);
  if (known == kTypeNames.end())
    return badInput("its element type '", entry.dtype.substr(0, 16), "' is not supported");

  StoredArray array{{known->element, entry.shape},
                    data.subspan(entry.begin, entry.end - entry.begin)};
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(known->element, entry.shape));
  if (sizeBytes != array.data.size())
    return badInput("expected ", counted(sizeBytes, "byte"), " of ", toString(array.type),
                    ", found ", array.data.size());
  return array;
}

StoredParameter parameterOf(const Entry &entry, Bytes data, const SharedFile &file) {
  auto typeAs = [=](ElementType) -> Result<TensorType> {
    TEGULA_ASSIGN(StoredArray array, arrayOf(entry, data));
    return array.type;
  };
  auto loadAs = [=](ElementType, std::optional<Shard> shard) -> Result<Tensor> {
    TEGULA_ASSIGN(StoredArray array, arrayOf(entry, data));
    return loadShard(array, file, shard);
  };
  return {entry.name, typeAs, loadAs};
}

} // namespace

bool isSafetensors(Bytes content) {
  ByteReader reader(content);
  return reader.read<uint64_t>() <= UINT32_MAX && textOf(reader.rest()).starts_with('{');
}

Result<StoredParameters> readSafetensors(const SharedFile &file) {
  ByteReader reader(file->bytes());
  Bytes text = reader.take(reader.read<uint64_t>());
  if (reader.isCutShort())
    return badInput("it is cut short in its header");
  TEGULA_ASSIGN(Json header, parseObject(textOf(text)));

  std::vector<Entry> entries;
  for (const auto &[name, object] : header.items()) {
    if (name == "__metadata__")
      continue;
    TEGULA_ASSIGN(entries.emplace_back(), readEntry(name, object));
  }
  TEGULA_TRY(checkLayout(entries, reader.rest()));

  StoredParameters parameters;
  for (const Entry &entry : entries)
    parameters.push_back(parameterOf(entry, reader.rest(), file));
  return parameters;
}

bool isShardIndex(Bytes content) {
  std::string_view head = textOf(content).substr(0, kHeadBytes);
  return !isSafetensors(content) && (opensObject(head) || opensObject(decodeUtf16(head)));
}

Result<std::vector<std::string>> readShardIndex(Bytes content) {
  std::string_view text = textOf(content);
  bool needsDecoding = !opensObject(text) && text.size() <= kLongestHeaderBytes;
  TEGULA_ASSIGN(Json index, needsDecoding ? parseObject(decodeUtf16(text)) : parseObject(text));
  auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() ||
      !std::all_of(map->begin(), map->end(), [](const Json &shard) { return shard.is_string(); }))
    return badInput("expected the index of a sharded model, with a \"weight_map\" of file names");

  std::set<std::string> shards;
  for (const Json &shard : *map)
    shards.insert(shard.get<std::string>());
  for (const std::string &shard : shards)
    if (!staysInFolder(shard))
      return badInput("the shard '", shard, "' is outside the index's folder");
  return std::vector<std::string>(shards.begin(), shards.end());
}

} // namespace tegula::runtime
