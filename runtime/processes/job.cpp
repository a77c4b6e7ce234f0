#include "runtime/processes/job.h"

#include "runtime/base/status.h"
#include "runtime/base/text.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;
using enum Job::Family;

struct Mark {
  const char *rank;
  const char *size;
  Job::Family family;
};

/// Slurm comes last, since the others may run inside one of its jobs.
constexpr auto kMarks = std::to_array<Mark>({
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", OpenMpi},
    {"PMI_RANK", "PMI_SIZE", Mpich},
    {"PMI_ID", "PMI_SIZE", Mpich},
    {"PALS_RANKID", "PMI_SIZE", Mpich},
    {"PMIX_RANK", "SLURM_STEP_NUM_TASKS", Unknown},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", Unknown},
});

/// How the names of launchers, and of their agents on other machines, begin.
constexpr auto kLaunchers = std::to_array<std::string_view>(
    {"hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "orterun", "prte"});

fs::path programOf(uint32_t process) {
  std::error_code ignored;
  return fs::read_symlink(concat("/proc/", process, "/exe"), ignored);
}

} // namespace

std::optional<uint32_t> numberInVariable(const char *name) {
  const char *text = std::getenv(name); // NOLINT(concurrency-mt-unsafe)
  return text ? numberIn<uint32_t>(text) : std::nullopt;
}

uint32_t parentOf(uint32_t process) {
  // The first thread of a process may have ended while others run.
  bool isZombie = false;
  uint32_t parent = 0;
  std::ifstream status(concat("/proc/", process, "/status"));
  for (std::string line; std::getline(status, line);) {
    isZombie |= line.starts_with("State:\tZ");
    if (line.starts_with("PPid:"))
      parent = numberIn<uint32_t>(split(line, " \t").back()).value_or(0);
    if (isZombie && line == "Threads:\t1")
      return 0;
  }
  return parent;
}

uint32_t launcherProcess() {
  for (uint32_t process = getppid(); process != 0; process = parentOf(process))
    for (std::string_view name : kLaunchers)
      if (programOf(process).filename().string().starts_with(name))
        return process;
  return 0;
}

std::optional<Job> Job::ofThisProcess() {
  for (const Mark &mark : kMarks)
    if (std::optional<uint32_t> rank = numberInVariable(mark.rank))
      return Job{mark.family, *rank, numberInVariable(mark.size)};
  return std::nullopt;
}

std::vector<std::string> Job::libraries() const {
  std::vector<std::string> names;
  if (family != Mpich)
    names = {"libmpi.so.40"};
  if (family != OpenMpi)
    names.insert(names.end(), {"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"});
  names.emplace_back("libmpi_abi.so.1");

  // conda's and PyPI's packages are not on the loader's path.
  std::vector<std::string> beside;
  if (fs::path prefix = programOf(launcherProcess()).parent_path().parent_path(); !prefix.empty())
    for (const char *folder : {"lib", "lib64", "lib/release"})
      for (const std::string &name : names)
        if (fs::path path = prefix / folder / name; access(path.c_str(), F_OK) == 0)
          beside.push_back(path);
  names.insert(names.begin(), beside.begin(), beside.end());
  return names;
}

std::string_view Job::package() const {
  return family == OpenMpi ? "openmpi-bin" : "mpich";
}

} // namespace tegula::runtime
