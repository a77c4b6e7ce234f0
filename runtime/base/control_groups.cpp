#include "runtime/base/control_groups.h"

#include "runtime/base/status.h"

#include <fstream>
#include <limits>

namespace tegula::runtime {
namespace {

namespace fs = std::filesystem;

/// A container may have only its own group mounted, while `group` is named from the host's root.
std::string_view belowMount(std::string_view group, const std::string &folder,
                            const fs::path &root) {
  std::ifstream mounts(root / "proc/self/mountinfo");
  std::string unused;
  std::string mounted;
  std::string place;
  while (mounts >> unused >> unused >> unused >> mounted >> place) {
    if (place == "/" + folder && concat(group, "/").starts_with(mounted + "/"))
      return group.substr(mounted.size());
    mounts.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return group;
}

} // namespace

std::vector<fs::path> controlGroups(std::string_view controller, const fs::path &root) {
  // Without /proc, the top of each hierarchy is all that is known.
  const std::string top = "sys/fs/cgroup";
  std::vector<fs::path> groups = {root / top, root / top / controller};

  std::ifstream memberships(root / "proc/self/cgroup");
  std::string hierarchy;
  std::string controllers;
  std::string path;
  while (std::getline(memberships, hierarchy, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, path)) {
    // Version 2 has one hierarchy for all controllers, and names none.
    if (!controllers.empty() &&
        concat(",", controllers, ",").find(concat(",", controller, ",")) == std::string::npos)
      continue;
    std::string folder = controllers.empty() ? top : concat(top, "/", controllers);
    groups.push_back(root / folder);
    for (const fs::path &step : fs::path(belowMount(path, folder, root)).relative_path())
      groups.push_back(groups.back() / step);
  }
  return groups;
}

} // namespace tegula::runtime
