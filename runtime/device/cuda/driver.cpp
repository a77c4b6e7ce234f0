#include "runtime/device/cuda/driver.h"

#include "runtime/device/gpu.h"

#include <dlfcn.h>

namespace tegula::runtime::cuda {

Result<Driver> Driver::load() {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return needs("NVIDIA's driver, libcuda.so.1");

  Driver driver;
  const char *missing = nullptr;
  auto find = [&]<typename Function>(Function &function, const char *symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    missing = function ? missing : symbol;
  };
#define TEGULA_FIND(member, symbol, ...) find(driver.member, #symbol);
  TEGULA_CUDA_FUNCTIONS(TEGULA_FIND)
  if (missing)
    return needs("a newer driver of NVIDIA's: this one lacks ", missing);
  TEGULA_CUDA_OPTIONAL_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND

  Code code = driver.init(0);
  if (code == kNoDevice || code == kStubLibrary)
    return needs("a GPU of NVIDIA's: ", driver.nameOf(code));
  // Another library may have started the driver in the parent.
  if (code == kNotInitialized)
    return needs("a process that was not forked after its parent used cuda: ", driver.nameOf(code));
  TEGULA_TRY(driver.check(code, "cannot start NVIDIA's driver"));
  return driver;
}

std::string Driver::nameOf(Code code) const {
  const char *name = nullptr;
  errorName(code, &name);
  return name ? name : concat("CUDA error ", code);
}

Status Driver::check(Code code, std::string_view action) const {
  return code == 0 ? Status() : resourceFailure(action, ": ", nameOf(code));
}

} // namespace tegula::runtime::cuda
