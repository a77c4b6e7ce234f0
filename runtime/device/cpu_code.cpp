#include "runtime/device/cpu_code.h"

#include "runtime/base/cpu_features.h"

#include <cerrno>
#include <cstring>
#include <sys/mman.h>

namespace tegula::runtime {
namespace {

/// Empty if nothing is missing.
std::string missingFor(const format::VariantT &variant) {
  if (variant.architecture != hostArchitecture())
    return concat("an ", variant.architecture, " CPU");

  std::string missing;
  for (const std::string &feature : variant.features)
    if (!hasCpuFeature(feature))
      missing += concat(missing.empty() ? "" : ", ", feature);
  return missing;
}

Result<const format::VariantT *> chooseVariant(const Module &module) {
  std::string reasons;
  for (const auto &variant : module.metadata().variants) {
    std::string missing = missingFor(*variant);
    if (missing.empty())
      return variant.get();
    reasons += concat(reasons.empty() ? "" : "; ", "target ", variant->target, " needs ", missing);
  }
  return resourceFailure("this CPU cannot run the module: ", reasons);
}

Result<Memory> mapExecutable(Bytes code) {
  if (code.empty())
    return Memory();

  void *pages =
      mmap(nullptr, code.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    return systemError(errno, "cannot load the module's code");
  Memory image = Memory::adoptMapping(pages, code.size());

  std::memcpy(pages, code.data(), code.size());
  __builtin___clear_cache(static_cast<char *>(pages), static_cast<char *>(pages) + code.size());
  if (mprotect(pages, code.size(), PROT_READ | PROT_EXEC) != 0)
    return resourceFailure(
        systemError(errno, "cannot make the module's code executable").message());
  return image;
}

} // namespace

Result<CpuCode> CpuCode::load(const Module &module) {
  CpuCode code;
  TEGULA_ASSIGN(code.variant_, chooseVariant(module));
  if (code.variant_->code_blob < 0)
    return code;

  TEGULA_ASSIGN(code.image_, mapExecutable(module.blob(code.variant_->code_blob)));
  for (const auto &kernel : code.variant_->kernels)
    code.kernels_.push_back(
        reinterpret_cast<format::KernelFunction>(code.image_.data() + kernel->entry_offset));
  return code;
}

} // namespace tegula::runtime
