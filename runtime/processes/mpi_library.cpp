#include "runtime/processes/mpi_library.h"

#include <dlfcn.h>

namespace tegula::runtime {
namespace {

using Abi = MpiLibrary::Abi;

// The numbers are those of each one's mpi.h.

constexpr Abi kMpich = {.handleBytes = sizeof(int),
                        .world = 0x44000000,
                        .self = 0x44000001,
                        .noCommunicator = 0x04000000,
                        .byte = 0x4c00010d,
                        .errorsReturn = 0x54000001,
                        .anySource = -2,
                        .anyTag = -1,
                        .threadSerialized = 2,
                        .threadMultiple = 3,
                        .sourceWord = 2};

constexpr Abi kStandard = {.handleBytes = sizeof(void *),
                           .world = 0x101,
                           .self = 0x102,
                           .noCommunicator = 0x100,
                           .byte = 0x247,
                           .errorsReturn = 0x143,
                           .anySource = -1,
                           .anyTag = -2,
                           .threadSerialized = 2048,
                           .threadMultiple = 4096,
                           .sourceWord = 0};

Abi abiOfOpenMpi(void *library) {
  auto addressOf = [&](const char *symbol) {
    return reinterpret_cast<MpiLibrary::Handle>(dlsym(library, symbol));
  };
  return {.handleBytes = sizeof(void *),
          .world = addressOf("ompi_mpi_comm_world"),
          .self = addressOf("ompi_mpi_comm_self"),
          .noCommunicator = addressOf("ompi_mpi_comm_null"),
          .byte = addressOf("ompi_mpi_byte"),
          .errorsReturn = addressOf("ompi_mpi_errors_return"),
          .anySource = -1,
          .anyTag = -1,
          .threadSerialized = 2,
          .threadMultiple = 3,
          .sourceWord = 0};
}

std::optional<Abi> abiOf(void *library) {
  // A library of MPI 5 with an interface of its own says -1.
  int major = -1;
  int minor = -1;
  if (void *version = dlsym(library, "MPI_Abi_get_version"))
    reinterpret_cast<int (*)(int *, int *)>(version)(&major, &minor);
  if (major == 1)
    return kStandard;
  if (dlsym(library, "ompi_mpi_comm_world"))
    return abiOfOpenMpi(library);
  if (dlsym(library, "MPIR_Dup_fn"))
    return kMpich;
  return std::nullopt;
}

/// A handle for `dlsym`.
std::optional<void *> findLoaded() {
  // A program that is linked with Open MPI has its own copies of the objects that are the handles.
  if (dlsym(RTLD_DEFAULT, "MPI_Init_thread"))
    return RTLD_DEFAULT;
  for (const std::string &name : Job().libraries())
    if (void *library = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD))
      return library;
  return std::nullopt;
}

// NOLINTBEGIN(concurrency-mt-unsafe)
Result<void *> open(const Job &job) {
  if (!dlsym(RTLD_DEFAULT, "dlopen"))
    return resourceFailure("several processes need MPI, which a statically linked runtime cannot "
                           "load; build it on this machine with `cmake --preset runtime`");
  if (std::optional<void *> library = findLoaded())
    return *library;

  if (const char *named = std::getenv(kMpiLibraryVariable); named && *named) {
    if (void *library = dlopen(named, RTLD_NOW))
      return library;
    return resourceFailure("cannot load the MPI library in ", kMpiLibraryVariable, ": ", dlerror(),
                           "; name another, or install one with `apt install ", job.package(), "`");
  }

  std::string tried;
  for (const std::string &name : job.libraries()) {
    if (void *library = dlopen(name.c_str(), RTLD_NOW))
      return library;
    std::string_view reason = dlerror();
    tried += concat(tried.empty() ? "" : ", ",
                    reason.starts_with(name + ": cannot open") ? std::string_view(name) : reason);
  }
  return resourceFailure("several processes need an MPI library, and none loads (", tried,
                         "); install one with `apt install ", job.package(), "`, or name one in ",
                         kMpiLibraryVariable);
}
// NOLINTEND(concurrency-mt-unsafe)

} // namespace

bool MpiLibrary::isLoaded() {
  return findLoaded().has_value();
}

Result<MpiLibrary> MpiLibrary::load(const Job &job) {
  TEGULA_ASSIGN(void *library, open(job));

  MpiLibrary mpi;
  const char *missing = nullptr;
  auto find = [&]<typename Function>(Function &function, const char *symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    missing = function || missing ? missing : symbol;
  };
#define TEGULA_FIND(member, symbol, ...) find(mpi.member, #symbol);
  TEGULA_MPI_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND
  if (missing)
    return resourceFailure("the MPI library lacks ", missing, "; install one with `apt install ",
                           job.package(), "`");

  Dl_info place{};
  mpi.path = dladdr(reinterpret_cast<void *>(mpi.initialized), &place) ? place.dli_fname : "MPI";
  std::optional<Abi> abi = abiOf(library);
  if (!abi)
    return resourceFailure(mpi.path, " has neither MPICH's binary interface, nor Open MPI's, nor "
                                     "the standard one");
  mpi.abi = *abi;

  // MPICH 4.2 is the first with MPI 4.1.
  std::pair<int, int> standard;
  mpi.version(&standard.first, &standard.second);
  mpi.mayHangAtEnd = abi->world == kMpich.world && standard < std::pair(4, 1);
  return mpi;
}

size_t MpiLibrary::bytesOf(const Envelope &envelope) const {
  int sizeBytes = 0;
  count(&envelope, abi.byte, &sizeBytes);
  return sizeBytes;
}

Status MpiLibrary::check(int code, std::string_view action) const {
  if (code == 0)
    return {};
  // The largest `MPI_MAX_ERROR_STRING` of the three. MPICH's further lines are a stack.
  std::array<char, 512> text = {};
  int length = 0;
  errorString(code, text.data(), &length);
  std::string_view lines = text.data();
  return resourceFailure(action, ": ", lines.substr(0, lines.find(", error stack")));
}

} // namespace tegula::runtime
