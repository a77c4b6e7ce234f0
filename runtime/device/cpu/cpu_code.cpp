#include "runtime/device/cpu/cpu_code.h"

#include "runtime/base/cpu_features.h"

#include <cerrno>
#include <cstring>
#include <sys/mman.h>

namespace tegula::runtime {
namespace {

bool isBytecode(const format::VariantT &variant) {
  return variant.architecture == format::vmvx::kArchitecture;
}

/// Empty if nothing is missing.
std::string missingFor(const format::VariantT &variant) {
  if (!isBytecode(variant) && variant.architecture != hostArchitecture())
    return concat("an ", variant.architecture, " CPU");

  std::string missing;
  for (const std::string &feature : variant.features)
    if (!hasCpuFeature(feature))
      missing += concat(missing.empty() ? "" : ", ", feature);
  return missing;
}

Result<Memory> mapExecutable(Bytes code) {
  if (code.empty())
    return Memory();

  void *pages =
      mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    return systemError(errno, "needs memory for its code");
  Memory image = Memory::adoptMapping(pages, code.size());

  std::memcpy(pages, code.data(), code.size());
  __builtin___clear_cache(static_cast<char *>(pages), static_cast<char *>(pages) + code.size());
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0)
    return systemError(errno, "needs executable memory, which target vmvx does not");
  return image;
}

} // namespace

Result<CpuCode> CpuCode::load(const Module &module, const format::VariantT &variant) {
  if (std::string missing = missingFor(variant); !missing.empty())
    return resourceFailure("needs ", missing);

  CpuCode code;
  code.variant_ = &variant;
  Bytes image = module.codeOf(variant);
  if (isBytecode(variant)) {
    for (const auto &kernel : variant.kernels)
      code.bytecode_.push_back(*format::vmvx::kernelAt(image, kernel->entry_offset));
    return code;
  }

  TEGULA_ASSIGN(code.image_, mapExecutable(image));
  for (const auto &kernel : variant.kernels)
    code.functions_.push_back(
        reinterpret_cast<format::KernelFunction>(code.image_.data() + kernel->entry_offset));
  return code;
}

} // namespace tegula::runtime
