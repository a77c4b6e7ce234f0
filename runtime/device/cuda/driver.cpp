#include "runtime/device/cuda/driver.h"

#include <dlfcn.h>

namespace tegula::runtime::cuda {

Result<Driver> Driver::load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return resourceFailure("needs NVIDIA's driver, libcuda.so.1");

  Driver driver;
  const char *missing = nullptr;
  auto find = [&]<typename Function>(Function &function, const char *symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    missing = function ? missing : symbol;
  };
#define TEGULA_FIND(member, symbol, ...) find(driver.member, #symbol);
  TEGULA_CUDA_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND

  if (missing)
    return resourceFailure("needs a newer driver of NVIDIA's: this one lacks ", missing);
  TEGULA_TRY(driver.check(driver.init(0), "needs a GPU of NVIDIA's"));
  return driver;
}

Status Driver::check(Code code, std::string_view action) const {
  if (code == 0)
    return {};
  const char *name = nullptr;
  errorName(code, &name);
  return resourceFailure(action, ": ", name ? name : concat("CUDA error ", code));
}

} // namespace tegula::runtime::cuda
