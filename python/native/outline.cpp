#include "python/native/outline.h"

#include "format/module_generated.h"
#include "format/preamble.h"

#include <cstring>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace tegula::python {
namespace {

using Bytes = std::span<const std::byte>;
using Content = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

bool isSound(Bytes file, uint64_t offset, uint64_t sizeBytes, uint64_t checksum) {
  return offset <= file.size() && sizeBytes <= file.size() - offset &&
         format::checksumOf(file.subspan(offset, sizeBytes)) == checksum;
}

/// Null unless it is whole, and for several processes.
std::unique_ptr<format::ModuleT> readMetadata(Bytes file, bool checksWeights) {
  format::Preamble preamble;
  if (file.size() < sizeof preamble)
    return nullptr;
  std::memcpy(&preamble, file.data(), sizeof preamble);
  if (preamble.magic != format::kMagic || preamble.checksum != format::checksumOf(preamble) ||
      preamble.formatVersion < 2 || preamble.formatVersion > format::kFormatVersion ||
      preamble.fileBytes != file.size() || preamble.metadataBytes >= FLATBUFFERS_MAX_BUFFER_SIZE ||
      !isSound(file, sizeof preamble, preamble.metadataBytes, preamble.metadataChecksum))
    return nullptr;

  const auto *start = reinterpret_cast<const uint8_t *>(file.data()) + sizeof preamble;
  flatbuffers::Verifier verifier(start, preamble.metadataBytes, /*max_depth=*/64,
                                 /*max_tables=*/UINT32_MAX);
  if (!format::VerifyModuleBuffer(verifier) || format::GetModule(start)->process_count() < 2)
    return nullptr;

  std::unique_ptr<format::ModuleT> module = format::UnPackModule(start);
  for (const auto &blob : module->blobs)
    if (checksWeights &&
        !isSound(file, preamble.dataOffset + blob->offset, blob->size_bytes, blob->checksum))
      return nullptr;
  return module;
}

/// Each as (name, element type, shape, None or (parts, held, is stacked)).
nb::list describe(std::span<const std::unique_ptr<format::ParameterT>> parameters) {
  nb::list described;
  for (const auto &each : parameters) {
    nb::object sharding = nb::none();
    if (const auto &cut = each->sharding)
      sharding = nb::make_tuple(cut->parts, cut->held, cut->is_stacked);
    described.append(nb::make_tuple(each->name, int{each->element_type}, each->shape, sharding));
  }
  return described;
}

/// The number of processes, the metadata and the signatures. None for a module of one process, and
/// for a damaged one, whose load will say what is wrong.
nb::object outline(const Content &content, bool checksWeights) {
  auto module =
      readMetadata(std::as_bytes(std::span(content.data(), content.size())), checksWeights);
  if (!module)
    return nb::none();

  nb::list signatures;
  for (const auto &each : module->signatures)
    signatures.append(
        nb::make_tuple(each->name, describe(each->arguments), describe(each->results)));
  return nb::make_tuple(module->process_count, nb::bytes(module->metadata.c_str()), signatures);
}

} // namespace

void bindOutline(nb::module_ &native) {
  native.def("outline", outline);
}

} // namespace tegula::python
